"""Branch and bound for distances that come apart by column. `../../separable.py` has the terms.

Read in this order:

    relaxation.py    one subproblem's Lagrangian bound, by column generation
    ballot.py        whether a partly decided neighbourhood can still flip the vote
    state.py         the ranges of a subproblem, and the way to it
    constraints.py   what those ranges imply for the relaxation
    witness.py       whether its solution is a witness
    branching.py     which range to split
    cube.py          under Chebyshev: a quicker relaxation, with `cube_branching.py` for its splits
    search.py        one verification query, and its certificate
    queries.py       the candidates within a radius, and the setting up of a query
    deepening.py     one input from start to end
"""
