"""What a regressor does to its raw score, and how that makes it a classifier for each row.

The prediction is a monotone function of one raw score `s`, such as a sum of leaves. So each edge
of a row's band is a cut on `s`, and the form is that of a classifier whose class `c` scores

    signs[c] * s + offsets[row, c].

The first class scores 0. The offsets are all that differs from row to row.
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from standoff._core.band import Band
from standoff._core.errors import MISREAD, Unsupported
from standoff._search.task import Task

if TYPE_CHECKING:
    from standoff._preprocess.pipeline import Preprocessing

# An offset that no score makes up for, and one that surely outweighs every score.
_FAR, _BEYOND = 1e100, 1e250
_ANY_BAND = Band(threshold=0.0)
_ROWS_TRIED = 32


class Step(Protocol):
    """A monotone function of one number, as a library computes it."""

    @property
    def rises(self) -> bool: ...

    def preimage(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ranges of inputs, outside which the output is under `low` or at least `high`."""


@dataclass(frozen=True, eq=False)
class OutputMap:
    steps: tuple[Step, ...] = ()  # from the raw score to the prediction
    band: Band = _ANY_BAND

    @property
    def signs(self) -> np.ndarray:
        return self.band.signs * (-1) ** sum(not step.rises for step in self.steps)

    def then(self, steps: list[Step]) -> "OutputMap":
        return OutputMap((*self.steps, *steps), self.band)

    def require_agreement(self, scores: np.ndarray, errors: Any, real: np.ndarray) -> None:
        """Compare raw scores, as we read them, with the model's own predictions."""
        low, high = self._preimage(real.astype(float), np.nextafter(real.astype(float), np.inf))
        if not (((low - errors <= scores) & (scores <= high + errors)) | np.isnan(real)).all():
            raise Unsupported(MISREAD)

    def _preimage(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            for step in reversed(self.steps):
                low, high = step.preimage(low, high)
        return low, high

    def offsets(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Return two arrays of (rows, classes), since rounding leaves each cut in some doubt.

        With the first, no flip is missed. With the second, every flip is real.
        """
        assert task.predictions is not None
        low, high = self._preimage(edges := self.band.edges(task.predictions), edges)
        signs = self.signs[1:]
        against = np.where(task.labels[:, None] == np.arange(1, len(signs) + 1), -1.0, 1.0)
        ends = -signs * against * np.stack([low, high])  # what each cut gives to a flip
        ends = np.stack([ends.max(axis=0), ends.min(axis=0)])
        offsets = np.zeros((2, len(low), len(signs) + 1))
        offsets[:, :, 1:] = against * np.where(ends < _FAR, ends.clip(-_FAR), _BEYOND)
        return offsets[0], offsets[1]


def predictions(model: Any, features: Any, column: int) -> np.ndarray:
    """Return what a regressor predicts for some probe rows."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of column names
            real = np.asarray(model.predict(features))
    except Exception as error:
        raise Unsupported(f"a model that raised {error!r} on rows like these") from None
    return real.reshape(len(real), -1)[:, column]


def sample_of(model: Any, preprocess: "Preprocessing") -> np.ndarray:
    """Return a regressor's predictions for one of the caller's rows, in the dtype that it gives."""
    from standoff._domains.table import sampled  # with pandas, which `verify` does without

    for row in sampled(np.arange(len(preprocess.space)), _ROWS_TRIED):
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            rows = preprocess.own_rows(row[None])
            for step in preprocess.steps:
                rows = step.transform(rows)
            return np.asarray(model.predict(rows)).reshape(1, -1)
    raise Unsupported("a model that raises on rows like these")
