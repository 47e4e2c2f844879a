"""Trees over a classifier's own features, with every library's comparison put the same way."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.tree_indices import tree_fault

_LARGEST, _LAST_FINITE = float(np.finfo(np.float32).max), np.nextafter(2.0**128 - 2.0**103, 0)


class RawTree(NamedTuple):
    """One entry per node, the root first. A leaf's `left` is negative."""

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_right: np.ndarray
    values: np.ndarray  # (nodes, 1) or (nodes, classes)
    has_sentinel: np.ndarray | bool = False
    categories: dict[int, np.ndarray] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Nodes:
    """All the splits of an ensemble, with leaf `j` written `~j`.

    A feature goes right if it is above `threshold`, as a float64 and before the library's own cast.
    At a split that has `categories`, those go one way and all others the other. A missing value
    goes by `missing_right`: NaN, or at a split that `has_sentinel`, a number that stands for it.
    """

    roots: np.ndarray
    children: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_right: np.ndarray
    has_sentinel: np.ndarray
    values: np.ndarray  # by leaf
    tree: np.ndarray  # by leaf
    categories: dict[int, np.ndarray] = field(default_factory=dict)
    categories_go_right: bool = False
    sentinel: tuple[float, float] = (0.0, 0.0)  # above the first, and up to the second
    takes_nan: bool = True
    takes_infinity: bool = True
    knows_missing: bool = True  # else nobody has said what the model does with NaN

    @classmethod
    def of(cls, trees: list[RawTree], width: int, **traits: Any) -> Self:
        """Number the splits and leaves of all the trees. Each must be safe to walk."""
        require_sound(trees, width)
        sizes = [len(tree.left) for tree in trees]
        starts = np.cumsum([0, *sizes])[:-1]
        left, right, feature, threshold, missing_right, values = (
            np.concatenate([tree[part] for tree in trees]) for part in range(6)
        )
        sentinels = [np.broadcast_to(tree.has_sentinel, len(tree.left)) for tree in trees]
        is_leaf, owner = left < 0, np.repeat(np.arange(len(trees)), sizes)
        numbers = np.where(is_leaf, -np.cumsum(is_leaf, dtype=np.int64), np.cumsum(~is_leaf) - 1)
        splits = np.flatnonzero(~is_leaf)
        children = np.stack([left[splits], right[splits]], axis=1) + starts[owner[splits], None]
        return cls(
            roots=numbers[starts],
            children=numbers[children],
            feature=feature[splits].astype(np.intp),
            threshold=threshold[splits].astype(float),
            missing_right=missing_right[splits].astype(bool),
            has_sentinel=np.concatenate(sentinels)[splits],
            values=values[is_leaf].astype(float),
            tree=owner[is_leaf],
            categories={
                int(numbers[start + node]): codes
                for start, tree in zip(starts, trees, strict=True)
                for node, codes in (tree.categories or {}).items()
                if tree.left[node] >= 0
            },
            **traits,
        )

    def on_float32(self) -> Self:
        """Return the splits of a library that casts features to float32, then tests `<=`."""
        last = last_cast_to_at_most(self.threshold)
        # A number that is cast to infinity is above even the largest float32.
        return replace(self, threshold=np.where(self.threshold == _LARGEST, _LAST_FINITE, last))

    def goes_right(self, which: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the way that each of these splits sends each row of features: (splits, rows)."""
        values, (low, high) = features.T[self.feature[which]], self.sentinel
        if not self.knows_missing and np.isnan(values).any():
            raise Unsupported("trees that can be given a missing value, but have no rule for one")
        right = values > self.threshold[which, None]
        for place in np.flatnonzero(np.isin(which, list(self.categories))).tolist():
            if (values[place] % 1 > 0).any():
                raise Unsupported("a category whose code is not a whole number")
            listed = (values[place, :, None] == self.categories[which[place]]).any(axis=1)
            right[place] = listed == self.categories_go_right
        is_sentinel = self.has_sentinel[which, None] & (values > low) & (values <= high)
        return np.where(np.isnan(values) | is_sentinel, self.missing_right[which, None], right)

    def split_alike(self, features: np.ndarray, others: np.ndarray) -> bool:
        """Say whether every split sends each row of features the same way as that of `others`."""
        differ = (features != others) & ~(np.isnan(features) & np.isnan(others))
        for feature in np.flatnonzero(differ.any(axis=0)).tolist():
            own = self.feature == feature
            sentinel = self.sentinel if self.has_sentinel[own].any() else ()
            limits = np.sort(np.append(self.threshold[own], sentinel))
            pairs = np.stack([side[differ[:, feature], feature] for side in (features, others)])
            places = np.where(np.isnan(pairs), -1, limits.searchsorted(pairs.astype(float)))
            if own.any() and (places[0] != places[1]).any():
                return False
        return True

    def leaves(self, features: np.ndarray) -> np.ndarray:
        """Return the leaf that each row reaches in each tree."""
        places = np.tile(self.roots, (len(features), 1))
        while (walking := places >= 0).any():
            splits, which = np.unique(places[walking], return_inverse=True)
            right = self.goes_right(splits, features)[which, walking.nonzero()[0]]
            places[walking] = self.children[places[walking], right.astype(int)]
        return ~places


def require_sound(trees: list[RawTree], width: int) -> None:
    for number, tree in enumerate(trees):
        if fault := tree_fault(tree.left, tree.right, tree.feature, tree.left < 0, width):
            raise StandoffError(f"The model is damaged: in tree {number}, {fault}. Fit it again.")


def last_cast_to_at_most(limit: np.ndarray | float | np.float32) -> np.ndarray:
    """Return the largest float64 that is at most `limit` once it is cast to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        below = np.asarray(limit).astype(np.float32)
        below = np.where(below > limit, np.nextafter(below, np.float32(-np.inf)), below)
        above = np.nextafter(below, np.float32(np.inf))
        middle = (below.astype(float) + above) / 2
        return np.where(middle.astype(np.float32) == below, middle, np.nextafter(middle, -np.inf))


def last_cast_to_under(limit: np.ndarray | float | np.float32) -> np.ndarray:
    """Return the largest float64 that is under the float32 `limit` once it is cast to that."""
    with np.errstate(over="ignore"):
        return last_cast_to_at_most(np.nextafter(np.float32(limit), np.float32(-np.inf)))


def set_bits(words: np.ndarray) -> np.ndarray:
    """Return the members of a set that is kept as 32-bit words."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))
