"""The answer: one bracket per row."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from standoff._core.band import Band
from standoff._core.errors import plain
from standoff._core.labels import as_words
from standoff._core.options import checked_size
from standoff._core.threat import WORDS, Threat, describe
from standoff._domains.columns import ColumnRules
from standoff._domains.layout import Layout, has_parts
from standoff._domains.table import Table
from standoff._result import groups as by_groups
from standoff._result.alternatives import Alternatives, StoredPlans
from standoff._result.changes import Changes, column_name
from standoff._result.curve import Margins, draw
from standoff._result.flip_shares import FlipShares
from standoff._result.gate import Gate, Verdict
from standoff._result.limits import Limits
from standoff._result.naming import is_named, row_names
from standoff._result.origin import Origin
from standoff._result.same_rows import digest_of
from standoff._result.smoothing import STATISTICAL, Smoothing
from standoff._result.summary import summary
from standoff._result.units import UNITS, Unit
from standoff._result.word_changes import WordChanges
from standoff._search.certificates import Certificates

STATUSES = ("closed", "rounding", "decided", "limit", "unsupported", "fault")
EVIDENCE = ("certificate", "solver", STATISTICAL, "none")


def is_exact(
    lower: np.ndarray, upper: np.ndarray, rounding: Callable[[np.ndarray], Any] | None = None
) -> np.ndarray:
    """Say where the two ends of a bracket meet.

    A bound of 0 proves nothing, so it meets only a witness within the `rounding` of its row.
    """
    with np.errstate(invalid="ignore"):
        near = np.isfinite(upper) & (upper - lower <= 1e-4 * upper + 1e-6)
    if len(unproven := np.flatnonzero(near & (lower == 0) & (upper > 0))):
        near[unproven] = rounding is not None and upper[unproven] <= rounding(unproven)
    return (lower == upper) | near


def rounding_of(rows: np.ndarray, scale: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the size of a change that is lost in sums of each row's values, in this dtype."""
    largest = np.fmax.reduce(abs(rows) / scale, axis=1, initial=1e-18)
    return largest * (1e-6 if dtype == np.float32 else 1e-9)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """What `measure` found, with one entry per row in each array.

    No allowed change smaller than `lower` flips the row. `witness` is a changed row, at the
    distance `upper`, that the model's own `predict` flips. Where `upper` is infinite, `witness`
    holds the row unchanged.

    With `smoothing`, all of it is about a smoothed model, and `lower` is no proof: it holds but
    for the failure probability. No witness is then sought.
    """

    lower: np.ndarray
    upper: np.ndarray
    witness: Any  # the same kind of container as X
    label: np.ndarray  # None where the model cannot take the row; a line, if it gives several
    witness_label: np.ndarray
    evidence: np.ndarray  # one of EVIDENCE
    status: np.ndarray  # one of STATUSES
    note: np.ndarray
    X: Any
    y: np.ndarray | None
    threat: Threat
    seconds: np.ndarray
    queries: np.ndarray
    threshold: float | None = None
    tolerance: float | str | None = None
    # A regressor's prediction. Of two classes, the second's probability, or else its score; of
    # more, that of the row's `label`. NaN where a row has none, and None if no row has.
    score: np.ndarray | None = None
    witness_score: np.ndarray | None = None
    output: str | int | None = None
    arithmetic: str = "model"
    smoothing: Smoothing | None = None
    ids: pd.Index | None = None  # as they were given; see `index`
    groups: dict[str, pd.Categorical] = field(default_factory=dict)  # each row's, from `by`
    _gate: Gate | None = None
    _plans: StoredPlans | None = None
    _certificates: Certificates
    _origin: Origin = field(default_factory=Origin)

    @property
    def index(self) -> pd.Index:
        """The rows' names: `ids`, or else the index of `X`, or else their positions."""
        return row_names(self.ids, self.X, len(self))

    @property
    def exact(self) -> np.ndarray:
        """Where `upper - lower <= 1e-4 * upper + 1e-6`, or both are infinite.

        Where `lower` is 0, `upper` must also be within rounding of the row's own values.
        """

        def rounding(rows: np.ndarray) -> np.ndarray:
            table = Table(self._flat().X)
            scale = ColumnRules(self.threat, table.all_columns).scale[table.numeric]
            return rounding_of(table.values(rows), scale, table.dtype)

        return is_exact(self.lower, self.upper, rounding)

    @cached_property
    def alternatives(self) -> Alternatives | None:
        """For each row, a list of its plans. None unless `measure` was given `alternatives=`."""
        return None if self._plans is None else Alternatives(self, self._plans)

    @property
    def cut_short(self) -> np.ndarray:
        """The positions of the rows whose search ended because the model stopped answering."""
        return self._origin.cut_short

    def verdict(self, budget: float) -> np.ndarray:
        """Call each row "broken", "safe" or "open" against changes up to this size.

        "Safe" rests on the row's `evidence`, so for a smoothed model it is statistical.
        """
        return np.select(self._safe_and_broken(budget), ["safe", "broken"], "open")

    def robust_accuracy(self, budget: float) -> tuple[float, float]:
        """Return the share of rows that are safe by `verdict`, and the share not broken."""
        safe, broken = self._safe_and_broken(budget)
        return float(np.mean(safe)), float(np.mean(~broken))

    def by_group(self, budget: float | None = None) -> pd.DataFrame:
        """Return a line of figures for each class, and for each of the groups from `by`.

        At a budget, by default the run's own, they include the share that is safe, and its 95%
        interval from `low` to `high`. Rows that have the threat's target label are left out.
        """
        budget = self._origin.budget if budget is None else budget
        return by_groups.as_frame([*by_groups.tables_of(self, budget)])

    def to_frame(self) -> pd.DataFrame:
        """Return one line per row, under `index`."""
        names = ("label", "lower", "upper", "exact", "witness_label", "evidence", "status", "note")
        columns: dict[str, Any] = {name: as_words(getattr(self, name)) for name in names}
        if self.score is not None:
            columns |= {"score": self.score, "witness_score": self.witness_score}
        if self.smoothing is not None:
            columns["smoothed_with"] = self.smoothing.noise
            columns["failure_probability"] = self.smoothing.failure_probability
        columns["changes"] = self._changes().in_words()
        return pd.DataFrame(columns, self.index)

    def to_json(self) -> str:
        """Return all the figures and every row, to the schema that `standoff schema` prints."""
        from standoff._result.as_json import result_json

        return "".join(result_json(self))

    def to_markdown(self) -> str:
        """Return the summary, for a pull request."""
        from standoff._result.as_markdown import result_markdown

        return result_markdown(self)

    def plot(self, ax: Any = None) -> Any:
        """Draw proven and attacked accuracy against budget on Matplotlib axes, and return them.

        The true robust accuracy lies in the band between the two. Every row counts in both.
        After a run with a budget, the curve ends there.
        """
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        margins, budget = self._margins(), self._origin.budget
        curve = margins.curve(margins.reach(budget, stopped_at=budget))
        draw(ax, curve, self._unit(), self.y is not None, budget)
        ax.legend(loc="best")
        return ax

    def __len__(self) -> int:
        return len(self.lower)

    def __repr__(self) -> str:
        return summary(self)

    def _remarks(self) -> list[str]:
        """Return the summary's lines that only this kind of result has."""
        return []

    def _row(self, position: Any) -> str:
        """Name a row in a sentence."""
        index = self.index
        return f"row {plain(index[position]) if is_named(index) else position}"

    def _safe_and_broken(self, budget: float) -> tuple[np.ndarray, np.ndarray]:
        budget = checked_size("budget", budget)
        broken = (self.upper <= budget) | self._misclassified()
        return (self.lower > budget) & ~broken, broken

    def _verdict(self) -> Verdict | None:
        """Return the gate's verdict, if the run went through one."""
        return None if self._gate is None else Verdict(self._gate, self)

    def _digests(self) -> dict[str, str]:
        """Each is empty where it is not known."""
        source = self._origin.source
        return {
            "model": self._certificates.fingerprint,
            "data": digest_of(self._flat().X, self.y),
            "model_file": source.model_sha256,
            "data_file": source.data_sha256,
        }

    def _safe(self) -> str:
        """Say what a row is whose bound exceeds a budget."""
        return "proven safe" if self.smoothing is None else "statistically safe"

    def _band(self) -> Band | None:
        """Return what a flip is, if the model is a regressor."""
        if self.tolerance is None and (self.threshold is None or not self._origin.is_regression):
            return None
        return Band(self.tolerance, self.threshold, self.threat.target)

    def _at_target(self) -> np.ndarray:
        if self.threat.target is None:
            return np.zeros(len(self), bool)
        return np.asarray(self.label == self.threat.target)

    def _exempt(self) -> np.ndarray:
        """Mark the rows that have the target label already, and are not misclassified or faults."""
        if not (there := self._at_target()).any():
            return there
        return there & (self.status != "fault") & ~self._misclassified()

    def _flip_shares(self) -> str:
        """Say what the columns of `only=` can do alone, to the rows that lack the target label."""
        changes_rows = self._unit() == UNITS[self.threat.norm]  # and does not add training rows
        is_asked = self.threat.only is not None and changes_rows and self.smoothing is None
        if not is_asked or not (rows := ~self._at_target()).any():
            return ""
        table = Table(self._flat().X)
        names = [column_name(table, k) for k in ColumnRules(self.threat, table.all_columns).only]
        which = "" if rows.all() else " without the target label"
        return FlipShares.of(self.lower[rows], self.upper[rows]).in_words(names, which)

    def _layout(self) -> Layout | None:
        return Layout.of(self.X) if has_parts(self.X) else None

    def _flat(self) -> Self:
        """Return the result with each row's several inputs, if it has such, laid end to end."""
        if (layout := self._layout()) is None:
            return self
        return replace(
            self, X=layout.joined(self.X), witness=layout.joined(self.witness, "witness")
        )

    def _heading(self) -> str:
        if self.smoothing is not None:
            return f"{describe(self.threat)}, for the model smoothed with {self.smoothing.noise}"
        return describe(self.threat) + ", in real arithmetic" * (self.arithmetic == "real")

    def _unit(self) -> Unit:
        return UNITS[self.threat.norm]

    def _margins(self) -> Margins:
        margins = Margins.of(self.lower, self.upper, self._misclassified(), self._certified())
        return replace(margins, is_statistical=self.smoothing is not None)

    def _certified(self) -> np.ndarray:
        return (self.evidence == "certificate") & (self.lower > 0)

    def _limits(self) -> Limits:
        return Limits(self._flat().X, self.threat, self._origin)

    def _changes(self) -> Changes | WordChanges:
        kind = WordChanges if self.threat.norm == WORDS else Changes
        return kind((flat := self._flat()).X, flat.witness, self.upper, self.threat)

    def _misclassified(self) -> np.ndarray:
        if self.y is None:
            return np.zeros(len(self), bool)
        if (band := self._band()) is not None and self.score is not None:
            own = 0 if band.threshold is None else self.label
            return (band.positions(self.y, self.score) != own) & pd.notna(self.label)
        wrong = (self.label != self.y) & pd.notna(self.label)
        return wrong.reshape(len(self), -1).any(axis=1)
