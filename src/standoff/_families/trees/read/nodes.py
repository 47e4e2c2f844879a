"""Trees over a classifier's own features, with every library's comparison put the same way."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.tree_indices import tree_fault


class Tree(NamedTuple):
    """One entry per node, the root first. A leaf's `left` is negative."""

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_right: np.ndarray
    values: np.ndarray  # (nodes, 1) or (nodes, classes)
    banded: np.ndarray | None = None
    listed: dict[int, np.ndarray] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Nodes:
    """All the splits of an ensemble, with leaf `j` written `~j`.

    A feature that is NaN, or lies in the `band` at a `banded` split, goes by `missing_right`. Any
    other goes right if it is above `threshold`, as a float64 and before the library's own cast.
    At a split that has `listed` categories, those go one way and all others the other.
    """

    roots: np.ndarray
    children: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_right: np.ndarray
    banded: np.ndarray
    values: np.ndarray  # by leaf
    tree: np.ndarray  # by leaf
    listed: dict[int, np.ndarray] = field(default_factory=dict)
    listed_go_right: bool = False
    band: tuple[float, float] = (0.0, 0.0)  # above the first, and up to the second
    takes_nan: bool = True
    takes_infinity: bool = True
    knows_missing: bool = True  # else nobody has said what the model does with NaN


def require_sound(trees: list[Tree], width: int) -> None:
    for number, tree in enumerate(trees):
        if fault := tree_fault(tree.left, tree.right, tree.feature, tree.left < 0, width):
            raise StandoffError(f"The model is damaged: in tree {number}, {fault}. Fit it again.")


def joined(trees: list[Tree], width: int, **traits: Any) -> Nodes:
    """Number the splits and leaves of all the trees. Each must be safe to walk."""
    require_sound(trees, width)
    sizes = [len(tree.left) for tree in trees]
    starts = np.cumsum([0, *sizes])[:-1]
    left, right, feature, threshold, missing_right, values = (
        np.concatenate([tree[part] for tree in trees]) for part in range(6)
    )
    banded = [np.zeros(len(t.left), bool) if t.banded is None else t.banded for t in trees]
    is_leaf, owner = left < 0, np.repeat(np.arange(len(trees)), sizes)
    names = np.where(is_leaf, -np.cumsum(is_leaf, dtype=np.int64), np.cumsum(~is_leaf) - 1)
    splits = np.flatnonzero(~is_leaf)
    children = np.stack([left[splits], right[splits]], axis=1) + starts[owner[splits], None]
    return Nodes(
        roots=names[starts],
        children=names[children],
        feature=feature[splits].astype(np.intp),
        threshold=threshold[splits].astype(float),
        missing_right=missing_right[splits].astype(bool),
        banded=np.concatenate(banded)[splits],
        values=values[is_leaf].astype(float),
        tree=owner[is_leaf],
        listed={
            int(names[start + node]): codes
            for start, tree in zip(starts, trees, strict=True)
            for node, codes in (tree.listed or {}).items()
            if tree.left[node] >= 0
        },
        **traits,
    )


def last_cast_to_at_most(limit: Any) -> np.ndarray:
    """Return the largest float64 that is at most `limit` once it is cast to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        below = np.asarray(limit).astype(np.float32)
        below = np.where(below > limit, np.nextafter(below, np.float32(-np.inf)), below)
        above = np.nextafter(below, np.float32(np.inf))
        middle = (below.astype(float) + above) / 2
        return np.where(middle.astype(np.float32) == below, middle, np.nextafter(middle, -np.inf))


def last_cast_to_under(limit: Any) -> np.ndarray:
    """Return the largest float64 that is under the float32 `limit` once it is cast to that."""
    with np.errstate(over="ignore"):
        return last_cast_to_at_most(np.nextafter(np.float32(limit), np.float32(-np.inf)))


def set_bits(words: np.ndarray) -> np.ndarray:
    """Return the members of a set that is kept as 32-bit words."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))
