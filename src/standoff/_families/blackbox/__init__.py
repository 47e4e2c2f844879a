"""Witnesses from the answers of a model alone."""
