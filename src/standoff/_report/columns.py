"""Tabular rows: each column's share of the witnesses' perturbations, and a data profile."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from standoff._domains.resolve import renamed
from standoff._domains.table import Table, sampled
from standoff._report.pictures import heat_map, layout
from standoff._report.run import Run, name
from standoff._result.changes import column_name

_CELLS_SAMPLED = 1 << 23
_MOST_LISTED = 12
_MOST_PROFILED, _PIXELS_LISTED = 40, 6
_COLUMNS_CORRELATED, _ROWS_CORRELATED, _PAIRS_LISTED = 100, 20_000, 6


def statistics(values: np.ndarray) -> dict[str, float]:
    """Describe the finite values. The standard deviation is that which `scale="std"` uses."""
    present = values[np.isfinite(values)]
    figures = np.full(4, np.nan)
    if len(present):
        # In these units no square overflows.
        unit = np.ldexp(1.0, np.frexp(np.abs(present).max())[1] - 1)
        present = present / unit
        first, median, third = np.percentile(present, [25, 50, 75])
        deviation = present.std() if np.ptp(present) else 0.0
        with np.errstate(over="ignore"):
            figures = unit * np.array([present.mean(), deviation, median, third - first])
    named = dict(zip(("mean", "deviation", "median", "iqr"), figures.tolist(), strict=True))
    return named | {"missing": len(values) - len(present)}


class Columns:
    def __init__(self, run: Run) -> None:
        self.run, result = run, run.result
        self.table = Table(result.X)
        self.count = len(self.table.all_columns)
        self.image = layout(self.table, result.threat.norm == "patch" and not run.is_poisoning)
        # The same threat, with every column given by its position.
        self.threat = renamed(result.threat, self.table.all_columns, range(self.count))
        self._statisticss: dict[int, dict[str, float]] = {}

    @property
    def scales(self) -> list[tuple[int, float]]:
        """The change that costs 1 in each column of numbers that can move."""
        moving = np.setdiff1d(self.table.numeric, self.threat.frozen).tolist()
        return [(column, self.threat.scale[column]) for column in moving]

    @property
    def bounds(self) -> Any:
        """One pair where all columns have the same, and else a pair for each bounded column."""
        bounds = self.threat.bounds
        is_full = isinstance(bounds, dict) and len(bounds) == self.count
        return bounds[0] if is_full and len(set(bounds.values())) == 1 else bounds

    def name(self, column: int) -> str:
        if self.image is not None and not self.table.is_frame:
            channel, down, across = np.argwhere(self.image.places == column)[0]
            return f"y {down}, x {across}" + f", ch. {channel}" * (len(self.image.places) > 1)
        return name(column_name(self.table, column))

    def statistics(self, column: int) -> dict[str, float] | None:
        """Describe a column, if it holds numbers."""
        if column not in self._statisticss and column in self.table.numeric:
            self._statisticss[column] = statistics(self.table.numbers(column))
        return self._statisticss.get(column)

    def importance(self) -> dict[str, Any]:
        used, shares, changed = self._usage
        most = _PIXELS_LISTED if self.image else _MOST_LISTED
        listed = [k for k in self._by_share[:most] if shares[k] > 0]
        return {
            "sample": used,
            "lines": [(self.name(k), shares[k], changed[k]) for k in listed],
            "touched": int(np.count_nonzero(changed)),
            "map": heat_map(shares, self.image) if self.image and listed else None,
        }

    def profile(self, size: float | None) -> dict[str, Any]:
        """Describe the leading columns, and how far a change of this size could move each."""
        most = _PIXELS_LISTED if self.image else _MOST_PROFILED
        chosen = self._by_share[:most] if self.count > most else range(self.count)
        numbers, categories = [], []
        for column in chosen:
            if (figures := self.statistics(column)) is None:
                categories.append(self._categories(column))
            else:
                move = self._move(column, size, figures["deviation"])
                numbers.append(figures | {"name": self.name(column), "move": move})
        return {
            "numbers": numbers,
            "categories": categories,
            "shown": len(chosen),
            "pooled": self._all_pixels() if self.image else None,
            **self._correlations(),
        }

    @cached_property
    def _usage(self) -> tuple[int, np.ndarray, np.ndarray]:
        if self.run.is_poisoning:
            return 0, np.zeros(self.count), np.zeros(self.count)
        rows = sampled(self.run.flipped, _CELLS_SAMPLED // self.count)
        shares, changed = self.run.changes.usage(rows)
        return len(rows), shares, changed

    @cached_property
    def _by_share(self) -> list[int]:
        return np.argsort(-self._usage[1], kind="stable").tolist()

    def _move(self, column: int, size: float | None, deviation: float) -> float | str:
        if column in self.threat.frozen:
            return "frozen"
        if size is None or not deviation > 0 or any(column in g for g in self.threat.one_hot):
            return np.nan
        scale = self.threat.scale
        return size * (scale[column] if isinstance(scale, dict) else scale or 1) / deviation

    def _categories(self, column: int) -> dict[str, Any]:
        cells = self.table.column(column)
        counts = cells.dropna().astype(str).value_counts()
        return {
            "name": self.name(column),
            "kinds": len(counts),
            "commonest": name(counts.index[0] if len(counts) else None),
            "rows": int(counts.iloc[0]) if len(counts) else 0,
            "missing": int(cells.isna().sum()),
        }

    def _all_pixels(self) -> dict[str, Any]:
        rows = sampled(np.arange(self.run.rows), _CELLS_SAMPLED // self.count)
        return statistics(self.table.values(rows).ravel()) | {"sample": len(rows)}

    def _correlations(self) -> dict[str, Any]:
        ranked = np.array(self._by_share)
        chosen = np.sort(ranked[np.isin(ranked, self.table.numeric)][:_COLUMNS_CORRELATED])
        rows = sampled(np.arange(self.run.rows), _ROWS_CORRELATED)
        values = np.empty((len(rows), len(chosen)))
        for place, column in enumerate(chosen.tolist()):
            values[:, place] = self.table.numbers(column, rows)
        # Two points always lie on a line.
        matrix = pd.DataFrame(values).corr(min_periods=3).to_numpy()
        first, second = np.nonzero(np.triu(np.isfinite(matrix), 1))
        strongest = np.argsort(-np.abs(matrix[first, second]), kind="stable")[:_PAIRS_LISTED]
        return {
            "correlations": [
                (self.name(chosen[i]), self.name(chosen[j]), matrix[i, j])
                for i, j in zip(first[strongest], second[strongest], strict=True)
            ],
            "correlated_columns": len(chosen),
            "correlated_rows": len(rows),
        }
