"""Searches that need only a model's answers: labels, or scores.

Where an input's changes can be listed, `enumeration.py` tries them in order of size, which proves a
bound, and `word_beam.py` looks further among the edits of a text.

The attack on numbers walks along the decision boundary as HopSkipJump does (Chen, Jordan and
Wainwright, 2020), with random moves on single columns, several starting points and restarts, all
within a query budget. Read `queries.py`, `boundary.py`, `search.py`, and then its parts:
`starting_points.py`, `gradients.py` and `coordinate_moves.py`.
"""
