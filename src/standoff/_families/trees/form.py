"""Tree ensembles, as sums of whole numbers over the cells of the input columns."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from standoff._preprocess.inputs import InputMap
from standoff._search.task import Task

EVERY_CLASS = -1  # in place of the one class that a tree scores
LARGEST_VALUE = 1 << 27


class Cells(NamedTuple):
    """Ranges of each input column that no split divides. Column `k` starts at cell `starts[k]`.

    The numbers come first, as in a `Space`, each with its cells in rising order. Then come the
    categorical columns, with one cell for each category.
    """

    starts: np.ndarray
    coordinate: np.ndarray  # per cell: the number that it is a range of, or the category that it is
    least: np.ndarray  # both ends belong to the cell; a category is the range from 1 to 1
    most: np.ndarray
    refused: np.ndarray  # the model raises there
    blur: np.ndarray  # per column: the share of an end's size by which it may be misplaced


class Splits(NamedTuple):
    """The shape of the trees. Where a split or a leaf may stand, leaf `j` is written `~j`.

    Split `i` owns the rising cells `toggles[starts[i]:starts[i + 1]]`, at least one. A row goes
    right if an odd number of them are at or before its own cell. A plain threshold is one toggle.
    """

    roots: np.ndarray
    children: np.ndarray  # (splits, 2): left, right
    column: np.ndarray
    missing_right: np.ndarray  # where a row goes whose number is missing
    starts: np.ndarray
    toggles: np.ndarray  # counted from the first cell of the split's column


class Scores(NamedTuple):
    """Class `c` scores `base[c]`, plus its values at the leaves that a row reaches.

    The highest score wins, and a tie goes to the first. As the library computes it, the lead of one
    class over another is off by at most `slack`, plus the `doubt` of those leaves.
    """

    values: np.ndarray  # (leaves, 1), or (leaves, classes) where trees score every class
    outputs: np.ndarray  # per tree: the class that it scores, or EVERY_CLASS
    base: np.ndarray
    doubt: np.ndarray
    slack: int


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

    def proves_labels(self, task: Task) -> bool:
        return False


def toggles_of(places: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how many toggles each split has, and all of them in order.

    `sides[i, j]` says whether split `i` goes right from the cell `places[i, j]` on. The places of
    a split rise from 0.
    """
    changes = np.diff(sides, axis=1, prepend=False)
    never = ~changes.any(axis=1)  # two toggles at the first cell undo each other
    repeats = changes.astype(np.intp)
    repeats[never, 0] = 2
    return repeats.sum(axis=1), np.repeat(np.broadcast_to(places, sides.shape), repeats.ravel())


def with_toggles(splits: Splits, parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Splits:
    """Replace the toggles of some splits. Each part is the splits, then `toggles_of` them."""
    counts = np.diff(splits.starts)
    kept = np.ones(len(counts), bool)
    for which, _, _ in parts:
        kept[which] = False
    parts = [(np.flatnonzero(kept), counts[kept], splits.toggles[np.repeat(kept, counts)]), *parts]
    owners = np.concatenate([np.repeat(which, sizes) for which, sizes, _ in parts])
    toggles = np.concatenate([part[2] for part in parts])[np.argsort(owners, kind="stable")]
    starts = np.append(0, np.bincount(owners, minlength=len(counts)).cumsum())
    return splits._replace(starts=starts, toggles=toggles)
