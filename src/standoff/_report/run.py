"""One run, counted up for the page."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from standoff._core.errors import plain
from standoff._core.inert import inert
from standoff._core.threat import WORDS
from standoff._report.class_names import ClassNames
from standoff._result import summary
from standoff._result.limits import Limit
from standoff._result.naming import is_named
from standoff._result.poisoning import Poisoning
from standoff._result.result import STATUSES, Result

_NOTES_SHOWN, _ROWS_SHOWN, _GROUPS_SHOWN = 4, 6, 60

Card = dict[str, Any]  # what the template shows of one row and its witness


class Tally(NamedTuple):
    """Rows at one budget. `safe` includes `certified`, and `broken` includes `wrong`."""

    budget: float
    safe: int
    certified: int
    open: int
    broken: int


class Stop(NamedTuple):
    """The rows of one status, and their commonest notes: the words, the count and a first row."""

    status: str
    rows: int
    notes: list[tuple[str, int, str]]
    other_notes: int


class Run:
    def __init__(self, result: Result, title: str, class_names: ClassNames) -> None:
        self.digests, self.class_names = result._digests(), class_names
        result = class_names.put_into(result._flat())
        self.gate, self.is_named = result._verdict(), is_named(result.index)
        self.result, self.title, self.rows = result, title, len(result)
        self.unit, self.margins = result._unit(), result._margins()
        self.has_truth, self.origin = result.y is not None, result._origin
        self.is_poisoning = isinstance(result, Poisoning)
        self.is_text = result.threat.norm == WORDS
        self.stopped_at = self.origin.budget
        self.is_wrong = result._misclassified()
        self.wrong = int(self.is_wrong.sum())
        self.band = result._band()
        self.mistaken = "mispredicted" if self.band else "misclassified"
        self.correct = (
            int((pd.notna(result.label) & ~self.is_wrong).sum()) if self.has_truth else None
        )
        # The rows that an attack turned from right to wrong.
        self.flipped = np.flatnonzero(np.isfinite(result.upper) & ~self.is_wrong)
        self.stops = {status: self._stop(status) for status in STATUSES}
        self.exact, self.witnessed = int(result.exact.sum()), int(np.isfinite(result.upper).sum())
        bounded = result.lower > 0
        self.certified = int((bounded & (result.evidence == "certificate")).sum())
        self.smoothing, self.safe = result.smoothing, result._safe()
        self.is_enumerated = result._certificates.by_enumeration(np.flatnonzero(bounded)).any()
        self.statistical = 0 if self.smoothing is None else int(bounded.sum())
        self.uncertified = int(bounded.sum()) - self.certified - self.statistical
        self.unbounded = self.rows - int(bounded.sum())
        # Rows that have the target label are safe for nothing, and could hide that no other is.
        target = result.threat.target
        self._lacks_target = np.full(self.rows, target is None) | (result.label != target)
        self.at_target = self.rows - int(self._lacks_target.sum())
        self.unflippable = int(np.isinf(result.lower).sum())

    @cached_property
    def changes(self) -> Any:
        return self.result._changes()

    @property
    def median(self) -> tuple[float, float]:
        """Half the rows or more are safe below the first size, and as many broken by the second.

        Rows that have the target label are left out, unless there are no others.
        """
        rows = self._lacks_target | (self.at_target == self.rows)
        attacked = np.where(self.is_wrong, 0.0, self.result.upper)[rows]
        proven, middle = np.minimum(self.result.lower[rows], attacked), (len(attacked) - 1) // 2
        return float(np.sort(proven)[middle]), float(np.sort(attacked)[middle])

    @property
    def predicted(self) -> list[float]:
        """The least, the median and the greatest of a regressor's predictions, if it made any."""
        scores = np.asarray(self.result.score, float)
        scores = scores[np.isfinite(scores)]
        return np.quantile(scores, [0, 0.5, 1]).tolist() if len(scores) else []

    def limits(self, budget: float | None) -> list[Limit]:
        return self.result._limits().listed(budget)

    def safe_off_target(self, budget: float) -> int:
        return int(np.sum((self.result.verdict(budget) == "safe") & self._lacks_target))

    def axis_limit(self, budget: float | None) -> float:
        return self.margins.reach(budget, self.stopped_at)

    def curve_end(self, budget: float | None, axis_limit: float) -> float:
        """Beside a second run the axis may go further than this one's budget."""
        return self.axis_limit(budget) if self.stopped_at else axis_limit

    def grids(self, budget: float | None) -> list[summary.Grid]:
        return [*summary.grids(self.result, budget, _GROUPS_SHOWN)]

    def row_name(self, row: int) -> str:
        return name(self.result.index[row])

    def tally(self, budget: float) -> Tally:
        certified, safe, unbroken = (
            self.rows - int(np.searchsorted(ends, budget, "right"))
            for ends in (self.margins.certified, self.margins.proven, self.margins.attacked)
        )
        return Tally(budget, safe, certified, unbroken - safe, self.rows - unbroken)

    def weakest(self, show: Callable[[list[int]], tuple[str, list[Card]]]) -> dict[str, Any]:
        """Describe the rows with the smallest witnesses, as `show` draws them."""
        result = self.result
        kind, details = show(rows := self._weakest_rows())
        rows = rows[: len(details)]
        # An open bracket may hide a weaker row than those with a small witness.
        doubtful = result.lower < result.upper[rows].max(initial=0)
        doubtful[rows] = False
        cards = [self._heading(row) | detail for row, detail in zip(rows, details, strict=True)]
        count = int((doubtful & ~result.exact & ~self.is_wrong).sum())
        return {"kind": kind, "cards": cards, "doubtful": count}

    def _weakest_rows(self) -> list[int]:
        """Among rows of one size, as counts of words often are, the classes take turns."""
        sizes = self.result.upper[self.flipped]
        small = self.flipped[sizes <= np.sort(sizes)[:_ROWS_SHOWN].max(initial=0)]
        labels = pd.factorize(self.result.label[small])[0]
        rows = pd.DataFrame({"size": self.result.upper[small], "label": labels}, small)
        rows["turn"] = rows.groupby(["size", "label"]).cumcount()
        return list(rows.sort_values(["size", "turn"]).index[:_ROWS_SHOWN].tolist())

    def _heading(self, row: int) -> Card:
        result = self.result
        labels = result.witness[row][1] if self.is_poisoning else []
        old, new = name(result.label[row]), name(result.witness_label[row])
        if self.band and result.score is not None and result.witness_score is not None:
            old, new = f"{result.score[row]:.6g}", f"{result.witness_score[row]:.6g}"
        return {
            "row": self.row_name(row),
            "old": old,
            "new": new,
            "lower": result.lower[row],
            "upper": result.upper[row],
            "certified": result.evidence[row] == "certificate",
            "added": [
                (name(self.class_names.of(label)), count)
                for label, count in pd.Series(np.asarray(labels)).value_counts().items()
            ],
        }

    def _stop(self, status: str) -> Stop:
        rows = np.flatnonzero(self.result.status == status)
        notes = self.result.note[rows].tolist()
        common = Counter(filter(None, notes)).most_common()
        shown = [
            (" ".join(note.split()), count, self.row_name(rows[notes.index(note)]))
            for note, count in common[:_NOTES_SHOWN]
        ]
        return Stop(status, len(rows), shown, sum(n for _, n in common[_NOTES_SHOWN:]))


def name(value: Any, longest: int = 60) -> str:
    """Spell a label, a column or a cell on one line. A long one keeps both its ends."""
    if value is None or pd.isna(value) is True:
        return "(missing)"
    text = str(plain(value))
    if len(text) > longest:
        text = f"{text[: longest * 2 // 3]}…{text[-(longest // 3) :]}"
    return inert(text) if text.strip() else repr(text)
