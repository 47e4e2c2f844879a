"""Checking the certificate that `../../separable.py` lays out, trusting none of its numbers.

Read in this order:

    bound.py    that the candidates are all there, and the box and the errors of a radius
    claim.py    what is claimed, and the ranges of one subproblem
    tree.py     that the splits leave no case out
    vote.py     the leaves in which no vote flips
    dual.py     the leaves with Lagrange multipliers
    cube.py     the leaves under Chebyshev that need none
"""
