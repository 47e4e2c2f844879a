"""A result in a few lines: the answer, then what it rests on, then each class and group."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from standoff._core.band import Band
from standoff._core.binomial import interval
from standoff._core.figures import (
    at_least,
    at_most,
    counted,
    in_full,
    interval_in_words,
    share_down,
    share_up,
)
from standoff._core.inert import inert
from standoff._result import groups
from standoff._result.smoothing import STATISTICAL

if TYPE_CHECKING:
    from standoff._result.result import Result

GROUPS_SHOWN, _CLASSES_SHOWN, _LONGEST_NAME = 12, 26, 40


class Grid(NamedTuple):
    """A table in words. The first cell of each line is a user's own text."""

    heads: list[str]
    lines: list[list[str]]
    footnote: str = ""

    def as_text(self) -> list[str]:
        lines = [[_shortened(inert(name)), *rest] for name, *rest in (self.heads, *self.lines)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        spelled = (
            "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
            for line in lines
        )
        return [*spelled, *filter(None, [self.footnote])]


def summary(result: "Result") -> str:
    budget = result._origin.budget
    lines = [*facts(result), *(line for grid in grids(result, budget) for line in grid.as_text())]
    return "\n  ".join(map(inert, [answer(result, budget), *lines]))


def answer(result: "Result", budget: float | None) -> str:
    """With a budget, the certified accuracy. Without one, the median size of a flip."""
    if budget is None:
        return result._flip_shares() or _median(result)
    rows, (safe, broken) = len(result), (int(m.sum()) for m in result._safe_and_broken(budget))
    name = "Share of rows proven safe" if result.y is None else "Certified accuracy"
    if result.smoothing is not None:
        name = "Share of rows safe" if result.y is None else "Robust accuracy"
        name += ", statistically and for the smoothed model,"
    counts = f"{safe:,} safe, {broken:,} broken, {rows - safe - broken:,} open"
    if exempt := np.sum(result._exempt() & (result.lower > budget)):
        counts += f"; {exempt:,} safe only since they have the target label already"
    return f"{name} at budget {budget:g}: {_share(safe, rows, counts)}"


def facts(result: "Result") -> Iterator[str]:
    budget, band = result._origin.budget, result._band()
    if budget is not None:
        yield from _at_the_budget(result, budget)
    yield f"{counted(len(result), 'row')} under {result._heading()}: {_totals(result)}"
    if result.smoothing is not None:
        yield result.smoothing.caveat
    yield from result._limits().in_words(budget)
    if band is not None:
        yield from _moves(result, band)
    if budget is None:
        yield from _sizes(result)
    elif shares := result._flip_shares():
        yield shares
    if leaders := result._changes().leading_columns(4):
        yield "witnesses lean most on " + ", ".join(f"{n} ({share:.0%})" for n, share in leaders)
    if result.alternatives is not None:
        yield from result.alternatives._summary()
    if wrong := result._misclassified().sum():
        yield f"{wrong:,} {'mispredicted' if band else 'misclassified'} before any change"
    if there := result._at_target().sum():
        yield f"{there:,} with the target label already, which cannot flip to it"
    yield from _stops(result)
    yield from result._remarks()


def grids(result: "Result", budget: float | None, most: int = GROUPS_SHOWN) -> Iterator[Grid]:
    """Yield a table for the classes, and one for each way to group. Of many, the weakest show."""
    order = "median_lower" if budget is None else "share_safe"
    for split, table in groups.tables_of(result, budget):
        footnote, shown = "", min(most, _CLASSES_SHOWN) if split.is_class else most
        if (more := len(table) - shown) > 0:
            table = table.sort_values([order, "rows"], ascending=[True, False], na_position="first")
            footnote = f"and {more:,} more, none of them weaker"
        lines = [_cells(line, budget, result) for line in table[:shown].itertuples()]
        if lines:
            yield Grid([split.by, *list(lines[0])[1:]], [[*c.values()] for c in lines], footnote)


def _cells(line: Any, budget: float | None, result: "Result") -> dict[str, str]:
    cells = {"group": groups.group_in_words(line.group), "rows": f"{line.rows:,}"}
    if result.y is not None:
        cells["wrong"] = f"{line.misclassified:,}"
    if budget is not None:
        cells |= {"broken": f"{line.broken:,}", "open": f"{line.open:,}"}
        share = share_down(line.safe, line.rows)
        return cells | {"safe": share, "95% interval": groups.interval_of(line)}
    is_measured = not pd.isna(line.median_lower)
    cells["median lower"] = at_least(line.median_lower) if is_measured else "n/a"
    if result.smoothing is None:
        cells["median upper"] = at_most(line.median_upper) if is_measured else "n/a"
    return cells


def _share(count: int, rows: int, detail: str) -> str:
    return (
        f"{share_down(count, rows)} ({detail}), 95% interval "
        f"{interval_in_words(*interval(count, rows))}"
    )


def _at_the_budget(result: "Result", budget: float) -> Iterator[str]:
    (safe, broken), rest = result._safe_and_broken(budget), ~result._exempt()
    if 0 < (rows := int(rest.sum())) < len(result):
        count = int(np.sum(safe & rest))
        yield f"without the rows at the target: {_share(count, rows, f'{count:,} of {rows:,}')}"
    if not (safe | broken).all() and result.smoothing is None:
        count, rows = int(np.sum(~broken)), len(result)
        ends = interval_in_words(*interval(count, rows))
        yield f"not broken at {in_full(budget)}: {share_up(count, rows)}, 95% interval {ends}"


def _measured(result: "Result") -> np.ndarray:
    """Rows at the target have no flip to measure, so they count only if there are no others."""
    measured = result.status != "fault"
    return others if (others := measured & ~result._at_target()).any() else measured


def _median(result: "Result") -> str:
    if not (rows := _measured(result)).any():
        return "No row could be measured"
    lower, upper = np.median(result.lower[rows]), np.median(result.upper[rows])
    if result.smoothing is not None:
        return f"Median {STATISTICAL} bound, for the smoothed model: {at_least(lower)}"
    if lower == np.inf:
        return "It is proven that no allowed change flips the median row"
    ends = [f"at least {at_least(lower)} (proven)" if lower else "nothing is proven"]
    ends.append(f"at most {at_most(upper)} (witnessed)" if upper < np.inf else "none was found")
    return f"Median size of the least flip: {', '.join(ends)}"


def _totals(result: "Result") -> str:
    if result.smoothing is not None:
        return f"{np.sum(result.lower > 0):,} with a {STATISTICAL} bound"
    return (
        f"{result.exact.sum():,} exact, {result._certified().sum():,} with a "
        f"certificate, {np.isfinite(result.upper).sum():,} with a witness"
    )


def _sizes(result: "Result") -> Iterator[str]:
    sides = [
        ("lower (proven)", result.lower, at_least),
        ("upper (witnessed)", result.upper, at_most),
    ]
    if result.smoothing is not None:
        sides = [(f"lower ({STATISTICAL})", result.lower, at_least)]
    if (rows := _measured(result)).any():
        width = max(len(name) for name, _, _ in sides)
        yield f"{'':{width}}{'least':>11}{'median':>11}{'greatest':>11}"
        for name, every_end, spelled in sides:
            ends = every_end[rows]
            figures = map(spelled, (ends.min(), np.median(ends), ends.max()))
            yield f"{name:{width}}" + "".join(f" {figure:>10}" for figure in figures)


def _moves(result: "Result", band: Band) -> Iterator[str]:
    yield f"a flip is where {band.in_words()}"
    before, after, row = result.score, result.witness_score, int(result.upper.argmin())
    if before is not None and after is not None and result.upper[row] < np.inf:
        move = f"from {before[row]:.6g} to {after[row]:.6g}"
        yield f"the least change takes {result._row(row)} {move}"


def _stops(result: "Result") -> Iterator[str]:
    if waiting := len(result._origin.waiting):
        yield f"{waiting:,} not reached, since the run is not finished"
    if rounded := np.sum(result.status == "rounding"):
        yield f"{rounded:,} solved in full, with only float32 rounding between the two ends"
    if decided := np.sum(result.status == "decided"):
        known = "safe or broken" if result.smoothing is None else result._safe()
        yield f"{decided:,} stopped early, once {known} at the budget"
    for status in ("limit", "unsupported", "fault"):
        if len(having := np.flatnonzero(result.status == status)):
            first = int(having[0])
            yield f"{len(having):,} {status}, such as {result._row(first)}: {result.note[first]}"


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:26]}…{name[-13:]}"
