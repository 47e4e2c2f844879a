"""`degrade`: indiscriminate poisoning, by injected training rows that lower accuracy."""
