"""Parquet tables. Columns of numbers are taken as they are, and the others as cells of text."""

from collections.abc import Collection, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet, types

from standoff._core.errors import StandoffError
from standoff._io.cells import Grid, Row, spelled
from standoff._io.layout import find_name
from standoff._io.reading import check_cells, check_unpacked


def parquet_grid(content: bytes, wanted: Sequence[str]) -> Grid:
    """Read a table. An index that pandas stored names the rows, unless it is a `wanted` column."""
    about = parquet.read_metadata(pa.BufferReader(content))
    groups = [about.row_group(k) for k in range(about.num_row_groups)]
    chunks = [group.column(k) for group in groups for k in range(group.num_columns)]
    check_cells(max(about.num_rows * about.num_columns, sum(c.num_values for c in chunks)))
    check_unpacked(sum(chunk.total_uncompressed_size for chunk in chunks), len(content))
    schema = about.schema.to_arrow_schema()
    # As a dictionary, a long text that many rows repeat is held once.
    paths = [about.schema.column(k).path for k in range(about.num_columns)]
    table = parquet.ParquetFile(pa.BufferReader(content), read_dictionary=paths).read()
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    index = [
        name
        for name in table.column_names
        if name in stored and all(find_name(other, [name]) is None for other in wanted)
    ]
    kept = [k for k, name in enumerate(table.column_names) if name not in index]
    names, columns = [table.column_names[k].strip() for k in kept], [table[k] for k in kept]

    def rows(unused: Collection[int]) -> Iterator[Row]:
        cells = (
            repeat("", len(table)) if k in unused else _cells(column, names[k])
            for k, column in enumerate(columns)
        )
        return enumerate(map(list, zip(*cells, strict=True)), 1)

    return Grid(
        rows,
        names=names,
        numbers={k: _numbers(column) for k, column in enumerate(columns) if _is_numeric(column)},
        categorical=[k for k, at in enumerate(kept) if types.is_dictionary(schema.types[at])],
        index=_row_names(table[index[0]], index[0]) if len(index) == 1 else None,
    )


def _is_numeric(column: Any) -> bool:
    return any(
        test(column.type) for test in (types.is_integer, types.is_floating, types.is_boolean)
    )


def _numbers(column: Any) -> np.ndarray:
    floats = column if column.type == pa.float32() else column.cast(pa.float64(), safe=False)
    return np.asarray(floats.to_numpy())


def _row_names(column: Any, name: str) -> list[Any]:
    return list(column.to_pylist()) if types.is_integer(column.type) else _cells(column, name)


def _cells(column: Any, name: str) -> list[str]:
    if types.is_nested(column.type):
        raise StandoffError(
            f"Its column {name!r} holds lists or records. Give each value a column of its own."
        )
    if not types.is_dictionary(column.type):
        return ["" if value != value else spelled(value) for value in column.to_pylist()]
    cells: list[str] = []
    for chunk in column.chunks:
        values = _cells(chunk.dictionary, name)
        cells += ["" if code is None else values[code] for code in chunk.indices.to_pylist()]
    return cells
