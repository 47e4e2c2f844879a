"""What a flip is for a regressor: its prediction leaves a band, or crosses a threshold."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.options import checked_size, parsed_number

WITHIN, BELOW, ABOVE = LABELS = ("within", "below", "above")


def checked_tolerance(tolerance: Any) -> float | str | None:
    """Return a size, or a share of each prediction such as "10%", in its shortest spelling."""
    if not isinstance(tolerance, str):
        return None if tolerance is None else checked_size("tolerance", tolerance)
    percent = parsed_number(tolerance.strip()[:-1]) if tolerance.strip().endswith("%") else None
    if percent is None or not 0 <= percent < np.inf:
        raise StandoffError(
            "tolerance must be a number, 0 or more, or a share of each prediction such as '10%', "
            f"not {tolerance!r}."
        )
    return f"{abs(percent)!r}".removesuffix(".0") + "%"


@final
@dataclass(frozen=True)
class Band:
    """Turns predictions into labels. It has a `tolerance` or a `threshold`, and never both.

    With a threshold, the label is 1 where the prediction is at least that, and else 0. With a
    tolerance, a row is "within", and a changed row is "below" or "above" where, in float64,
    `abs(after - before) > width`. So a move by just the tolerance is no flip.
    """

    tolerance: float | str | None = None
    threshold: float | None = None
    target: Any = None  # the only label that counts as a flip
    column: int | None = None  # of a model that predicts several values

    @property
    def classes(self) -> np.ndarray:
        """The labels that a proof is about."""
        if self.tolerance is None:
            return np.arange(2)
        return np.array([k for k in LABELS if k == WITHIN or self.target in (None, k)], object)

    @property
    def signs(self) -> np.ndarray:
        """By class: 1 or -1 where it is reached by a rise or a fall. The first class has 0."""
        return np.array([0.0, *(-1.0 if k == BELOW else 1.0 for k in self.classes[1:])])

    def widths(self, before: np.ndarray) -> np.ndarray:
        """Return how far each prediction may move. A share of 0 is 0, so any move flips it."""
        if isinstance(self.tolerance, str):
            return float(self.tolerance[:-1]) / 100 * abs(before)
        return np.full(len(before), self.tolerance or 0.0)

    def positions(self, after: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Return each prediction's label: as 0 or 1, or by its place in `LABELS`."""
        if self.threshold is not None:
            return (after >= self.threshold).astype(np.int64)
        with np.errstate(invalid="ignore", over="ignore"):
            moves, widths = after - before, self.widths(before)
        return (-moves > widths) + 2 * (moves > widths)

    def edges(self, before: np.ndarray) -> np.ndarray:
        """Return, by row and later class, the least prediction on the upper side of its edge."""
        if self.threshold is not None:
            return np.full((len(before), 1), self.threshold)
        signs = self.signs[1:]
        with np.errstate(invalid="ignore", over="ignore"):
            past = signs * _first_past(signs * before[:, None], self.widths(before)[:, None])
        return np.where(signs > 0, past, np.nextafter(past, np.inf))

    def in_words(self) -> str:
        if self.threshold is not None:
            return f"the prediction crosses {self.threshold:.12g}"
        size = self.tolerance if isinstance(self.tolerance, str) else f"{self.tolerance:.12g}"
        verb = {BELOW: "falls", ABOVE: "rises"}.get(self.target, "moves")
        return f"the prediction {verb} by more than {size}"


def _first_past(start: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Return the least float `v` with `v - start > width`, as that difference is rounded.

    It rounds up from half a spacing past the width, so the guess is within two floats.
    """
    guess = (start + width) + np.nan_to_num(np.spacing(width)) / 2
    value = np.nextafter(np.nextafter(guess, -np.inf), -np.inf)
    for _ in range(4):
        np.nextafter(value, np.inf, out=value, where=~(value - start > width))
    return value
