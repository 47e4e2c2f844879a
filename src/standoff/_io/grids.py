"""Tables whose cells are stored, and need no splitting."""

from collections.abc import Sequence

from standoff._io.account import Account
from standoff._io.cells import Grid
from standoff._io.workbooks import is_workbook, sheet_grid


def stored_grid(
    content: bytes, sheet: str | None, wanted: Sequence[str], account: Account
) -> Grid | None:
    """Return the table of a workbook or a Parquet file, or None for any other format.

    `wanted` names the columns that are asked for.
    """
    if is_workbook(content):
        return sheet_grid(content, sheet, wanted, account)
    if content.startswith(b"PAR1\x15") or content[:4] == content[-4:] == b"PAR1":
        from standoff._io.parquet import parquet_grid

        return parquet_grid(content, wanted)
    return None
