"""Cuts are found in float64, but steps that are given narrower columns may round another way."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import Unsupported
from standoff._domains.frames import as_pandas, is_foreign_frame, like_frame
from standoff._domains.table import Table, batches
from standoff._families.trees.form import Cells
from standoff._families.trees.read.nodes import Nodes
from standoff._families.trees.read.probing import split_alike
from standoff._preprocess.columns import ColumnWise


def require_cells_hold_in_own_dtypes(
    nodes: Nodes, steps: ColumnWise, cells: Cells, unreadable: np.ndarray
) -> None:
    """The steps are monotone, so it is enough that both ends of each cell go the same way."""
    preprocess, space = steps.preprocess, steps.preprocess.space
    if not (space.widens and space.table.has_narrow and preprocess.steps):
        return
    table, probes = space.table, np.maximum(preprocess.probes(unreadable), steps.edges + 1)
    dtypes = _narrow_dtypes(table)
    ends = {k: _ends(cells, k, dtype, steps.edges[k]) for k, dtype in dtypes.items()}
    narrow = {int(table.numeric[k]): dtype for k, dtype in dtypes.items()}
    runs = [
        preprocess.given(partial(_cast, dtypes=kinds, table=table))
        for kinds in (narrow, dict.fromkeys(narrow, np.dtype(float)))
    ]
    # Each end comes twice, the second time with no gaps.
    count = max(len(probes), *map(len, ends.values()))
    for lines in batches(np.arange(2 * count), max(steps.inputs.matrix.shape)):
        points = probes[lines % len(probes)]
        points[np.ix_(lines >= count, space.flags)] = 0
        for k, values in ends.items():
            points[:, k] = values[lines % len(values)]
        if not split_alike(nodes, *(steps.features(points, run) for run in runs)):
            raise Unsupported("cuts that depend on the dtype of a column (pass X as float64)")


def _narrow_dtypes(table: Table) -> dict[int, Any]:
    """Return the dtypes of fewer than 64 bits, by their column's place among the numbers."""
    if table.frame is None:
        return dict.fromkeys(range(table.width), table.data.dtype)
    dtypes = [getattr(d, "subtype", d) for d in table.frame.dtypes.iloc[table.numeric]]
    return {k: dtype for k, dtype in enumerate(dtypes) if dtype.itemsize < 8}


def _ends(cells: Cells, number: int, dtype: Any, edge: float) -> np.ndarray:
    """Return the values of this dtype that lie next to a column's cuts, above its edge."""
    dtype = getattr(dtype, "numpy_dtype", dtype)
    cuts = np.append(cells.least[cells.starts[number] + 1 : cells.starts[number + 1]], 1.0)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            near = cuts.astype(dtype)
            values = np.append(near, [np.nextafter(near, end) for end in (-np.inf, np.inf)])
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = np.clip(np.append(np.ceil(cuts), np.ceil(cuts) - 1), least, most)
    return np.unique(values[np.isfinite(values) & (values > edge)]).astype(float)


def _cast(rows: Any, dtypes: dict[int, Any], table: Table) -> Any:
    if is_foreign_frame(rows):
        return like_frame(_cast(as_pandas(rows), dtypes, table), rows)
    if isinstance(rows, pd.DataFrame):
        return rows.astype({rows.columns[k]: dtype for k, dtype in dtypes.items()})
    if table.is_frame:  # the model is given its values, in the dtype that they share
        return _cast(pd.DataFrame(rows), dtypes, table).to_numpy()
    return rows.astype(next(iter(dtypes.values()))) if rows.dtype.kind in "biuf" else rows
