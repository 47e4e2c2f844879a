"""polars and Arrow tables. We work on a pandas copy, and hand back the caller's own kind."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError


def is_foreign_frame(X: Any) -> bool:
    return nw.dependencies.is_polars_dataframe(X) or nw.dependencies.is_pyarrow_table(X)


def is_foreign_column(X: Any) -> bool:
    return nw.dependencies.is_polars_series(X) or nw.dependencies.is_pyarrow_chunked_array(X)


def as_pandas(X: Any) -> Any:
    """Return a polars or Arrow table or column as pandas', and anything else as it is."""
    if nw.dependencies.is_polars_lazyframe(X):
        raise StandoffError("A LazyFrame has no rows yet. Call collect() on it, and pass that.")
    if is_foreign_column(X):
        return _column(nw.from_native(X, series_only=True))
    if not is_foreign_frame(X):
        return X
    try:
        frame = nw.from_native(X, eager_only=True)
    except nw.exceptions.DuplicateError:
        raise StandoffError("The table has two columns with one name. Rename them.") from None
    return pd.DataFrame({name: _column(frame[name]) for name in frame.columns})


def _column(cells: Any) -> pd.Series:
    """A null in a column of text stays None, which is what an encoder sees of the original."""
    if cells.dtype == nw.String:
        return pd.Series(cells.to_list(), dtype=object, name=cells.name)
    column = cells.to_pandas()
    return column.astype("boolean") if cells.dtype == nw.Boolean and cells.null_count() else column


def foreign_rows(frame: Any, index: np.ndarray) -> Any:
    return nw.from_native(frame, eager_only=True)[index, :].to_native()


def like_column(cells: pd.Series, given: Any) -> Any:
    own = nw.from_native(given, series_only=True)
    return nw.new_series(
        own.name, cells.tolist(), own.dtype, backend=own.implementation
    ).to_native()


def like_frame(rows: pd.DataFrame, given: Any) -> Any:
    """Return rows as the kind of table that `given` is, in its dtypes wherever the values fit."""
    import pyarrow

    is_arrow = nw.dependencies.is_pyarrow_table(given)
    own, columns = given if is_arrow else given.head(0).to_arrow(), {}
    for name, cells in rows.items():
        kind, theirs = own.schema.field(name).type, given[name]
        is_float = pyarrow.types.is_floating(kind)
        nulls = theirs.null_count if is_arrow else theirs.null_count()
        # A blank is a null, but in a column of floats that has only ever had NaN.
        column = pyarrow.array(cells, from_pandas=bool(nulls) or not is_float)
        widened = cells.dtype.kind == "f" and (is_float or (cells.dropna() % 1 != 0).any())
        try:
            columns[name] = column if widened else column.cast(kind)
        except pyarrow.ArrowException:
            columns[name] = column
    table = pyarrow.table(columns)
    if is_arrow:
        return table
    frame = nw.get_native_namespace(given).from_arrow(table)
    named = {name: kind for name, kind in given.schema.items() if _holds(kind, rows[name])}
    return frame.cast(named)


def _holds(kind: Any, cells: pd.Series) -> bool:
    """Say whether a polars dtype is an Enum, which Arrow does not carry, with all these values."""
    listed = getattr(kind, "categories", None) if type(kind).__name__ == "Enum" else None
    return listed is not None and bool(cells.dropna().isin(listed.to_list()).all())
