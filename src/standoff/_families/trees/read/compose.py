"""Composing trees with the preprocessing steps in front of them, for the rows' own container.

Two containers need care: sparse rows, which may mean something else than their dense copies, and
columns narrower than float64, on which a step may round a cut another way.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.fingerprint import fingerprint
from standoff._domains.frames import as_pandas, is_foreign_frame, like_frame
from standoff._domains.table import Table, batches
from standoff._families.trees.form import Cells, Scores, Splits, TreeEnsemble
from standoff._families.trees.read.aggregation import Aggregation, Cutoff
from standoff._families.trees.read.cells import on_cells
from standoff._families.trees.read.nodes import Nodes
from standoff._preprocess.columns import ColumnWise
from standoff._preprocess.inputs import InputMap
from standoff._preprocess.pipeline import Preprocessing


class Reading(NamedTuple):
    """Trees over the cells of the input columns, before their leaves are made into scores."""

    trees: Nodes
    cells: Cells
    splits: Splits
    inputs: InputMap
    given: Any  # some probe rows, as the model is given them
    leaves: np.ndarray  # that those reach


def compose(
    nodes: Nodes,
    aggregation: Aggregation,
    steps: ColumnWise,
    classes: np.ndarray,
    cutoff: Cutoff | None = None,
) -> TreeEnsemble:
    """Return the form of these trees behind these preprocessing steps."""
    cells, splits, inputs = over_cells(nodes, steps)
    return ensemble_of(cells, splits, aggregation.fixed_point(nodes, cutoff), inputs, classes)


def over_cells(nodes: Nodes, steps: ColumnWise) -> tuple[Cells, Splits, InputMap]:
    """Return the splits over the cells of the input columns, if they hold for the rows' dtypes."""
    cells, splits, inputs = on_cells(nodes, steps)
    _require_same_cuts_in_own_dtypes(nodes, steps, cells, inputs.unreadable)
    return cells, splits, inputs


def ensemble_of(
    cells: Cells, splits: Splits, scores: Scores, inputs: InputMap, classes: np.ndarray
) -> TreeEnsemble:
    if len(scores.base) != len(classes):
        raise Unsupported("trees whose scores do not match the classes")
    # The last digits of a logarithm differ between machines, so those cuts count as float32.
    with np.errstate(over="ignore"):
        ends = cells.high.astype(np.float32)
    return TreeEnsemble(
        cells=cells,
        splits=splits,
        scores=scores,
        inputs=inputs,
        classes=classes,
        fingerprint=fingerprint(classes.tolist(), ends, *splits, *scores[:3]),
    )


def column_steps(preprocess: Preprocessing, absent_is_missing: bool = False) -> ColumnWise:
    """With `absent_is_missing`, the trees tell a stored zero from an entry that is left out."""
    table = preprocess.space.table
    if table.is_sparse:
        summed = table.data.copy()
        summed.sum_duplicates()
        if summed.nnz < table.data.nnz:
            raise StandoffError(
                "X has repeated entries, which trees do not add up. Call X.sum_duplicates() first."
            )
        if absent_is_missing and not table.data.data.all():
            raise StandoffError(
                "X stores zeros. XGBoost reads those as 0, and an absent entry as missing. Call "
                "X.eliminate_zeros(), or pass a dense array with NaN for each absent entry."
            )
    return (_WithStoredZeros if absent_is_missing else ColumnWise)(preprocess)


class _WithStoredZeros(ColumnWise):
    """Tells a zero that a step stored from an absent entry, which alone is missing to XGBoost.

    A stored zero becomes the least float64 of its sign. XGBoost's cast to float32 makes that 0
    again, and a step that rounds or underflows keeps the sign, so each feature stays monotone.
    """

    def features(self, points: np.ndarray, preprocess: Preprocessing | None = None) -> np.ndarray:
        rows = sparse.csr_array((preprocess or self.preprocess).real_features(points), dtype=float)
        rows.data = np.where(rows.data == 0, np.copysign(5e-324, rows.data), rows.data)
        return rows.toarray()


def _require_same_cuts_in_own_dtypes(
    nodes: Nodes, steps: ColumnWise, cells: Cells, unreadable: np.ndarray
) -> None:
    """The steps are monotone, so it is enough that both ends of each cell go the same way."""
    preprocess, space = steps.preprocess, steps.preprocess.space
    if not (space.widens and space.table.has_narrow and preprocess.steps):
        return
    table, probes = space.table, steps.probes(unreadable)
    dtypes = _narrow_dtypes(table)
    ends = {k: _ends(cells, k, dtype, steps.domain_starts[k]) for k, dtype in dtypes.items()}
    narrow = {int(table.numeric[k]): dtype for k, dtype in dtypes.items()}
    runs = [
        preprocess.given(partial(_cast, dtypes=kinds, table=table))
        for kinds in (narrow, dict.fromkeys(narrow, np.dtype(float)))
    ]
    # Each end comes twice, the second time with no missing values.
    count = max(len(probes), *map(len, ends.values()))
    for rows in batches(np.arange(2 * count), max(steps.inputs.matrix.shape)):
        points = probes[rows % len(probes)]
        points[np.ix_(rows >= count, space.flags)] = 0
        for k, values in ends.items():
            points[:, k] = values[rows % len(values)]
        if not nodes.split_alike(*(steps.features(points, run) for run in runs)):
            raise Unsupported("cuts that depend on the dtype of a column (pass X as float64)")


def _narrow_dtypes(table: Table) -> dict[int, Any]:
    """Return the dtypes of fewer than 64 bits, by their column's place among the numbers."""
    if table.frame is None:
        return dict.fromkeys(range(table.width), table.data.dtype)
    dtypes = [getattr(d, "subtype", d) for d in table.frame.dtypes.iloc[table.numeric]]
    return {k: dtype for k, dtype in enumerate(dtypes) if dtype.itemsize < 8}


def _ends(cells: Cells, number: int, dtype: Any, start: float) -> np.ndarray:
    """Return the values of this dtype that lie next to a column's cuts, within its domain."""
    dtype = getattr(dtype, "numpy_dtype", dtype)
    cuts = np.append(cells.low[cells.starts[number] + 1 : cells.starts[number + 1]], 1.0)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            near = cuts.astype(dtype)
            values = np.append(near, [np.nextafter(near, end) for end in (-np.inf, np.inf)])
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = np.clip(np.append(np.ceil(cuts), np.ceil(cuts) - 1), least, most)
    return np.unique(values[np.isfinite(values) & (values > start)]).astype(float)


def _cast(rows: Any, dtypes: dict[int, Any], table: Table) -> Any:
    if is_foreign_frame(rows):
        return like_frame(_cast(as_pandas(rows), dtypes, table), rows)
    if isinstance(rows, pd.DataFrame):
        named = {rows.columns[k]: dtype for k, dtype in dtypes.items()}
        for name in rows.columns[rows.isna().any()].intersection(list(named)):
            if isinstance(named[name], np.dtype) and named[name].kind != "f":
                named[name] = pd.array(np.empty(0, named[name])).dtype  # the same, with blanks
        return rows.astype(named)
    if table.is_frame:  # the model is given its values, in the dtype that they share
        return _cast(pd.DataFrame(rows), dtypes, table).to_numpy()
    return rows.astype(next(iter(dtypes.values()))) if rows.dtype.kind in "biuf" else rows
