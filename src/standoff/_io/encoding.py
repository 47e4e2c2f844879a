"""Python, NumPy, SciPy and pandas values as JSON beside .npy members of a zip, with no pickle.

Null, booleans, integers, finite floats and text are themselves. Any other value is a list
`[kind, *parts]`, whose parts are encoded in turn. `_split` takes a value apart and `_BUILDERS`
puts it together, so a file can call nothing that is not in that table.
"""

import math
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow
from scipy import sparse

from standoff._core.errors import StandoffError
from standoff._core.extras import extra
from standoff._domains.frames import is_foreign_column, is_foreign_frame
from standoff._domains.table import from_tensor
from standoff._io.reading import read_npy

_MASKED = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}


def encode(value: Any, archive: ZipFile) -> Any:
    """Return the JSON form of a value, and write its arrays to the archive."""
    kind = type(value := from_tensor(value))
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        name = f"{len(archive.filelist)}.npy"
        with archive.open(name, "w", force_zip64=True) as member:
            np.lib.format.write_array(member, value, allow_pickle=False)
        return ["npy", name]
    return [encode(part, archive) for part in _split(value)]


def decode(encoded: Any, archive: ZipFile) -> Any:
    """Undo `encode`."""
    if not isinstance(encoded, list):
        return encoded
    kind, *parts = encoded
    if kind == "npy":
        with archive.open(parts[0]) as member:
            return read_npy(member)
    if kind not in _BUILDERS:
        raise StandoffError(f"It holds a value of the unknown kind {kind!r}. Upgrade standoff.")
    return _BUILDERS[kind](*(decode(part, archive) for part in parts))


def _split(value: Any) -> tuple[Any, ...]:
    match value:
        case np.str_():
            return "numpy text", str(value)
        case np.generic():
            return "numpy scalar", value.dtype.str, value.tobytes().hex()
        case float():
            return "float", np.array(value, ">f8").tobytes().hex()
        case bytes():
            return "bytes", value.hex()
        case tuple():
            return "tuple", *value
        case list():
            return "list", *value
        case dict():
            return "dict", *value.items()
        case np.ndarray() if value.dtype == object:
            return "objects", value.shape, *value.flat
        case sparse.csr_matrix() | sparse.csr_array():
            kind = "csr_array" if isinstance(value, sparse.csr_array) else "csr_matrix"
            return kind, tuple(map(int, value.shape)), value.data, value.indices, value.indptr
        case pyarrow.Table():
            with pyarrow.ipc.new_stream(sink := pyarrow.BufferOutputStream(), value.schema) as out:
                out.write_table(value)
            return "arrow table", np.frombuffer(sink.getvalue(), np.uint8)
        case pyarrow.ChunkedArray():
            return "arrow column", pyarrow.table({"cells": value})
        case _ if is_foreign_frame(value):
            return "polars frame", value.to_arrow()
        case _ if is_foreign_column(value):
            return "polars column", value.to_frame()
        case pd.DataFrame():
            return "frame", value.index, value.columns, *(_values(c) for _, c in value.items())
        case pd.Series():
            return "series", _values(value), value.index, value.name
        case pd.RangeIndex():
            return "range index", value.start, value.stop, value.step, value.name
        case pd.MultiIndex():
            return "multi index", list(value.levels), list(value.codes), list(value.names)
        case pd.DatetimeIndex() | pd.TimedeltaIndex() if value.freq is not None:
            return "regular index", _values(value), value.name, value.freqstr
        case pd.Index():
            return "index", _values(value), value.name
        case pd.Categorical():
            return "categorical", value.codes, value.categories, bool(value.ordered)
        case pd.arrays.BooleanArray() | pd.arrays.IntegerArray() | pd.arrays.FloatingArray():
            filled = value.to_numpy(value.dtype.numpy_dtype, na_value=value.dtype.type(0))
            return "nullable", filled, value.isna()
        case pd.arrays.DatetimeArray():
            return "zoned times", np.asarray(value.tz_convert(None)), str(value.tz)
        case pd.arrays.IntervalArray():
            return "intervals", value.left, value.right, value.closed
        case pd.arrays.SparseArray():
            return "sparse column", value.to_dense(), value.fill_value, value.kind
        case pd.api.extensions.ExtensionArray():
            return "extension", str(value.dtype), np.asarray(value, dtype=object)
        case _ if value is pd.NA or value is pd.NaT:
            return ("NA",) if value is pd.NA else ("NaT",)
        case pd.Period():
            return "period", str(value), value.freqstr
        case _ if type(value) in (pd.Timestamp, datetime, date, time, Decimal):
            return type(value).__name__.lower(), str(value)
    raise StandoffError(
        f"A result file cannot hold {value!r}, which is a {type(value).__name__}. "
        "Turn such labels, names or cells into text or numbers."
    )


def _values(column: Any) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _csr(kind: type, shape: tuple[int, int], *arrays: np.ndarray) -> Any:
    matrix = kind(arrays, shape=shape)
    matrix.check_format(full_check=True)  # SciPy's kernels trust the indices.
    matrix.indices, matrix.indptr = (
        checked.astype(stored.dtype, copy=False)  # The constructor may have narrowed them.
        for checked, stored in zip((matrix.indices, matrix.indptr), arrays[1:], strict=True)
    )
    return matrix


def _frame(index: pd.Index, names: pd.Index, *columns: Any) -> pd.DataFrame:
    # Without its dtype, pandas would turn an object column into text or times.
    frame = pd.DataFrame({k: pd.Series(c, dtype=c.dtype) for k, c in enumerate(columns)})
    frame.index, frame.columns = index, names
    return frame


def _arrow_table(stream: np.ndarray) -> Any:
    table = pyarrow.ipc.open_stream(pyarrow.py_buffer(stream)).read_all()
    table.validate(full=True)  # Arrow's kernels trust the offsets.
    return table


def _index(values: Any, name: Any) -> pd.Index:
    return pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "numpy text": np.str_,
    "numpy scalar": lambda dtype, digits: np.frombuffer(bytes.fromhex(digits), dtype)[0],
    "float": lambda digits: np.frombuffer(bytes.fromhex(digits), ">f8").item(),
    "bytes": bytes.fromhex,
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "dict": lambda *pairs: dict(pairs),
    "objects": lambda shape, *items: np.fromiter(items, object, len(items)).reshape(shape),
    "csr_array": lambda *parts: _csr(sparse.csr_array, *parts),
    "csr_matrix": lambda *parts: _csr(sparse.csr_matrix, *parts),
    "frame": _frame,
    "arrow table": _arrow_table,
    "arrow column": lambda table: table.column(0),
    "polars frame": lambda table: extra("polars", "polars").from_arrow(table),
    "polars column": lambda frame: frame.to_series(),
    "series": lambda cells, index, name: pd.Series(cells, index, cells.dtype, name),
    "range index": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "multi index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "regular index": lambda times, name, freq: type(pd.Index(times))(times, freq=freq, name=name),
    "index": _index,
    "categorical": pd.Categorical.from_codes,
    "nullable": lambda filled, missing: _MASKED[filled.dtype.kind](filled, missing),
    "zoned times": lambda utc, zone: pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).array,
    "intervals": pd.arrays.IntervalArray.from_arrays,
    "sparse column": lambda cells, fill, kind: pd.arrays.SparseArray(
        cells, fill_value=fill, kind=kind, dtype=cells.dtype
    ),
    "extension": lambda dtype, values: pd.array(values, dtype=dtype),
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "period": pd.Period,
    "timestamp": pd.Timestamp,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "decimal": Decimal,
}
