"""Refitting clones of a model on changed training rows, for the studies and for `check`.

`training.py` and `trainer.py` refit, and `injection.py` holds a poisoner's limits. `bounds.py`
bounds poisoning, by `neighbors.py`, `naive_bayes.py` and `partitions.py`.
"""
