"""Linear classifiers and Gaussian naive Bayes, solved exactly; QDA and kernel SVMs, bounded.

A linear model flips where the scores meet some halfspace constraints, so the least perturbation is

    min ||d||  subject to  A d >= b,  low <= d <= high,  some of d integer or categorical.

One constraint on continuous features has a closed form, by Hölder's inequality. Otherwise branch
and bound splits on the discrete choices, and Lagrangian duality bounds each node.

Read `form` and `decision_rule` (the model), `variables`, `subproblem` and `lagrangian` (the program
and its dual), then `solve/solver` and `check/checker`. Gaussian naive Bayes is in `pieces`,
`solve/separable`, its `_relaxation` and `_search`, and `check/separable`. QDA and kernel SVMs are
in `solve/taylor`, `solve/second_order` and `check/second_order`.
"""
