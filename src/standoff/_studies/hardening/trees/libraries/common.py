"""What the writers of trees share."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import compute_class_weight

from standoff._studies.hardening.trees.growing import Tree


class Routing(NamedTuple):
    """What the thresholds of a `Tree` mean for blanks and categories. See `Features`."""

    blank: float
    categories: dict[int, np.ndarray]

    def sets(self, tree: Tree) -> dict[int, np.ndarray]:
        """Return, for each split on categories, the codes that go right. All else goes left."""
        nodes = np.flatnonzero(~tree.is_leaf & np.isin(tree.feature, list(self.categories)))
        ranked = ((node, self.categories[tree.feature[node]]) for node in nodes.tolist())
        return {k: np.sort(own[np.arange(len(own)) > tree.threshold[k]]) for k, own in ranked}

    def missing_left(self, tree: Tree) -> np.ndarray:
        return (self.blank <= tree.threshold) | np.isin(tree.feature, list(self.categories))

    def children(self, tree: Tree) -> np.ndarray:
        """Return (2, nodes), for a library that sends a set of categories left."""
        sides = np.stack([tree.left, tree.right])
        return np.where(np.isin(tree.feature, list(self.categories)), sides[::-1], sides)


def bitset(codes: np.ndarray, words: int) -> np.ndarray:
    return np.packbits(np.isin(np.arange(32 * words), codes), bitorder="little").view("<u4")


def class_weights(model: Any, y: np.ndarray) -> np.ndarray:
    given = getattr(model, "class_weight", None)
    given = "balanced" if isinstance(given, str) else given
    return compute_class_weight(given, classes=model.classes_, y=y)


def unless_open(limit: float | None) -> float:
    """Each library has its own way to say that there is no limit."""
    return np.inf if limit is None or limit <= 0 else limit
