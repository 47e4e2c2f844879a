"""The release gate: what it asks of a result, and its verdict."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from standoff._core.binomial import interval
from standoff._core.figures import counted, interval_in_words, percent, share_down
from standoff._result import groups

if TYPE_CHECKING:
    from standoff._result.result import Result

_FAILURES_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """An earlier run and this one, on the rows that both have."""

    name: str
    max_drop: float
    old_safe: int
    old_rows: int
    new_safe: int
    new_rows: int

    @property
    def drop(self) -> Fraction:
        old, new = (self.old_safe, self.old_rows), (self.new_safe, self.new_rows)
        return Fraction(old[0], max(old[1], 1)) - Fraction(new[0], max(new[1], 1))

    @property
    def passed(self) -> bool:
        return self.new_rows > 0 and self.drop <= Fraction(repr(self.max_drop))

    def in_words(self) -> str:
        old, new = (self.old_safe, self.old_rows), (self.new_safe, self.new_rows)
        shares = (f"{share_down(n, max(of, 1))} ({n:,} of {of:,})" for n, of in (old, new))
        return (
            "Against the baseline {}, the safe share went from {} to {}. ".format(
                self.name, *shares
            )
            + f"It may drop by at most {100 * self.max_drop:.10g} points."
        )


@dataclass(frozen=True, kw_only=True)
class Gate:
    """A result keeps this once `check` has passed it. The verdict is worked out from its rows."""

    budget: float
    min_safe: float | None = None
    min_safe_each: float | None = None
    strict: bool = False  # only a bound with a certificate counts
    statistical: bool = False  # a smoothed model's bounds count
    unread: int = 0  # skipped lines and files that may be rows
    baseline: Baseline | None = None

    def safe_rows(self, result: "Result") -> np.ndarray:
        """An open, faulty, unfinished or misclassified row is not safe."""
        safe = result._safe_and_broken(self.budget)[0] & (result.status != "fault")
        if result.smoothing is not None:
            return safe & self.statistical
        return safe & ~result._exempt() & (not self.strict or result.evidence == "certificate")


class Condition(NamedTuple):
    passed: bool
    words: str


class Verdict:
    def __init__(self, gate: Gate, result: "Result") -> None:
        self.gate, self.result, self._safe = gate, result, gate.safe_rows(result)
        self.safe, self.at_target = int(self._safe.sum()), int(result._exempt().sum())
        self.rows = len(result) - self.at_target + gate.unread
        lenient = Gate(budget=gate.budget, statistical=True).safe_rows(result)
        self.statistical = int(np.sum(lenient & (result.evidence == "statistical")))
        self.uncertified = int(np.sum(lenient & (result.evidence == "solver")))

    @property
    def passed(self) -> bool:
        return self.rows > 0 and all(condition.passed for condition in self.conditions)

    @cached_property
    def failing_groups(self) -> pd.DataFrame:
        """The classes and groups under `min_safe_each`, the weakest first."""
        tables = []
        for split in groups.splits_of(self.result):
            table = groups.tally(split, groups.counted_rows(self.result, split), safe=self._safe)
            table["rows"] += self.gate.unread  # such a row may belong to any of them
            tables.append((split, groups.with_shares(table)))
        frame = groups.stacked(tables)
        frame = frame[frame["share_safe"] < self.gate.min_safe_each]
        return frame.sort_values(["share_safe", "high"], kind="stable")

    @cached_property
    def conditions(self) -> list[Condition]:
        gate, listed = self.gate, []
        if not self.rows:
            return [Condition(False, "no row is left.")]
        safe = "statistically safe, for the smoothed model" if gate.statistical else "proven safe"
        words = (
            f"{self.safe:,} of {self.rows:,} rows are {safe} ({share_down(self.safe, self.rows)}"
        )
        words += f", 95% interval {interval_in_words(*interval(self.safe, self.rows))})."
        if gate.min_safe is not None:
            words += f" At least {percent(gate.min_safe)} must be."
        listed.append(Condition(self.safe / self.rows >= (gate.min_safe or 0), words))
        if gate.min_safe_each is not None:
            listed += self._for_each(percent(gate.min_safe_each))
        if gate.baseline is not None:
            listed.append(Condition(gate.baseline.passed, gate.baseline.in_words()))
        return listed

    def _for_each(self, least: str) -> list[Condition]:
        if (failing := self.failing_groups).empty:
            return [Condition(True, f"Each class and group has at least {least} safe.")]
        lines = [
            f"{line.by} {groups.group_in_words(line.group)}: {line.safe:,} of {line.rows:,} are "
            f"safe ({share_down(line.safe, line.rows)}, 95% interval {groups.interval_of(line)}). "
            f"At least {least} must be."
            for line in failing.head(_FAILURES_NAMED).itertuples()
        ]
        if (more := len(failing) - len(lines)) > 0:
            lines.append(f"So it is for {counted(more, 'more group')}.")
        return [Condition(False, line) for line in lines]

    @property
    def remarks(self) -> list[str]:
        gate = self.gate
        counts = {
            "Left out, since they have the target label already": self.at_target,
            "Counted as not safe, since they were skipped and may be data": gate.unread,
            "Counted as not safe, for want of a certificate"
            if gate.strict
            else "Counted as safe with no certificate to check (see --strict)": self.uncertified,
            "Counted as not safe, with only a statistical bound (see --statistical)": (
                0 if gate.statistical else self.statistical
            ),
        }
        lines = [f"{what}: {counted(count, 'row')}." for what, count in counts.items() if count]
        unlabelled = "With no true labels, a wrong prediction can count as safe."
        return lines + [unlabelled] * (self.result.y is None)

    def lines(self) -> list[str]:
        """The first gives the verdict, and the first reason for it."""
        first, *others = sorted(self.conditions, key=lambda condition: condition.passed)
        marks = ("Failed: ", "Passed: ") if not self.passed else ("", "")
        return [
            f"Gate {'passed' if self.passed else 'failed'}: {first.words}",
            *(marks[other.passed] + other.words for other in others),
            *self.remarks,
        ]

    def as_data(self) -> dict[str, Any]:
        gate = self.gate
        data = {name: getattr(self, name) for name in ("safe", "rows", "at_target", "uncertified")}
        data |= {name: getattr(gate, name) for name in ("budget", "min_safe", "strict", "unread")}
        data |= {"labelled": self.result.y is not None}
        data["interval"] = [*map(float, interval(self.safe, self.rows))]
        if self.result.smoothing is not None:
            data |= {"statistical": self.statistical, "counts_statistical": gate.statistical}
        if gate.min_safe_each is not None:
            data["min_safe_each"] = gate.min_safe_each
            data["failing_groups"] = self.failing_groups.to_dict("records")
        if (baseline := gate.baseline) is not None:
            data["baseline"] = vars(baseline) | {"drop": float(baseline.drop)}
            data["baseline"]["passed"] = baseline.passed
        return {"passed": self.passed, **data}
