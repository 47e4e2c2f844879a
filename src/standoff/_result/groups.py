"""A result's figures for each class, and for each group of rows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from standoff._core.binomial import interval
from standoff._core.figures import interval_in_words
from standoff._core.labels import as_words
from standoff._result.naming import as_groups

if TYPE_CHECKING:
    from standoff._result.result import Result

CLASS, BLANK = "class", "(blank)"


class Split(NamedTuple):
    """One way to part the rows. `codes` gives each row's place in `values`; None is a blank."""

    by: str
    values: list[Any]
    codes: np.ndarray
    is_class: bool = False

    @classmethod
    def of(cls, by: str, groups: pd.Categorical, is_class: bool = False) -> "Split":
        values = [*groups.categories.tolist(), None]
        return cls(by, values, groups.codes.astype(np.intp) % len(values), is_class)

    def part(self, rows: np.ndarray) -> "Split":
        return self._replace(codes=self.codes[rows])


def splits_of(result: "Result") -> list[Split]:
    """Return the classes, unless the model is a regressor with a tolerance, and then the groups.

    A row's class is its true label or, with none, the model's own.
    """
    groups = [Split.of(name, values) for name, values in result.groups.items()]
    labels, band = result.label if result.y is None else result.y, result._band()
    if band is None:
        return [Split.of(CLASS, as_groups(as_words(labels)), True), *groups]
    if (cut := band.threshold) is None:
        return groups
    classes = Split.of(CLASS, as_groups(labels if result.y is None else (labels >= cut) * 1), True)
    sides = {0: f"under {cut:.12g}", 1: f"{cut:.12g} or more"}
    return [classes._replace(values=[*map(sides.get, classes.values)]), *groups]


def tally(split: Split, counted: np.ndarray, **marks: np.ndarray) -> pd.DataFrame:
    """Count, in each group, the rows that are `counted` and those of them with each mark.

    Each row's marks make one small number, so that a single pass counts them all.
    """
    kinds = counted.astype(np.uint8)
    for bit, marked in enumerate(marks.values(), 1):
        kinds |= (marked & counted).view(np.uint8) << bit
    bits = np.arange(2 ** (len(marks) + 1))[:, None] >> np.arange(len(marks) + 1) & 1
    counts = np.bincount(split.codes * len(bits) + kinds, minlength=len(split.values) * len(bits))
    table = pd.DataFrame(counts.reshape(-1, len(bits)) @ bits, columns=["rows", *marks])
    table.insert(0, "group", pd.Series(split.values, dtype=object))
    return table[table["rows"] > 0]


def with_shares(table: pd.DataFrame) -> pd.DataFrame:
    """Add the share of rows that are safe, and the ends of its 95% interval."""
    safe, rows = table["safe"].to_numpy(), table["rows"].to_numpy()
    low, high = interval(safe, rows)
    return table.assign(share_safe=safe / rows, low=low, high=high)


def counted_rows(result: "Result", split: Split) -> np.ndarray:
    """Mark the rows that a group's figures are about.

    A row that has the target label cannot flip to it, and would make its group look safe. Of the
    target class only the misclassified rows would be left, so it has no figures.
    """
    counted, target = ~result._exempt(), result.threat.target
    if split.is_class and target is not None and result.y is not None:
        band = result._band()
        truth = result.y if band is None else (result.y >= band.threshold) * 1
        counted &= truth != target
    return counted


def tables_of(result: "Result", budget: float | None) -> Iterator[tuple[Split, pd.DataFrame]]:
    """Yield each split with a line for each of its groups."""
    marks = {"exact": result.exact, "faults": result.status == "fault"}
    if result.y is not None:
        marks["misclassified"] = result._misclassified()
    if budget is not None:
        marks["safe"], marks["broken"] = result._safe_and_broken(budget)
    for split in splits_of(result):
        table = tally(split, counted := counted_rows(result, split), **marks)
        if budget is not None:
            table = with_shares(table.assign(open=table.rows - table.safe - table.broken))
        if result._origin.budget is None:  # or they would show only where work stopped
            rows = counted & ~marks["faults"]
            ends = pd.DataFrame({"lower": result.lower[rows], "upper": result.upper[rows]})
            groups = pd.Categorical.from_codes(split.codes[rows], range(len(split.values)))
            table = table.join(ends.groupby(groups, observed=False).median().add_prefix("median_"))
        yield split, table


def stacked(tables: list[tuple[Split, pd.DataFrame]]) -> pd.DataFrame:
    """Join the tables of several splits, with each split's name in a first column, `by`."""
    parts = [table.assign(by=split.by)[["by", *table]] for split, table in tables]
    return pd.concat(parts or [pd.DataFrame(columns=["by", "group", "rows"])], ignore_index=True)


def as_frame(tables: list[tuple[Split, pd.DataFrame]]) -> pd.DataFrame:
    return stacked(tables).set_index(["by", "group"])


def group_in_words(value: Any) -> str:
    return BLANK if value is None else str(value)


def interval_of(line: Any) -> str:
    """Spell the interval of one line of a table."""
    return interval_in_words(line.low, line.high)
