"""The gate's demand for a scale, where columns are in very different units."""

import json
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, listing
from standoff._core.figures import about
from standoff._core.threat import Threat
from standoff._domains.columns import ColumnRules
from standoff._domains.table import Table
from standoff._io.data import Data
from standoff._io.introspection import expected_by
from standoff._result.changes import column_name

_MOST_UNEVEN = 20  # the greatest range of a column, over the least
_FEWEST_PIXELS = 64


def require_scale(data: Data, threat: Threat, model: Any) -> None:
    """In raw units, a budget that matters to a narrow column is nothing to a wide one.

    A column that a scale by columns leaves out is in raw units too. An image's pixels share a unit,
    also in a flat row within one pair of bounds, and so do sparse counts.
    """
    if not isinstance(threat.scale, dict | None) or threat.norm not in ("l2", "l1", "linf"):
        return
    if len(data.shape or ()) > 1 or (table := Table(data.X)).is_sparse:
        return
    rules = ColumnRules(threat, table.all_columns)
    has_no_unit = table.is_bool | rules.is_category | rules.is_derived | (rules.uses > 0)
    has_no_unit[list(expected_by(model).categories)] = True
    columns = table.numeric[~(has_no_unit | rules.listed["frozen"])[table.numeric]]
    spans = np.array([_range(table.numbers(k)) for k in columns.tolist()])
    allowed = (rules.high - rules.low)[columns]
    if len(columns) >= _FEWEST_PIXELS and np.isfinite(allowed).all() and np.ptp(allowed) == 0:
        return
    stated = rules.named(threat.scale, "scale")
    ranges, is_raw = spans / rules.scale[columns], ~np.isin(columns, stated)
    too_wide = is_raw & (ranges > _MOST_UNEVEN * ranges[ranges > 0].min(initial=np.inf))
    if not too_wide.any():
        return
    if stated:
        names = listing(column_name(table, k) for k in columns[too_wide].tolist())
        raise StandoffError(
            f"The gate needs a scale for {names} too. With none, a whole unit there costs 1, so "
            "the budget hardly moves it. Add a line for each to the threat file, as in:\n"
            f"  scale.{json.dumps(str(table.all_columns[columns[too_wide.argmax()]]))} = "
            f"{spans[too_wide.argmax()] / 4:.2g}    # or 1, to keep raw units"
        )
    wide, narrow = ranges.argmax(), np.where(ranges > 0, ranges, np.inf).argmin()
    first, second = (column_name(table, int(columns[k])) for k in (wide, narrow))
    raise StandoffError(
        f"The gate needs a scale. {first!r} spans {about(ranges[wide])}, and {second!r} only "
        f"{about(ranges[narrow])}, yet one unit of each costs the same. Add one of these lines "
        "to the threat file:\n"
        '  scale = "std"    # a change of one standard deviation costs 1\n'
        "  scale = 1        # keep raw units\n"
        "Or give --scale std, or --scale 1. `standoff inspect MODEL DATA -o rules.toml` drafts "
        "the scales as numbers."
    )


def _range(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.ptp(finite)) if len(finite) else 0.0
