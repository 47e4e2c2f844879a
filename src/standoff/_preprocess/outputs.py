"""What a regressor does to its raw score, and how that makes it a classifier for each row.

The prediction is a monotone function of one raw score `s`, such as a sum of leaves. So each edge
of a row's band is a cut on `s`, and the form is that of a classifier whose class `c` scores

    signs[c] * s + offsets[row, c].

The first class scores 0. The offsets are all that differs from row to row.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from standoff._core.band import Band
from standoff._search.task import Task

# An offset that no score makes up for, and one that surely outweighs every score.
_FAR, _BEYOND = 1e100, 1e250


class Step(Protocol):
    """A monotone function of one number, as a library computes it."""

    @property
    def rises(self) -> bool: ...

    def preimage(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ranges of inputs, outside which the output is under `low` or at least `high`."""


@dataclass(frozen=True, eq=False)
class OutputMap:
    band: Band
    steps: tuple[Step, ...] = ()  # from the raw score to the prediction

    @property
    def signs(self) -> np.ndarray:
        return self.band.signs * (-1) ** sum(not step.rises for step in self.steps)

    def after(self, *steps: Step) -> "OutputMap":
        """Return the map of a score that goes through these steps first."""
        return OutputMap(self.band, (*steps, *self.steps))

    def offsets(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Return two arrays of (rows, classes), since rounding leaves each cut in some doubt.

        With the first, no flip is missed. With the second, every flip is real.
        """
        assert task.predictions is not None
        low = high = self.band.edges(task.predictions)
        with np.errstate(all="ignore"):
            for step in reversed(self.steps):
                low, high = step.preimage(low, high)
        signs = self.signs[1:]
        against = np.where(task.labels[:, None] == np.arange(1, len(signs) + 1), -1.0, 1.0)
        ends = -signs * against * np.stack([low, high])  # what each cut gives to a flip
        ends = np.stack([ends.max(axis=0), ends.min(axis=0)])
        offsets = np.zeros((2, len(low), len(signs) + 1))
        offsets[:, :, 1:] = against * np.where(ends < _FAR, ends.clip(-_FAR), _BEYOND)
        return offsets[0], offsets[1]
