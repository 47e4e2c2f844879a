"""Models that are made of parts: votes, stacks, calibrations and engineered features.

The whole model is one graph of scalar operations on the input columns, in which a tree ensemble or
a linear score is a node like any other. With `m_c` the node that holds the margin of a target class
over the label, the problem is

    minimise  cost(x')   subject to   m_c(x') >= 0,   and every node within its domain.

That is a factorable program (McCormick, 1976), and it is solved by spatial branch and bound. A box
is an interval for each node. It is pruned by interval arithmetic, or by a linear relaxation with a
Lagrange multiplier on the cost, and is otherwise split on a column or on a derived value. The
certificate is the tree of splits, with those multipliers.

Read form.py and problem.py first, then check/checker.py. In solve/, go from solver.py to search.py,
then intervals.py, relaxation.py, dual.py and branching.py. Readers start at read/models.py.
"""
