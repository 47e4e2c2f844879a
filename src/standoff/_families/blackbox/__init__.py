"""Decision-based and score-based attacks: witnesses from a model's answers alone, and no bound.

The search walks along the decision boundary as HopSkipJump does (Chen, Jordan and Wainwright,
2020), with random moves on single columns, several starting points and restarts, all within a
query budget. Read `queries.py`, `boundary.py`, `search.py`, and then its parts:
`starting_points.py`, `gradients.py` and `coordinate_moves.py`.
"""
