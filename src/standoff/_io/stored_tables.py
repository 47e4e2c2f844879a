"""Tables whose cells need no splitting, as a `Grid`: Excel and OpenDocument workbooks, and Parquet.

Parquet's columns of numbers are taken as they are. Any other cell is spelled as a CSV file has it.
"""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import compress, islice, repeat
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from pyarrow import parquet, types
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from standoff._core.errors import StandoffError, listing, suggestion
from standoff._io.cells import Grid, Row, is_number, spelled
from standoff._io.layout import SAMPLED_ROWS, find_name
from standoff._io.reading import (
    ZIP_START,
    Account,
    ReadOptions,
    check_cells,
    check_unpacked,
    unpacked_size,
)

_XLS_START = b"\xd0\xcf\x11\xe0"
_MAIN_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_FORMULA = rb'<c( r="\w+")(?: s="\d+"| cm="\d+"| t="n")*><f(?: [^<>]*)?>[^<]*</f>'
_UNCALCULATED = rb'<c\1 t="str"><v>#FORMULA never calculated</v></c>'
# The library reads an error, and a formula with no stored value, as an empty cell. An imputer would
# fill that in silence, so these edits turn them into text. Each has bytes to look for first.
_EDITS = (
    (b't="e"', rb'(<(?:\w+:)?c\s[^<>]*?\bt=)"e"', rb'\1"str"'),
    (b"</f>", _FORMULA + rb"(?:<v ?/>|<v></v>)?</c>", _UNCALCULATED),
    (b'value-type="error"', rb' office:string-value="" calcext:value-type="error"', b""),
)
# A program that cannot calculate may store 0 for each formula, and ask Excel to do so on opening.
_PLACEHOLDER = (b"</f>", _FORMULA + rb"<v>0</v></c>", _UNCALCULATED)


def stored_grid(content: bytes, wanted: Sequence[str], options: ReadOptions) -> Grid | None:
    """Return the table with the `wanted` columns if this is a workbook or Parquet, else None."""
    if _is_workbook(content):
        return _sheet_grid(content, options.sheet, wanted, options.account)
    if content.startswith(b"PAR1\x15") or content[:4] == content[-4:] == b"PAR1":
        return _parquet_grid(content, wanted)
    return None


def _is_workbook(content: bytes) -> bool:
    if not content.startswith(ZIP_START):
        return content.startswith(_XLS_START)
    with ZipFile(io.BytesIO(content)) as archive:
        return not _MAIN_PARTS.isdisjoint(archive.namelist())


def _sheet_grid(content: bytes, sheet: str | None, wanted: Sequence[str], account: Account) -> Grid:
    """Read the sheet of this name or position, or else the only one that can be meant."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(_with_errors_as_text(content)))
        found = _only_sheet(book, wanted, account) if sheet is None else _chosen_sheet(book, sheet)
    except BaseException as error:
        # Some damage makes the library panic, which Python sees as a class that it cannot import.
        if not isinstance(error, CalamineError) and type(error).__name__ != "PanicException":
            raise
        raise StandoffError(
            f"It cannot be read as a workbook ({str(error)[:200]}). It is damaged, has a password, "
            "or has a sheet that spans over 100,000,000 cells. Save the table alone in a new one."
        ) from None
    every = enumerate(found.iter_rows() if found.start else (), 1)
    rows = [(row, cells) for row, cells in every if cells.count("") < len(cells)]
    used = [column.count("") < len(column) for column in zip(*(c for _, c in rows), strict=True)]
    texts = ((row, list(map(spelled, compress(cells, used)))) for row, cells in rows)
    filled = [(row, cells) for row, cells in texts if any(map(str.strip, cells))]
    account.skip(filled[-1][0] - len(filled) if filled else 0, "empty row")
    if sheet is not None:
        account.options.add("sheet")
    return Grid(lambda _: iter(filled), height=filled[-1][0] if filled else 0)


def _only_sheet(book: CalamineWorkbook, wanted: Sequence[str], account: Account) -> CalamineSheet:
    """Return the only visible sheet that is filled, or that has all the `wanted` columns.

    A hidden sheet that has those columns may hold more of the data, so it leaves a choice too.
    """
    sheets = [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
    names = [name for name in wanted if not is_number(name)]
    filled, candidates, found, matches = [], 0, None, 0
    # One at a time, since even a small file can hold many sheets that each fill the memory.
    for about in sheets:
        if (sheet := book.get_sheet_by_name(about.name, load_merged_cells=False)).start is None:
            continue
        filled.append(about.name)
        is_shown, is_match = about.visible == SheetVisibleEnum.Visible, _has_columns(sheet, names)
        if is_shown or (is_match and names):
            candidates, matches = candidates + 1, matches + is_match
        if is_shown and (is_match or found is None):
            found = sheet
        if matches > 1:
            break
    if found is None and not candidates:
        raise StandoffError("Its visible sheets are empty. Give a workbook with at least one row.")
    if found is None or (candidates > 1 and (matches > 1 or not _has_columns(found, names))):
        every = listing(about.name for about in sheets)
        raise StandoffError(f"It has the sheets {every}. Choose one with --sheet.")
    account.skip_named([name for name in filled if name != found.name], "other sheet")
    return found


def _has_columns(sheet: CalamineSheet, names: list[str]) -> bool:
    rows = ([spelled(cell) for cell in row] for row in islice(sheet.iter_rows(), SAMPLED_ROWS))
    return any(all(find_name(name, row) is not None for name in names) for row in rows)


def _chosen_sheet(book: CalamineWorkbook, sheet: str) -> CalamineSheet:
    names = book.sheet_names
    if (position := find_name(sheet, names)) is None:
        position = find_name(sheet, [str(k + 1) for k in range(len(names))])
    if position is None:
        raise StandoffError(f"It has no sheet {sheet!r}. {suggestion(sheet, names)}")
    return book.get_sheet_by_index(position, load_merged_cells=False)


def _with_errors_as_text(content: bytes) -> bytes:
    if not content.startswith(ZIP_START):
        return content
    edited = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as archive, ZipFile(edited, "w") as copy:
        check_unpacked(unpacked_size(archive), len(content))
        names = dict.fromkeys(archive.namelist())
        settings = archive.read("xl/workbook.xml") if "xl/workbook.xml" in names else b""
        edits = [*_EDITS, *[_PLACEHOLDER] * (b'fullCalcOnLoad="1"' in settings)]
        for name in names:
            part = archive.read(name)
            for sign, pattern, replacement in edits if name.endswith(".xml") else ():
                part = re.sub(pattern, replacement, part) if sign in part else part
            copy.writestr(name, part)
    return edited.getvalue()


def _parquet_grid(content: bytes, wanted: Sequence[str]) -> Grid:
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
        booleans=[k for k, column in enumerate(columns) if types.is_boolean(column.type)],
        index=_row_names(table[index[0]], index[0]) if len(index) == 1 else None,
    )


def _is_numeric(column: pa.ChunkedArray) -> bool:
    kind = column.type
    return types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    floats = column if column.type == pa.float32() else column.cast(pa.float64(), safe=False)
    return np.asarray(floats.to_numpy())


def _row_names(column: pa.ChunkedArray, name: str) -> list[Any]:
    return list(column.to_pylist()) if types.is_integer(column.type) else _cells(column, name)


def _cells(column: pa.ChunkedArray, name: str) -> list[str]:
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
