"""Replaying certificates. Nothing here imports the solver."""
