"""The graph engine: bounds on any `Graph`, by matrix products over a batch, in float64.

Bounds go from cheap to dear. Intervals are batched over rows (`intervals.py`), CROWN over the
neurons of a layer (`crown.py`), and tuned slopes and multipliers over the subproblems of a branch
and bound (`ascent.py`, `search.py`). Each layer's part in that is in `maps.py` or `planes.py`.

An array has one line for each entry of a value, and one column for each member of the batch. Then
a convolution gathers whole lines, and a sparse layer is one product.
"""
