"""The exact search for tree ensembles. docs/trees.md describes it."""
