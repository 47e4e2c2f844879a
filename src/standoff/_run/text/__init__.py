"""Measuring and checking texts."""
