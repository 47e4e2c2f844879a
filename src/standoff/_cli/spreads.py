"""The gate's demand for a scale, where columns are in very different units."""

from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.figures import about
from standoff._core.threat import Threat
from standoff._domains.columns import ColumnRules
from standoff._domains.table import Table
from standoff._io.data import Data
from standoff._io.introspection import expected_by
from standoff._result.changes import column_name

_MOST_UNEVEN = 20  # the greatest range of a column, over the least


def require_scale(data: Data, threat: Threat, model: Any) -> None:
    """In raw units, a budget that matters to a narrow column is nothing to a wide one.

    An image's pixels share a unit. So do sparse counts, and columns within one pair of bounds.
    """
    if threat.scale is not None or threat.norm not in ("l2", "l1", "linf"):
        return
    if len(data.shape or ()) > 1 or (table := Table(data.X)).is_sparse:
        return
    rules = ColumnRules(threat, table.all_columns)
    has_no_unit = table.is_bool | rules.is_category | rules.is_derived | (rules.uses > 0)
    has_no_unit[list(expected_by(model).categories)] = True
    columns = table.numeric[~(has_no_unit | rules.listed["frozen"])[table.numeric]]
    ranges = np.array([_range(table.numbers(k)) for k in columns.tolist()])
    allowed = (rules.high - rules.low)[columns]
    if not ranges.any() or (np.isfinite(allowed).all() and np.ptp(allowed) == 0):
        return
    wide, narrow = ranges.argmax(), np.where(ranges > 0, ranges, np.inf).argmin()
    if ranges[wide] > _MOST_UNEVEN * ranges[narrow]:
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
