"""Writing a table as CSV, TSV, Excel or Parquet, with every number exact and all text inert.

pandas' own writers fall short of that: `to_csv` shortens float32, and `to_excel` keeps 16 digits
and writes text as formulas.
"""

import csv
import io
import math
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from standoff._core.errors import StandoffError
from standoff._io.cells import escape_formula
from standoff._io.reading import FilePath
from standoff._io.writing import replacing

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1 << 20, 1 << 14, (1 << 15) - 1
_CELLS_PER_BLOCK = 1 << 18


def suffix_of(path: FilePath) -> str:
    return os.path.splitext(path)[1].lower()


def write_table(table: pd.DataFrame, path: FilePath) -> None:
    """Write the format that the name ends in, or else CSV. A failure leaves `path` as it was."""
    with replacing(path) as stream:
        if (suffix := suffix_of(path)) == ".xlsx":
            _write_excel(table, stream)
        elif suffix == ".parquet":
            _write_parquet(table, stream)
        else:
            text = io.TextIOWrapper(stream, "utf-8", newline="")
            rows = _rows(table, lambda cell: escape_formula(_plain(cell)))
            csv.writer(text, delimiter="\t" if suffix == ".tsv" else ",").writerows(rows)
            text.detach()


def _rows(table: pd.DataFrame, spelled: Callable[[Any], Any]) -> Iterator[list[Any]]:
    """Yield the header and the rows, with None for a missing value and non-floats `spelled`."""
    yield [spelled(name) for name in table.columns]
    others = [k for k, dtype in enumerate(table.dtypes) if dtype.kind != "f"]
    step = 1 + _CELLS_PER_BLOCK // table.shape[1]
    for start in range(0, len(table), step):
        # A float32 becomes the double of the same value, so it is read back the same as either.
        cells = table.iloc[start : start + step].astype(object).to_numpy(copy=True)
        cells[pd.isna(cells)] = None
        cells[:, others] = np.frompyfunc(spelled, 1, 1)(cells[:, others])
        yield from cells.tolist()


def _plain(cell: Any) -> Any:
    """Return None, a number, or text that UTF-8 can spell."""
    if isinstance(cell, np.number | np.bool_):
        return cell.item()
    if cell is None or isinstance(cell, int | float):
        return cell
    text = cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else str(cell)
    if not text.isascii() and text != (text := text.encode(errors="replace").decode()):
        warnings.warn("Bytes of a text that are not UTF-8 are exported as '?'.", stacklevel=2)
    return text


class _Exact(float):
    """XlsxWriter formats numbers to 16 digits. A double needs 17, and a witness may need all."""

    def __format__(self, _: str) -> str:
        return repr(self)


def check_fits_excel(rows: int, columns: int, characters: int = 0) -> None:
    """Refuse more rows below the header, columns, or characters in a cell than a sheet holds."""
    for count, most, what in (
        (rows + 1, _EXCEL_ROWS, "rows"),
        (columns, _EXCEL_COLUMNS, "columns"),
        (characters, _EXCEL_CHARACTERS, "characters in a cell"),
    ):
        if count > most:
            raise _beyond_excel(f"The table has {count:,} {what}", most)


def _write_excel(table: pd.DataFrame, stream: BinaryIO) -> None:
    import xlsxwriter

    check_fits_excel(*table.shape)
    with tempfile.TemporaryDirectory() as scratch:
        packed = io.BytesIO()  # so that a full disk fails our write, and not one in the library
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        try:
            with xlsxwriter.Workbook(packed, options) as book:
                sheet = book.add_worksheet("rows")
                sheet.freeze_panes(1, 0)
                for row, cells in enumerate(_rows(table, _plain)):
                    for column, cell in enumerate(cells):
                        if cell is not None:
                            _write_cell(sheet, row, column, cell)
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
    stream.write(packed.getbuffer())


def _write_cell(sheet: Any, row: int, column: int, cell: Any) -> None:
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif isinstance(cell, float) and math.isfinite(cell):
        sheet.write_number(row, column, _Exact(cell))
    elif isinstance(cell, int) and abs(cell) <= 2**53:
        sheet.write_number(row, column, cell)
    elif (length := len((text := str(cell)).encode("utf-16-le")) // 2) > _EXCEL_CHARACTERS:
        where = f"A cell in row {row + 1:,}, column {column + 1:,} has {length:,} characters"
        raise _beyond_excel(where, _EXCEL_CHARACTERS)
    elif text.startswith("<r>") and text.endswith("</r>"):
        # The library would copy this into the sheet as markup of its own. In pieces it is text.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    elif text:
        sheet.write_string(row, column, text)


def _beyond_excel(problem: str, most: int) -> StandoffError:
    return StandoffError(f"{problem}, and Excel allows {most:,}. Export to .csv or .parquet.")


def _write_parquet(table: pd.DataFrame, stream: BinaryIO) -> None:
    def array(column: pd.Series) -> pa.Array:
        if column.dtype != object:
            is_sparse = isinstance(column.dtype, pd.SparseDtype)
            return pa.array(column.to_numpy() if is_sparse else column, from_pandas=True)
        cells = [_plain(cell) for cell in column.where(column.notna(), None)]
        try:
            return pa.array(cells)
        except (pa.ArrowException, OverflowError):  # A Parquet column holds one type.
            return pa.array([None if cell is None else str(cell) for cell in cells])

    arrays = [array(column) for _, column in table.items()]
    parquet.write_table(pa.table(arrays, list(map(_plain, table.columns))), stream)
