"""Bag-of-words models of text."""
