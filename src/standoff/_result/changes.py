"""What the witnesses changed, in words."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import plain
from standoff._core.threat import Threat
from standoff._core.threat_fields import RELATIVE
from standoff._domains.columns import ColumnRules
from standoff._domains.table import Table, batches

_COLUMNS_NAMED = 6
_CELLS_SAMPLED = 1 << 20


class Changes:
    """Compares rows with their witnesses, cell by cell."""

    def __init__(self, X: Any, witness: Any, upper: np.ndarray, threat: Threat) -> None:
        self.before, self.after, self.upper = Table(X), Table(witness), upper
        columns = self.before.all_columns
        self.width = len(columns)
        numeric = [np.bincount(t.numeric, minlength=self.width) for t in (self.before, self.after)]
        self.is_numeric = np.logical_and(*numeric)
        self.rules = ColumnRules(threat, columns)
        self.counts_columns, self.is_relative = threat.norm == "l0", threat.scale == RELATIVE

    def in_words(self, most: int = _COLUMNS_NAMED) -> list[str]:
        """Name each witness's costliest changes, as in `hours 40 -> 47; job Sales -> Tech`."""
        words = [""] * len(self.upper)
        for index, costs in self._costs(np.flatnonzero(np.isfinite(self.upper))):
            both = (cells(table, index) for table in (self.before, self.after))
            for row, cost, old, new in zip(index, costs, *both, strict=True):
                changed = _by_cost(cost)
                parts = [
                    f"{column_name(self.before, k)} {' -> '.join(spelled_apart(old[k], new[k]))}"
                    for k in np.sort(changed[:most])
                ]
                if len(changed) > most:
                    parts.append(f"and {len(changed) - most} more")
                words[row] = "; ".join(parts)
        return words

    def as_data(self, most: int) -> Iterator[tuple[int, list[dict[str, Any]]]]:
        """Yield, for each row, how many cells its witness changes, and the costliest of those."""
        names = [column_name(self.before, k) for k in range(self.width)]
        for index, costs in self._costs(np.arange(len(self.upper))):
            changed = (costs > 0) & np.isfinite(self.upper[index, None])
            counts = changed.sum(axis=1)
            if len(many := np.flatnonzero(counts > most)):
                cheaper = np.argsort(-costs[many], axis=1, kind="stable")[:, most:]
                changed[many[:, None], cheaper] = False
            both = (_plain_cells(cells(t, index)[changed]) for t in (self.before, self.after))
            listed = (
                {"column": names[k], "from": old, "to": new}
                for k, old, new in zip(changed.nonzero()[1].tolist(), *both, strict=True)
            )
            for count in counts.tolist():
                yield count, list(islice(listed, min(count, most)))

    def leading_columns(self, count: int) -> list[tuple[str, float]]:
        """Return the columns with the greatest mean share of a witness's cost."""
        found = np.flatnonzero(np.isfinite(self.upper) & (self.upper > 0))
        means, _ = self.usage(found[:: 1 + len(found) * self.width // _CELLS_SAMPLED])
        leaders = np.argsort(-means, kind="stable")[:count]
        return [
            (column_name(self.before, k), float(means[k])) for k in leaders if means[k] >= 0.005
        ]

    def usage(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's mean share of these witnesses' costs, and how often it changes."""
        shares, changed = np.zeros((2, self.width))
        for _, costs in self._costs(rows):
            costs = np.sign(costs) if self.counts_columns else costs
            shares += (costs / costs.sum(axis=1, keepdims=True).clip(5e-324)).sum(axis=0)
            changed += np.count_nonzero(costs, axis=0)
        return shares / max(len(rows), 1), changed / max(len(rows), 1)

    def costliest(self, row: int) -> np.ndarray:
        """Return the columns that one witness changes, the costliest first."""
        return _by_cost(next(self._costs(np.array([row])))[1][0])

    def _costs(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rules = self.rules
        is_number = ~(self.before.is_bool | (rules.uses > 0) | rules.is_category)
        units = np.where(is_number, rules.scale, 1 / rules.cost)
        for index in batches(rows, self.width, 1 << 20):
            old, new = (
                table.values(index).compress(self.is_numeric[table.numeric], axis=1)
                for table in (self.before, self.after)
            )
            costs = np.zeros((len(index), self.width))
            switched = np.zeros(costs.shape, bool)  # filled or blanked
            with np.errstate(invalid="ignore", over="ignore"):
                moves = np.fmax(np.abs(new - old), 0)
                sizes = (
                    np.where(rules.is_category[self.is_numeric], moves > 0, moves)
                    / units[self.is_numeric]
                )
                if self.is_relative:
                    sizes /= np.where(is_number[self.is_numeric] & (abs(old) > 0), abs(old), 1)
            costs[:, self.is_numeric] = np.where((sizes == 0) & (moves > 0), 5e-324, sizes)
            switched[:, self.is_numeric] = np.isnan(old) != np.isnan(new)
            for k in np.flatnonzero(~self.is_numeric).tolist():
                old, new = (cells(table, index, k) for table in (self.before, self.after))
                present = pd.notna(old) & pd.notna(new)
                costs[present, k] = (old[present] != new[present]) * rules.cost[k]
                switched[:, k] = pd.isna(old) != pd.isna(new)
            costs = np.where(switched, rules.missing, costs)
            for link in rules.links:  # one change, which its columns share
                costs[:, link] /= np.count_nonzero(costs[:, link], axis=1, keepdims=True).clip(1)
            costs[:, rules.is_derived] = 5e-324 * (costs[:, rules.is_derived] > 0)
            # Numbers that stand for categories can lie far apart, though a swap costs only 1.
            yield index, np.minimum(costs, np.maximum(self.upper[index, None], 5e-324))


def column_name(table: Table, position: int) -> str:
    name = table.all_columns[position]
    return str(name) if isinstance(name, str) else f"x{name}"


def _by_cost(costs: np.ndarray) -> np.ndarray:
    changed = np.flatnonzero(costs)
    return changed[np.argsort(-costs[changed], kind="stable")]


def cells(table: Table, index: np.ndarray, columns: Any = slice(None)) -> np.ndarray:
    if table.frame is None:
        return table.values(index)[:, columns]
    return table.frame.iloc[index, columns].to_numpy(object)


def _plain_cells(values: np.ndarray) -> list[Any]:
    """A blank is None, as is an infinity, which JSON lacks."""
    listed = values.astype(object)
    listed[pd.isna(values)] = None
    listed[(listed == np.inf) | (listed == -np.inf)] = None
    return list(listed.tolist() if values.dtype.kind == "f" else map(plain, listed))


def spelled_apart(old: Any, new: Any) -> tuple[str, str]:
    """Spell two values briefly, but with enough digits to tell them apart."""
    if pd.isna(old) is True or pd.isna(new) is True:
        words = ["blank" if pd.isna(v) is True else spelled_apart(v, 0)[0] for v in (old, new)]
        return words[0], words[1]
    if not all(isinstance(value, int | float) and abs(value) < np.inf for value in (old, new)):
        return str(old), str(new)
    if old == int(old) and new == int(new) and max(abs(old), abs(new)) < 1e15:
        return f"{old:.0f}", f"{new:.0f}"
    digits = next((n for n in range(6, 17) if f"{old:.{n}g}" != f"{new:.{n}g}"), 17)
    return f"{old:.{digits}g}", f"{new:.{digits}g}"
