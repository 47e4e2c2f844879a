"""Tables and images: rows beside their witnesses, feature importance, and a data profile."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.figures import about
from standoff._core.threat_fields import RELATIVE
from standoff._domains.columns import ColumnRules, renamed
from standoff._domains.image import Image
from standoff._domains.table import Table, sampled
from standoff._report.pictures import before_and_after, heat_map, layout
from standoff._report.run import Card, Run, name
from standoff._result.changes import cells, column_name, spelled_apart

_CELLS_SAMPLED, _CELLS_SHOWN = 1 << 23, 6
_PICTURE_BYTES = 3_000_000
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
        rules = ColumnRules(result.threat, self.table.all_columns)
        self.frozen = np.flatnonzero(rules.listed["frozen"])
        self._unscaled = np.flatnonzero(
            rules.listed["frozen"] | rules.is_category | rules.is_derived
        )
        self._statisticss: dict[int, dict[str, float]] = {}

    @property
    def scales(self) -> list[tuple[int, float]]:
        """The change that costs 1 in each column of numbers that can move."""
        moving = np.setdiff1d(self.table.numeric, self._unscaled).tolist()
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

    def cards(self, rows: list[int]) -> tuple[str, list[Card]]:
        """Show each row beside its witness, or as many as there is room for."""
        if self.image is None:
            return "cells", list(map(self._changed_cells, rows))
        return "pictures", self._pictures(rows, self.image)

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
        if column in self.frozen:
            return "frozen"
        if size is None or not deviation > 0 or any(column in g for g in self.threat.one_hot):
            return np.nan
        if (scale := self.threat.scale) == RELATIVE or column in self._unscaled:
            return np.nan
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

    def _witness_row(self, row: int) -> tuple[Table, np.ndarray] | None:
        """Find the witness of a row or, in a poisoning, the first of the rows added, if any was."""
        if not self.run.is_poisoning:
            return self.run.changes.after, np.array([row])
        added, labels = self.run.result.witness[row]
        return (Table(added), np.array([0])) if len(labels) else None

    def _changed_cells(self, row: int) -> Card:
        if (other := self._witness_row(row)) is None:
            return {"cells": [], "more": 0}
        old, new = cells(self.table, np.array([row]))[0], cells(*other)[0]
        if self.run.is_poisoning:
            pairs = enumerate(zip(old.tolist(), new.tolist(), strict=True))
            changed = [k for k, (a, b) in pairs if a is not b and str(a) != str(b)]
        else:
            changed = self.run.changes.costliest(row).tolist()
        lines = [self._cell(k, old[k], new[k]) for k in changed[:_CELLS_SHOWN]]
        return {"cells": lines, "more": len(changed) - len(lines)}

    def _cell(self, column: int, old: Any, new: Any) -> tuple[str, str, str, str]:
        figures, move = self.statistics(column), ""
        if figures and figures["deviation"] > 0 and pd.notna(old) and pd.notna(new):
            deviations = (float(new) - float(old)) / figures["deviation"]
            move = "+" * (deviations > 0) + about(deviations, 2)
        before, after = spelled_apart(old, new)
        return self.name(column), name(before), name(after), move

    def _pictures(self, rows: list[int], image: Image) -> list[Card]:
        cards, room = [], _PICTURE_BYTES
        for row in rows:
            before, other = self.table.values(np.array([row]))[0], self._witness_row(row)
            after = before if other is None else other[0].values(other[1])[0]
            perturbation = np.nan_to_num(after - before)
            drawn = [*before_and_after(before, after, image), heat_map(perturbation, image)]
            room -= sum(len(picture.url) for picture in drawn)
            if room < 0:
                break
            pixels = int((perturbation[image.places] != 0).any(axis=0).sum())
            greatest = np.abs(perturbation).max()
            cards.append({"pictures": drawn, "pixels": pixels, "greatest": greatest})
        return cards
