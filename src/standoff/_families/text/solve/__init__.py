"""The fewest words that flip a text."""
