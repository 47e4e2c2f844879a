"""A tree ensemble over the cells of the input columns, with its leaves as fixed-point integers."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from standoff._preprocess.inputs import InputMap
from standoff._preprocess.outputs import OutputMap
from standoff._search.task import Task

EVERY_CLASS = -1  # in place of the one class that a tree scores
LARGEST_VALUE = 1 << 27  # of a leaf


class Cells(NamedTuple):
    """Intervals of each input column that no split divides. Column `k` starts at `starts[k]`.

    The numeric columns come first, as in a `Space`, each with its cells in rising order. Then come
    the categorical columns, with one cell for each category.
    """

    starts: np.ndarray
    coordinate: np.ndarray  # per cell: the numeric column that it is in, or the category that it is
    low: np.ndarray  # both ends belong to the cell; a category is the interval from 1 to 1
    high: np.ndarray
    refused: np.ndarray  # the model raises there
    cut_error: np.ndarray  # per column: the relative error of its cells' ends


class Splits(NamedTuple):
    """The structure of the trees. Where a split or a leaf may stand, leaf `j` is written `~j`.

    A split is a step function of its column's cell. Split `i` has the rising breakpoints
    `breakpoints[starts[i]:starts[i + 1]]`, and a row goes right if an odd number of them are at or
    before its cell. A threshold is one breakpoint; a set of categories may be many.
    """

    roots: np.ndarray
    children: np.ndarray  # (splits, 2): left, right
    column: np.ndarray
    missing_right: np.ndarray  # where a missing value goes
    starts: np.ndarray
    breakpoints: np.ndarray  # counted from the first cell of the split's column


class Scores(NamedTuple):
    """Class `c` scores `base[c]`, plus its values at the leaves that a row reaches.

    The highest score wins, and a tie goes to the first. As the library computes it, the margin of
    one class over another is off by at most `sum_error`, plus the `leaf_error` of those leaves.
    """

    values: np.ndarray  # (leaves, 1), or (leaves, classes) where trees score every class
    outputs: np.ndarray  # per tree: the class that it scores, or EVERY_CLASS
    base: np.ndarray
    leaf_error: np.ndarray
    sum_error: int
    link: "Link | None" = None


class Link(NamedTuple):
    """How the library's own outputs follow from the trees, for a model that is built on them."""

    thresholds: np.ndarray  # by split, on its feature: the cells leave out those near an infinity
    leaf_probabilities: np.ndarray | None = None  # if they are averaged; else scores are summed:
    unit: float = 0.0  # the score for which an integer counts 1
    logit_scale: float | None = None  # the probabilities are `softmax(logit_scale * scores)`
    decision_scale: float = 1.0  # for two classes, the decision function over the margin
    precision: float = 0.0  # the unit roundoff of both


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeEnsemble:
    method: ClassVar[str] = "trees"
    norms: ClassVar[tuple[str, ...]] = ("l2", "l1", "linf", "l0")
    closes: ClassVar[bool] = True
    examples: ClassVar[None] = None
    labels: ClassVar[np.ndarray] = np.empty(0, np.int64)

    cells: Cells
    splits: Splits
    scores: Scores
    inputs: InputMap  # only for what the model cannot take: the cells are in the input's own units
    classes: np.ndarray
    fingerprint: str
    output_map: OutputMap | None = None  # of a regressor

    def proves_labels(self, task: Task) -> bool:
        return False


# Some splits; the rising cells from 0 at which each may turn; whether it goes right from each on.
Sides = tuple[np.ndarray, np.ndarray, np.ndarray]


def with_sides(splits: Splits, parts: list[Sides]) -> Splits:
    """Replace the breakpoints of some splits, given the side that each takes in its cells."""
    counts = np.diff(splits.starts)
    kept = ~np.isin(np.arange(len(counts)), np.concatenate([which for which, _, _ in parts]))
    owners = [np.repeat(np.flatnonzero(kept), counts[kept])]
    breakpoints = [splits.breakpoints[np.repeat(kept, counts)]]
    for which, cells, right in parts:
        turns = np.diff(right, axis=1, prepend=False).astype(np.intp)
        turns[~turns.any(axis=1), 0] = 2  # each split needs one; two at a cell cancel
        owners.append(np.repeat(which, turns.sum(axis=1)))
        breakpoints.append(np.repeat(np.broadcast_to(cells, right.shape), turns.ravel()))
    owner = np.concatenate(owners)
    return splits._replace(
        starts=np.append(0, np.bincount(owner, minlength=len(counts)).cumsum()),
        breakpoints=np.concatenate(breakpoints)[np.argsort(owner, kind="stable")],
    )
