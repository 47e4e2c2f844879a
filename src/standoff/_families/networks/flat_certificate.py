"""The certificate of the compiled search: a list of integer steps, and a list of weights.

It proves one verification query or, for a patch, one for each window, after that window's top, left
and side. A query's proof opens with how the pre-activation bounds are found, and the radius. Then
come branch-and-bound trees in preorder, each after one of

    TIGHTEN neuron side     the least bound of its leaves is a bound on that neuron. If the tree is
                            followed by CLAIM, with a value, no more than that is taken from it
    DISJUNCT index          every leaf must be above 0; the last disjunct ends the query

and made of

    SPLIT neuron side       with a value: the subtree for that side of it, then for the other
    PROPAGATE               compute the pre-activation bounds again
    SHRINK                  with a smaller radius, which is all that is claimed from here on
    LEAF count neurons      with a weight for each constraint, and a `z_coef` for each neuron
    CUTS count cuts tilts   for the next leaf; see below

A proof BY_ENVELOPES has no trees, only the radius that the envelopes are built for or, for a patch,
the side. Saved results hold these codes, so their values are fixed.

The slopes that a leaf does not give are not stored either: CROWN's, a max pool's, an envelope's.
The checker chooses them as the search does, so a search that chooses others needs a new opening.

A cut is `256 * neuron + weight`, and the neurons are in order. That weight, in `CUT_STEPS`, is the
share of the ReLU that is bounded from above by the cut, and not by the triangle. A source that is a
varying ReLU with `low > 0`, of at most `MOST_EXPANDED` products, is replaced by its own sources.
The tilts are a signed byte for each source of either kind, in order, in `CUT_STEPS`, four to a
step. In the terms of `bounds/hull_cuts.py`, shares start as `clip(even + sign(w) * tilt, 0, 1)`,
where `even = clip((1 + c / (|w| . r)) / 2, 0, 1)`. All of them are then moved toward 0, or toward
1, in proportion, until `t = even * (|w| . r)`.
"""

DISJUNCT, TIGHTEN, SPLIT, PROPAGATE, SHRINK, LEAF, CUTS, CLAIM = range(8)
CUT_STEPS, MOST_EXPANDED = 127, 64
# The openings: interval propagation, CROWN, concave envelopes, CROWN with the max-pool relaxation.
BY_INTERVALS, BY_CROWN, BY_ENVELOPES, BY_POOL_RELAXATION = range(4)
