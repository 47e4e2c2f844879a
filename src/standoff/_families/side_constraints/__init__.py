"""Tree ensembles under a threat's linear rules, by a branch and bound around the trees' own solver.

That solver takes any cost for each cell, but knows no rule between columns. So the rules are dealt
with outside it, on boxes of the columns that they name: by bound tightening, and by Lagrange
multipliers that tilt the cells' costs (Geoffrion, 1974). The linear family finds the multipliers.

Read `problem.py`, then `check.py`, then `solve.py` with `boxes.py` and `branching.py`.
`quotients.py` adds derived columns.
"""
