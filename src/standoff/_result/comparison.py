"""`compare`: two runs under one threat, row by row."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.binomial import interval
from standoff._core.errors import StandoffError, listing
from standoff._core.figures import (
    at_least,
    at_most,
    counted,
    in_full,
    interval_in_words,
    share_down,
)
from standoff._core.inert import inert
from standoff._core.labels import as_words
from standoff._core.options import checked_size
from standoff._result import groups
from standoff._result.gate import Baseline, Gate
from standoff._result.matching import Rows, differences, matched
from standoff._result.result import Result
from standoff._result.same_rows import has_names
from standoff._result.summary import GROUPS_SHOWN, Grid

_ROWS_SHOWN = 10


def compare(old: Result, new: Result, *, budget: float | None = None) -> "Comparison":
    """Match the rows of two runs by their IDs, and find those that became weaker or stronger.

    Runs under different threats are refused.

    budget: the size of change at which verdicts are compared. By default the runs' own. With none,
        a row is weaker if its new witness is nearer than its old bound.
    """
    for name, given in (("old", old), ("new", new)):
        if not isinstance(given, Result):
            raise StandoffError(
                f"{name} must be a Result, not a {type(given).__name__}. To read one from a file, "
                "use standoff.load."
            )
    if differ := differences(old, new):
        advice = ' A scale such as "std" shifts with the rows: write it as numbers.'
        raise StandoffError(
            f"The runs are under different threats: they differ in {', '.join(differ)}. The old "
            f"one measures {old._heading()}, and the new one {new._heading()}. Measure both under "
            f"the same threat.{advice * ('scale' in differ)}"
        )
    if (old.y is None) != (new.y is None):
        raise StandoffError(
            f"Only the {'new' if old.y is None else 'old'} run has true labels, so only there is a "
            "wrong prediction broken. Measure both with labels."
        )
    if (old.smoothing is None) != (new.smoothing is None):
        raise StandoffError(
            "One run has proofs, and the other statistical bounds of a smoothed model, so their "
            "rows are not safe in one sense. To see them side by side, use report."
        )
    if budget is None:
        budgets = {run._origin.budget for run in (old, new)} - {None}
        if len(budgets) > 1:
            raise StandoffError(
                f"The old run was made for a budget of {old._origin.budget:g}, and the new one for "
                f"{new._origin.budget:g}. Give the budget at which to compare them."
            )
        budget = next(iter(budgets), None)
    budget = None if budget is None else checked_size("budget", budget)
    if budget is None and new.smoothing is not None:
        raise StandoffError("A smoothed model has no witnesses to compare by. Give a budget.")
    require_comparable(old, budget, "old")
    require_comparable(new, budget, "new")
    return Comparison(old, new, budget)


def require_comparable(result: Result, budget: float | None, which: str) -> None:
    """Refuse a run whose rows would count as not safe only because work on them stopped."""
    if waiting := len(result._origin.waiting):
        raise StandoffError(
            f"The {which} run is not finished: {counted(waiting, 'row')} did not get their turn. "
            "Run it again to go on."
        )
    if budget is not None and (own := result._origin.budget) not in (None, budget):
        safe, broken = result._safe_and_broken(budget)
        if (~safe & ~broken & ~result.exact).any():
            raise StandoffError(
                f"The {which} run stopped work once it knew the verdicts at the budget "
                f"{in_full(own or 0)}, so it cannot tell those at {in_full(budget)}. Measure it "
                "again at that budget, or with none."
            )


class Comparison:
    """The rows that two runs share.

    At a budget, a row is weaker if its verdict fell: from safe to open or broken, or from open to
    broken. With none, it is weaker if that is proven: its new witness is nearer than its old bound.
    A misclassified row is broken at every size. With no true labels, a row that now has the target
    label and did not before is weaker.
    """

    def __init__(self, old: Result, new: Result, budget: float | None) -> None:
        self.old, self.new, self.budget = old, new, budget
        self._match = match = matched(Rows.of(old), Rows.of(new))
        self._runs = (old, match.old), (new, match.new)
        if budget is None:
            (old_lower, old_upper), (new_lower, new_upper) = self._brackets
            self._falls, self._rises = new_upper < old_lower, old_upper < new_lower
        else:
            was, now = (safe * 1 - broken for safe, broken in self._verdicts(budget))
            self._falls, self._rises = now < was, now > was
        # With no true label to say that it deserves it, such a row has flipped with no change.
        self._granted = new._exempt()[match.new] & ~old._exempt()[match.old] & (new.y is None)
        self._falls, self._rises = self._falls | self._granted, self._rises & ~self._granted

    @property
    def weaker(self) -> pd.Index:
        """The IDs of the rows that became weaker, in the order of the new run."""
        return self._index[self._falls]

    @property
    def stronger(self) -> pd.Index:
        return self._index[self._rises]

    @property
    def only_old(self) -> pd.Index:
        """The IDs of the rows that the new run lacks. They count nowhere."""
        return self.old.index.delete(self._match.old)

    @property
    def only_new(self) -> pd.Index:
        return self.new.index.delete(self._match.new)

    @property
    def altered(self) -> pd.Index:
        """The IDs of the rows whose values or true label differ between the runs."""
        return self._index[self._match.differ]

    @property
    def drop(self) -> float | None:
        """The old share of safe rows less the new one, counted as the gate does."""
        return None if self.budget is None else float(self._shares(self._gate).drop)

    def to_frame(self) -> pd.DataFrame:
        """Return a line for each shared row, with its `change`: "weaker", "stronger" or "same"."""
        columns = {"change": np.select([self._falls, self._rises], ["weaker", "stronger"], "same")}
        for side, (run, at) in zip(("old", "new"), self._runs, strict=True):
            columns[f"{side}_label"] = as_words(run.label)[at]
            columns |= {f"{side}_lower": run.lower[at], f"{side}_upper": run.upper[at]}
            if self.budget is not None:
                columns[f"{side}_verdict"] = run.verdict(self.budget)[at]
        return pd.DataFrame(columns | {"altered": self._match.differ}, self._index)

    def by_group(self) -> pd.DataFrame:
        """Return the counts for each class and group of the new run."""
        return groups.as_frame(self._tables)

    def to_json(self) -> str:
        from standoff._result.as_json import comparison_json

        return comparison_json(self)

    def to_markdown(self) -> str:
        from standoff._result.as_markdown import comparison_markdown

        return comparison_markdown(self)

    def __len__(self) -> int:
        return len(self._match.new)

    def __repr__(self) -> str:
        lines = [*self._facts(), *(line for grid in self._grids() for line in grid.as_text())]
        return "\n  ".join(map(inert, [self._answer(), *lines]))

    @cached_property
    def _index(self) -> pd.Index:
        return self.new.index[self._match.new]

    @property
    def _gate(self) -> Gate:
        return Gate(budget=self.budget or 0.0, statistical=True)

    def _shares(self, gate: Gate, name: str = "", max_drop: float = 0.0) -> Baseline:
        """Count the rows that lacked the target label in the old run.

        A row cannot leave the total by gaining that label. One that lost it can only count against.
        """
        was_safe, is_safe = (gate.safe_rows(run)[at] for run, at in self._runs)
        counted_then, counted_now = (~run._exempt()[at] for run, at in self._runs)
        return Baseline(
            name=name,
            max_drop=max_drop,
            old_safe=int(was_safe.sum()),
            old_rows=int(counted_then.sum()),
            new_safe=int(np.sum(is_safe & counted_then)),
            new_rows=int(np.sum(counted_then | (counted_now & ~is_safe))) + gate.unread,
        )

    def _verdicts(self, budget: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for run, at in self._runs:
            safe, broken = run._safe_and_broken(budget)
            yield safe[at], broken[at]

    @cached_property
    def _brackets(self) -> list[np.ndarray]:
        return [
            np.where(run._misclassified(), 0.0, [run.lower, run.upper])[:, at]
            for run, at in self._runs
        ]

    @cached_property
    def _tables(self) -> list[tuple[groups.Split, pd.DataFrame]]:
        at, marks, tables = self._match.new, {"weaker": self._falls, "stronger": self._rises}, []
        if self.budget is not None:
            marks["old_safe"], marks["new_safe"] = (s for s, _ in self._verdicts(self.budget))
        for split in groups.splits_of(self.new):
            counted_rows = groups.counted_rows(self.new, split)[at]
            tables.append((split, groups.tally(split.part(at), counted_rows, **marks)))
        return tables

    def _answer(self) -> str:
        moves = f"{counted(len(self.weaker), 'row')} became weaker, {len(self.stronger):,} stronger"
        if self.budget is None:
            return f"Of {len(self):,}, it is proven that {moves}"
        shares = self._shares(self._gate)
        old, new = (shares.old_safe, shares.old_rows), (shares.new_safe, shares.new_rows)
        name = "Share of rows safe" if self.new.y is None else "Certified accuracy"
        name = "Share of rows statistically safe" if self.new.smoothing else name
        return f"{name} at budget {self.budget:g}: from {_share(*old)} to {_share(*new)}; {moves}"

    def _facts(self) -> Iterator[str]:
        yield f"{counted(len(self), 'row')} in both runs, under {self.new._heading()}"
        remarks = {
            "only in the old run, and left out": self.only_old,
            "only in the new run, and left out": self.only_new,
            "with other values or another true label than before": self.altered,
        }
        for words, rows in remarks.items():
            if len(rows):
                yield f"{len(rows):,} {words}, such as row {rows[0]}"
        if unshared := self._unshared_columns():
            yield unshared
        if self.old._exempt().any() and self.budget is not None:
            yield "the shares leave out the rows that had the target label already"
        old, new = (as_words(run.label)[at].astype(object) for run, at in self._runs)
        if relabelled := int(np.sum(old != new)):
            yield f"{relabelled:,} with another prediction than before"

    def _unshared_columns(self) -> str:
        tables = [Rows.of(run).table for run in (self.old, self.new)]
        if not all(map(has_names, tables)) or not (odd := {*tables[0]} ^ {*tables[1]}):
            return ""
        return f"only one run has {listing(sorted(odd))}, so their threats could not be compared"

    def _grids(self) -> Iterator[Grid]:
        for split, table in self._tables:
            footnote = ""
            if (more := len(table) - GROUPS_SHOWN) > 0:
                table = table.loc[(table.weaker / table.rows).nlargest(GROUPS_SHOWN).index]
                footnote = f"and {more:,} more, none with a greater share of weaker rows"
            heads = [split.by, "rows", "weaker", "stronger"]
            heads += [] if self.budget is None else ["safe before", "safe now"]
            if len(table):
                yield Grid(heads, [*map(self._cells, table.itertuples())], footnote)
        if self._falls.any():
            yield self._weakest()

    def _cells(self, line: Any) -> list[str]:
        counts = [f"{count:,}" for count in (line.rows, line.weaker, line.stronger)]
        safe = () if self.budget is None else (line.old_safe, line.new_safe)
        shares = (_share(count, line.rows, "") for count in safe)
        return [groups.group_in_words(line.group), *counts, *shares]

    def _weakest(self) -> Grid:
        (old_lower, _), (_, new_upper) = self._brackets
        rows = np.flatnonzero(self._falls)
        shown = rows[np.argsort(new_upper[rows], kind="stable")[:_ROWS_SHOWN]]
        frame, wrong = self.to_frame().iloc[shown], self.new._misclassified()[self._match.new]
        lines = []
        for k, line in zip(shown.tolist(), frame.itertuples(), strict=True):
            now = f"flips at {at_most(new_upper[k])}" if new_upper[k] < np.inf else "no witness"
            now = "has the target label" if self._granted[k] else "wrong" if wrong[k] else now
            sides = [f"safe below {at_least(old_lower[k])}", now]
            if self.budget is not None:
                sides = [
                    line.old_verdict,
                    now if self._granted[k] else f"{line.new_verdict} ({now})",
                ]
            lines.append([str(line.Index), *sides])
        more = len(rows) - len(shown)
        return Grid(["weaker row", "before", "now"], lines, f"and {more:,} more" * bool(more))


def _share(count: int, rows: int, name: str = "95% interval ") -> str:
    if not rows:
        return "no row"
    return f"{share_down(count, rows)} ({name}{interval_in_words(*interval(count, rows))})"
