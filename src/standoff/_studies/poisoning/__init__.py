"""`poison`: targeted poisoning, by the fewest injected training rows that flip each input."""
