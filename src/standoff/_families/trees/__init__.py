"""Decision trees, forests and boosted trees: the exact minimum perturbation, in every norm.

The thresholds divide each input column into cells, and the ensemble is constant on each product of
cells. With `g_t` the margin of a target class over the label in tree `t`, the problem is

    minimise  cost(x')   subject to   sum_t g_t(leaf_t(x')) >= required margin.

This is the mixed-integer program of Kantchelian, Tygar and Joseph (2016). A radius search turns it
into verification queries. Each is answered by branch and bound over boxes of cells, with a
Lagrangian relaxation (dual decomposition) for bounds and a tabu search for adversarial examples.
The certificate is the branch-and-bound tree with its multipliers. All of it runs on integers.

Read form.py and grid.py first, then check/checker.py, which is the whole proof in one file. In
solve/, go from solver.py to radius_search.py, branching.py, presolve.py, relaxation.py and
attack.py, with state.py at hand. Readers start at read/ensembles.py, or plain.py for plug-ins.
"""
