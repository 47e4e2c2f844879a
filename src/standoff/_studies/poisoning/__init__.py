"""`poison`: the fewest added training rows that flip each input."""
