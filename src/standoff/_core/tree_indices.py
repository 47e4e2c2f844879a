"""Whether a decision tree's indices are safe for code that follows them with no bounds check."""

import numpy as np


def tree_fault(
    left: np.ndarray, right: np.ndarray, feature: np.ndarray, is_leaf: np.ndarray, width: int
) -> str | None:
    """Say what is wrong with a tree whose root is node 0, or return None if nothing is.

    Each array has one entry per node; those of a leaf are not read. `width` counts the columns.

    If the root is no node's child and no other node is a child twice, a walk from the root cannot
    meet a node again. So nodes may come in any order, and unreachable ones do no harm.
    """
    count = np.size(is_leaf)
    if count == 0:
        return "it has no nodes"
    if any(np.shape(array) != (count,) for array in (left, right, feature, is_leaf)):
        return "its arrays differ in length"
    if any(array.dtype.kind not in "iu" for array in (left, right, feature)):
        return "its indices are not whole numbers"
    splits = np.flatnonzero(np.logical_not(is_leaf))
    for name, indices, least, end in (
        ("child", left[splits], 1, count),
        ("child", right[splits], 1, count),
        ("feature", feature[splits], 0, width),
    ):
        if (stray := np.flatnonzero((indices < least) | (indices >= end))).size:
            node, index = splits[stray[0]], indices[stray[0]]
            return f"node {node} has the {name} {index}, outside {least} to {end - 1}"
    parents = np.bincount(np.concatenate([left[splits], right[splits]], dtype=np.intp), minlength=1)
    return f"node {parents.argmax()} has more than one parent" if parents.max() > 1 else None
