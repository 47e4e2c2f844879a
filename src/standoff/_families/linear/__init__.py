"""Linear classifiers, solved exactly; and quadratic or kernel ones, bounded by Taylor expansion.

A linear model flips where the scores meet some halfspace constraints, so the least perturbation is

    min ||d||  subject to  A d >= b,  low <= d <= high,  some of d integer or categorical.

One constraint on continuous features has a closed form, by Hölder's inequality. Otherwise branch
and bound splits on the discrete choices, and Lagrangian duality bounds each node.

Read `form` and `decision_rule` (the model), `variables`, `subproblem` and `lagrangian` (the program
and its dual), then `solve/solver` and `check/checker`. Gaussian naive Bayes, QDA and kernel SVMs
are in `solve/taylor`, `solve/second_order` and `check/second_order`.
"""
