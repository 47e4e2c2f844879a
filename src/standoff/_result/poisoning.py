"""The answer of `poison`: brackets on a number of added training rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from standoff._core.errors import plain
from standoff._core.threat import WORDS
from standoff._result.result import Result
from standoff._result.units import ADDED_ROWS, Unit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Poisoning(Result):
    """No fewer than `lower` added training rows flip an input, and `upper` of them do.

    `witness[i]` is `(X_added, y_added)`, which is empty where `upper` is infinite. `queries` counts
    the refits. The added rows have `planted_label`, unless that is None, and at most `length`
    words or counts. `seed` is that of the refits.
    """

    planted_label: Any
    length: float | None
    seed: int

    def _heading(self) -> str:
        limits = [f"labelled {self.planted_label!r}"] * (self.planted_label is not None)
        if self.length is not None:
            unit = "words" if self.threat.norm == WORDS else "counts"
            limits.append(f"of at most {self.length:,g} {unit}")
        limits += ["within bounds"] * (self.threat.bounds is not None)
        limits += [f"to the label {self.threat.target!r}"] * (self.threat.target is not None)
        return "added training rows" + (f" ({', '.join(limits)})" if limits else "")

    def _remarks(self) -> list[str]:
        closed = self.note[(self.status == "closed") & np.isfinite(self.upper)]
        seeded = next((note[note.index("Refits") :] for note in closed if "Refits" in note), "")
        return [f"{self.queries.sum():,} refits. {seeded}".rstrip(". ")]

    def _unit(self) -> Unit:
        return ADDED_ROWS

    def _changes(self) -> Any:
        return _Additions(self.witness)


class _Additions:
    def __init__(self, witness: list[tuple[Any, np.ndarray]]) -> None:
        self.witness = witness

    def in_words(self) -> list[str]:
        return ["; ".join(f"+{n:,} labelled {c!r}" for c, n in row) for row in self._counts()]

    def as_data(self, most: int) -> Iterator[tuple[int, list[dict[str, Any]]]]:
        for row in self._counts():
            yield len(row), [{"label": label, "added": count} for label, count in row[:most]]

    def _counts(self) -> Iterator[list[tuple[Any, int]]]:
        for _, y in self.witness:
            labels, counts = np.unique(y, return_counts=True)
            yield list(zip(map(plain, labels), counts.tolist(), strict=True))

    def leading_columns(self, count: int) -> list[tuple[str, float]]:
        return []
