"""Nearest neighbours and centroids.

The problem is the minimum adversarial perturbation of a k-NN classifier. The method is that of
Wang, Liu, Yi, Zhou and Hsieh (2019), "Evaluating the Robustness of Nearest Neighbor Classifiers: A
Primal-Dual Perspective". For each choice of the top k it is a convex quadratic program (QP). Any
primal solution is an attack, and any dual solution proves a lower bound. The paper is exact for
1-NN, and gives bounds for larger k. Here a branch and bound over the top k is exact for every k.

Read in this order:

    form.py, vote.py, scores.py    the model: affine scores, their rounding error, and the vote
    solve/primal_qp.py             the primal QP, solved by adding violated constraints
    solve/dual.py                  its dual
    solve/coordinate_ascent.py     greedy coordinate ascent on the dual
    solve/screening.py             screening by one dual variable, for all training points at once
    solve/state.py, candidates.py  the points that pass the screen
    solve/attack.py                upper bounds: the paper's QP-greedy, and stepping past ties
    solve/branch_and_bound.py      lower bounds: one verification query, and its certificate
    solve/radius_search.py         one input from start to end, with the paper's k-NN bound
    solve/solver.py                blocks of inputs, on threads
    check/checker.py, replay.py    the independent check of a certificate

`discrete.py` and `solve/discrete.py` add integers and categories. Metrics whose boundaries are not
flat get a triangle-inequality bound, from `solve/minkowski.py`. `read/` takes scikit-learn's models
to a form, and `plain.py` takes anyone else's.
"""
