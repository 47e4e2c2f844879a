"""Data, model and result files. Opening a file never runs its code."""
