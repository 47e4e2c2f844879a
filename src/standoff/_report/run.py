"""One run, counted up for the page, and how it compares with a second."""

from collections import Counter
from collections.abc import Callable
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, plain
from standoff._core.inert import inert
from standoff._core.labels import as_words
from standoff._core.threat import WORDS, Threat
from standoff._domains.table import Table, batches
from standoff._domains.texts import Texts
from standoff._result.limits import Limit
from standoff._result.poisoning import Poisoning
from standoff._result.result import STATUSES, Result

_NOTES_SHOWN, _ROWS_SHOWN = 4, 6
_LIMITS_OF_POISONING = "planted_label", "length"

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
    notes: list[tuple[str, int, int]]
    other_notes: int


class Run:
    def __init__(self, result: Result, title: str) -> None:
        if (result := result._flat()).label.ndim > 1:
            truth = None if result.y is None else as_words(result.y)
            own, flipped = as_words(result.label), as_words(result.witness_label)
            result = replace(result, label=own, witness_label=flipped, y=truth)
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
        return self.margins.reach(budget, self.stops["decided"].rows > 0)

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
        index = result.X.index[row] if isinstance(result.X, pd.DataFrame | pd.Series) else row
        labels = result.witness[row][1] if self.is_poisoning else []
        old, new = name(result.label[row]), name(result.witness_label[row])
        if self.band and result.score is not None and result.witness_score is not None:
            old, new = f"{result.score[row]:.6g}", f"{result.witness_score[row]:.6g}"
        return {
            "row": row,
            "index": None if name(index) == str(row) else name(index),
            "old": old,
            "new": new,
            "lower": result.lower[row],
            "upper": result.upper[row],
            "certified": result.evidence[row] == "certificate",
            "added": [
                (name(k), n) for k, n in pd.Series(np.asarray(labels)).value_counts().items()
            ],
        }

    def _stop(self, status: str) -> Stop:
        rows = np.flatnonzero(self.result.status == status)
        notes = self.result.note[rows].tolist()
        common = Counter(filter(None, notes)).most_common()
        shown = [
            (" ".join(note.split()), count, int(rows[notes.index(note)]))
            for note, count in common[:_NOTES_SHOWN]
        ]
        return Stop(status, len(rows), shown, sum(n for _, n in common[_NOTES_SHOWN:]))


def comparison(run: Run, other: Run) -> dict[str, Any]:
    if run.unit != other.unit:
        raise StandoffError(
            f"The runs cannot be compared: one measures {run.result._heading()}, and the other "
            f"{other.result._heading()}. Measure both under the same threat."
        )
    own, others = run.result, other.result
    rules = [f.name for f in fields(Threat) if _differ(own.threat, others.threat, f.name)]
    rules += [name for name in _LIMITS_OF_POISONING if _differ(own, others, name)]
    rules += [
        name
        for name in ("tolerance", "threshold")
        if (run.band or other.band) and _differ(own, others, name)
    ]
    same_rows = run.rows == other.rows and _same_rows(run, other)
    same_truth = run.has_truth == other.has_truth and (
        not (same_rows and run.has_truth) or bool(np.all(own.y == others.y))
    )
    # To be harder to break row by row is a matter of proofs and witnesses, and a vote has neither.
    paired = same_rows and same_truth and not rules and not (run.smoothing or other.smoothing)
    return {
        "rules": rules,
        "same_rows": same_rows,
        "same_truth": same_truth,
        "gains": (_surely_farther(run, other), _surely_farther(other, run)) if paired else None,
    }


def _differ(first: Any, second: Any, field: str) -> bool:
    values = [getattr(record, field, None) for record in (first, second)]
    if field in ("frozen", "integer", "increase_only", "decrease_only", "words", "protected"):
        values = [set(listed) if isinstance(listed, tuple) else listed for listed in values]
    return bool(values[0] != values[1])


def _surely_farther(run: Run, other: Run) -> int:
    """Count the rows that are proven safe in one run at a size that breaks them in the other."""
    proven = np.where(run.is_wrong, 0.0, run.result.lower)
    return int(np.sum(proven > np.where(other.is_wrong, 0.0, other.result.upper)))


def _same_rows(run: Run, other: Run) -> bool:
    if run.is_text or other.is_text:
        both = run.is_text and other.is_text
        texts = [[*map(repr, Texts(r.result.X).cells)] for r in (run, other) if both]
        return both and texts[0] == texts[1]
    first, second = Table(run.result.X), Table(other.result.X)
    columns = np.arange(len(first.all_columns))
    if len(columns) != len(second.all_columns) or not np.array_equal(first.numeric, second.numeric):
        return False
    if first.is_sparse and second.is_sparse and (first.data != second.data).nnz == 0:
        return True
    return all(
        np.array_equal(first.values(index), second.values(index), equal_nan=True)
        for index in batches(np.arange(len(first)), first.width)
    ) and all(
        [*map(str, first.column(k))] == [*map(str, second.column(k))]
        for k in np.setdiff1d(columns, first.numeric).tolist()
    )


def name(value: Any, longest: int = 60) -> str:
    """Spell a label, a column or a cell on one line. A long one keeps both its ends."""
    if value is None or pd.isna(value) is True:
        return "(missing)"
    text = str(plain(value))
    if len(text) > longest:
        text = f"{text[: longest * 2 // 3]}…{text[-(longest // 3) :]}"
    return inert(text) if text.strip() else repr(text)
