"""The certificate of one query on the graph engine: a list of integer steps, and one of weights.

An *entry* is a place in the list of all the graph's values, end to end. The steps are

    BY_GRAPH
    the count of values that are bounded by CROWN as well as by intervals, and those values
    the count of trees, and the count of layers with unstable terms
    for each such layer: its value, and a bit for each term
    for each tree: its disjunct, and its nodes in preorder

and the first weight is the radius. A node is an entry, with the point at which it is split as a
weight, and then the subtree below the point and the one above. Or it is LEAF, with a byte for each
unstable term's alpha (`slopes.py`); its weights are one for each constraint of the disjunct, and
one for each split above it. A disjunct with no tree has a constraint that the usual slopes
rule out.

BY_INTERVALS, with only a radius, says that intervals rule out every disjunct.
"""

import numpy as np

BY_GRAPH, BY_INTERVALS = 4, 5  # after the openings of `flat_certificate.py`
LEAF = -1


def packed(codes: np.ndarray) -> np.ndarray:
    """Put four bytes in each step."""
    return np.append(codes, np.zeros(-len(codes) % 4, np.uint8)).view("<i4")
