"""Refitting clones of a model on changed training rows, for the studies and for `check`."""
