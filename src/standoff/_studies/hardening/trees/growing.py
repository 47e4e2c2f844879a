"""Growing one tree on boxes, level by level.

A box that straddles a cut is a member of both children. If each leaf drew its label from its class
shares, the box would be safe with the product of its own class's shares over all its leaves. So in
one node it weighs as much as that product over its other nodes: a box that is lost elsewhere
anyway has little say.
"""

from typing import NamedTuple

import numpy as np

from standoff._studies.hardening.trees.boxes import Bins
from standoff._studies.hardening.trees.splits import Members, Splits, best_splits

_LEAST_SHARE, _LEAST_LOG = 1e-3, -30.0  # so that no node is left without weight
_MOST_LEAVES_PER_BOX = 16  # on average. It bounds time and memory.


class Limits(NamedTuple):
    depth: float
    leaves: float
    features: int  # that are compared at a split
    least_rows: float  # in a leaf. Rows are counted by their weight, beside the node's mean.
    least_weight: float  # in a leaf
    least_gain: float  # of a split


class Tree(NamedTuple):
    """One entry per node, level by level. A value above the threshold goes to `left + 1`."""

    left: np.ndarray  # -1 for a leaf
    feature: np.ndarray
    threshold: np.ndarray
    gain: np.ndarray
    depth: np.ndarray
    rows: np.ndarray  # of a split, these two are the sums over its leaves
    totals: np.ndarray  # (nodes, classes): weights
    score: np.ndarray  # for boosting

    @property
    def is_leaf(self) -> np.ndarray:
        return self.left < 0

    @property
    def right(self) -> np.ndarray:
        return np.where(self.is_leaf, -1, self.left + 1)

    @property
    def weight(self) -> np.ndarray:
        return self.totals.sum(axis=1)

    def summed(self, by_leaf: np.ndarray) -> np.ndarray:
        """Give each split the sum of these values over its leaves."""
        sums = by_leaf.copy()
        for depth in range(self.depth[-1] - 1, -1, -1):
            splits = np.flatnonzero((self.depth == depth) & ~self.is_leaf)
            sums[splits] = sums[self.left[splits]] + sums[self.left[splits] + 1]
        return sums


class Reach(NamedTuple):
    """Each pair of a box and a node that it reaches."""

    box: np.ndarray
    node: np.ndarray


def grow(
    bins: Bins,
    codes: np.ndarray,
    weights: np.ndarray,
    classes: int,
    limits: Limits,
    random: np.random.Generator,
) -> tuple[Tree, Reach]:
    """Return a tree, and the leaves of every box. A box of weight 0 has no say in the splits."""
    count, width = len(codes), len(bins.cuts)
    box, node, log_share = np.arange(count), np.zeros(count, int), np.zeros(count)
    log_in_leaves, reached = np.zeros(count), []
    levels: list[Tree] = []
    first, size, leaves = 0, 1, 1  # the first node of a level, and how many it has
    while size:
        elsewhere = (log_in_leaves + np.bincount(box, log_share, count))[box] - log_share
        members = _members(
            box, node, size, codes, weights[box] * np.exp(elsewhere.clip(_LEAST_LOG))
        )
        rows, total = np.diff(members.starts), np.add.reduceat(members.weight, members.starts[:-1])
        is_open = len(levels) < limits.depth and leaves < limits.leaves
        is_open &= len(box) <= _MOST_LEAVES_PER_BOX * count
        orders = random.permuted(np.tile(np.arange(width * is_open), (size, 1)), axis=1)
        least = np.maximum(
            limits.least_weight, (limits.least_rows > 1) * limits.least_rows * total / rows
        )
        splits = best_splits(bins.ends, members, classes, orders, limits.features, least)
        ranks = np.argsort(np.argsort(-splits.gain, kind="stable"))
        divides = (splits.gain > limits.least_gain) & (ranks < limits.leaves - leaves)
        child = 2 * np.cumsum(divides) - 2
        levels.append(
            Tree(
                left=np.where(divides, first + size + child, -1),
                feature=splits.feature * divides,
                threshold=bins.cuts[splits.feature, splits.cut] * divides,
                gain=splits.gain * divides,
                depth=np.full(size, len(levels)),
                rows=rows,
                totals=splits.totals,
                score=np.zeros(size),
            )
        )
        stays = ~divides[node]
        reached.append((box[stays], first + node[stays]))
        log_in_leaves += np.bincount(box[stays], log_share[stays], count)
        box, parent, side = _descended(bins, splits, box[~stays], node[~stays])
        node, log_share = child[parent] + side, _log_shares(splits)[side, parent, codes[box]]
        first, size, leaves = first + size, 2 * int(divides.sum()), leaves + int(divides.sum())
    tree = Tree(*map(np.concatenate, zip(*levels, strict=True)))
    tree = tree._replace(rows=tree.summed(tree.rows), totals=tree.summed(tree.totals))
    return tree, Reach(*map(np.concatenate, zip(*reached, strict=True)))


def _members(
    box: np.ndarray, node: np.ndarray, size: int, codes: np.ndarray, weight: np.ndarray
) -> Members:
    kept = np.flatnonzero(weight)
    # NumPy sorts short integers by radix.
    kept = kept[np.argsort(node[kept].astype(np.min_scalar_type(size)), kind="stable")]
    starts, box = node[kept].searchsorted(np.arange(size + 1)), box[kept]
    return Members(starts, box.astype(np.uint32), codes[box].astype(np.uint32), weight[kept])


def _descended(
    bins: Bins, splits: Splits, box: np.ndarray, node: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the box, the node and the side, for each side of a split that a box reaches."""
    ends, cut = bins.ends[splits.feature[node], box], splits.cut[node]
    side, member = np.nonzero([ends[:, 0] <= cut, ends[:, 1] > cut])
    return box[member], node[member], side


def _log_shares(splits: Splits) -> np.ndarray:
    """Return (2, nodes, classes): each class's share of each side, after the attacker's moves."""
    sides = np.stack([splits.left, splits.totals - splits.left])
    shares = sides / sides.sum(axis=2, keepdims=True).clip(1e-300)
    return np.log(shares.clip(_LEAST_SHARE))
