"""Attacks and verification for neural networks.

solver.py, radius_search.py    brackets for a batch, and the choice of radii for one row
properties.py                  VNN-LIB properties
query.py, branch_and_bound.py  one verification query, and the tree for one disjunct
alpha_beta.py                  bounds a subproblem by alpha-beta-CROWN
linear_program.py, simplex.py  bounds a subproblem by its LP
state.py, incumbent.py         a thread's memory, and the counterexamples found on the way
attack.py, attack_step.py, patch_attack.py    minimum-norm gradient attacks
"""
