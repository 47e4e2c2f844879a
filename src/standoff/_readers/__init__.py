"""From a fitted model to its form. `registry.py` lists the reader of each kind."""
