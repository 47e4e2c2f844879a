"""`Result.alternatives`: each row's plans, in words and as a table."""

import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from standoff._core.errors import plain
from standoff._core.figures import at_most, counted
from standoff._core.inert import inert
from standoff._core.labels import as_words
from standoff._domains.table import Table, like_given
from standoff._result.changes import Changes

if TYPE_CHECKING:
    from standoff._result.result import Result

MOST_ALTERNATIVES = 50  # each takes as much memory as X
ENDINGS = {
    "enough": "as many plans as were asked for",
    "complete": "fewer plans, and no other exists",
    "none": "no plan, and it is proven that none exists",
    "limit": "fewer plans, but the search ended before it could rule out others",
}
_ROWS_SHOWN = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredPlans:
    """Entry `k` of each list holds every row's plan number `k`, as a result holds its witness."""

    count: int  # that were asked for
    complete: np.ndarray  # by row: proven to have no plan but these
    cost: list[np.ndarray] = field(default_factory=list)  # infinite where a row has fewer
    exact: list[np.ndarray] = field(default_factory=list)
    witness: list[Any] = field(default_factory=list)
    label: list[np.ndarray] = field(default_factory=list)
    score: list[np.ndarray] = field(default_factory=list)

    def as_results(self, result: "Result") -> list["Result"]:
        """Return the result once for each plan number, with those plans for its witnesses."""
        parts = zip(self.cost, self.witness, self.label, self.score, strict=True)
        return [
            replace(
                result,
                upper=cost,
                witness=witness,
                witness_label=label,
                witness_score=None if result.score is None else score,
                _plans=None,
            )
            for cost, witness, label, score in parts
        ]

    def counts(self) -> np.ndarray:
        return sum(map(np.isfinite, self.cost), np.zeros(len(self.complete), int))

    def claims(self) -> np.ndarray:
        """Mark the rows of which more is said than that their plans flip them."""
        return np.any([self.complete, *self.exact], axis=0)

    def are_settled(self) -> np.ndarray:
        """Mark the rows whose list no longer search could improve."""
        return self.complete | (sum(self.exact, np.zeros(len(self.complete), int)) == self.count)

    def without_claims(self) -> "StoredPlans":
        nothing = np.zeros(len(self.complete), bool)
        return replace(self, complete=nothing, exact=[nothing] * len(self.exact))


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """One way to flip a row, which the model's own `predict` has confirmed."""

    changes: str  # in words, as in "hours 40 -> 47; job Sales -> Tech"
    cost: float
    columns: tuple[Hashable, ...] = field(repr=False)  # those that differ from the row's
    witness: Any = field(repr=False)  # the changed row alone, in the same kind of container as X
    label: Any
    score: float | None = field(repr=False)
    exact: bool  # proven to have no needless column, and no cheaper plan that could take its place


class Alternatives(Sequence[list[Plan]]):
    """For each row, its cheapest plans whose sets of changed columns do not contain one another."""

    def __init__(self, result: "Result", stored: StoredPlans) -> None:
        self._result, self._stored, self._counts = result, stored, stored.counts()
        self._numbered = stored.as_results(result)

    @cached_property
    def status(self) -> np.ndarray:
        """Why each row's list ends: "enough", "complete", "none" or "limit"."""
        counts, complete = self._counts, self._stored.complete
        reasons = [counts == self._stored.count, complete & (counts > 0), complete]
        return np.select(reasons, ["enough", "complete", "none"], "limit").astype(object)

    def __len__(self) -> int:
        return len(self._counts)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[k] for k in range(len(self))[row]]
        row = range(len(self))[operator.index(row)]
        return [self._plan(row, number) for number in range(self._counts[row])]

    def to_frame(self) -> pd.DataFrame:
        """Return a line for each plan, numbered from 1. A row with none has one line, numbered 0.

        The rows are named by the result's `index`.
        """
        lines = self._lines()
        return lines.set_axis(self._result.index[lines.index])

    def _lines(self) -> pd.DataFrame:
        result, status = self._result, self.status
        none = {"plan": 0, "cost": np.inf, "exact": status == "none", "witness_label": None}
        parts = [pd.DataFrame(none | {"witness_score": np.nan, "changes": ""})[self._counts == 0]]
        for k, plans in enumerate(self._numbered):
            columns = {"plan": k + 1, "cost": plans.upper, "exact": self._stored.exact[k]}
            columns["witness_label"] = as_words(plans.witness_label).astype(object)
            columns |= {"witness_score": self._stored.score[k], "changes": self._words[k]}
            parts.append(pd.DataFrame(columns)[self._counts > k])
        lines = pd.concat([part for part in parts if len(part)]).sort_index(kind="stable")
        lines["status"] = status[lines.index]
        if result.score is None:
            del lines["witness_score"]
        else:
            lines.insert(4, "score", result.score[lines.index])
        return lines

    def __repr__(self) -> str:
        lines, rows = [], self._rows_to_flip()
        for row in rows[:_ROWS_SHOWN].tolist():
            ending = self.status[row]
            lines.append(self._result._row(row) + f": {ENDINGS[ending]}" * (ending != "enough"))
            for number, plan in enumerate(self[row], 1):
                lines.append(f"  {number}. {plan.changes} (cost {at_most(plan.cost)})")
        if len(rows) > _ROWS_SHOWN:
            lines.append(f"and {counted(len(rows) - _ROWS_SHOWN, 'more row')}")
        return "\n".join(map(inert, lines)) or "no row needs a plan"

    def _summary(self) -> Iterator[str]:
        status = self.status[self._rows_to_flip()]
        for ending, words in ENDINGS.items():
            if rows := int(np.sum(status == ending)):
                words = counted(self._stored.count, "plan") if ending == "enough" else words
                yield f"{counted(rows, 'row')} {'has' if rows == 1 else 'have'} {words}"
        threat = self._result.threat
        is_dense = threat.norm in ("l2", "linf") and threat.max_changes is None
        if is_dense and np.isin(status, ["complete", "limit"]).any():
            yield "this norm favours changes to many columns; 'l1' or max_changes may give more"

    def _rows_to_flip(self) -> np.ndarray:
        return np.flatnonzero((self._result.status != "fault") & ~self._result._at_target())

    @cached_property
    def _changes(self) -> list[Changes]:
        return [Changes(r.X, r.witness, r.upper, r.threat) for r in self._numbered]

    @cached_property
    def _words(self) -> list[list[str]]:
        return [changes.in_words(changes.width) for changes in self._changes]

    def _plan(self, row: int, number: int) -> Plan:
        plans, changes = self._numbered[number], self._changes[number]
        table: Table = changes.after
        label = plans.witness_label[row]
        return Plan(
            changes=self._words[number][row],
            cost=float(plans.upper[row]),
            columns=tuple(table.all_columns[k] for k in sorted(changes.costliest(row).tolist())),
            witness=self._row_of(plans.witness, table, row),
            label=label if np.ndim(label) else plain(label),
            score=None if plans.witness_score is None else float(plans.witness_score[row]),
            exact=bool(self._stored.exact[number][row]),
        )

    @staticmethod
    def _row_of(witness: Any, table: Table, row: int) -> Any:
        own = table.own_rows(np.array([row]))
        return like_given(own, witness) if isinstance(own, np.ndarray) else own
