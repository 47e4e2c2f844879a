"""LIBSVM text: a label, then `index:value` for each column that is not zero.

The format states neither its width nor whether it counts from 0 or 1, so both come from the model.
"""

import io
import math
import re
import warnings
from bisect import bisect_left
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from standoff._core.errors import StandoffError
from standoff._io.introspection import parts
from standoff._io.reading import MOST_CELLS, ReadOptions

_ROW = re.compile(rb"^[ \t]*[-+.\deE]+[ \t]+(qid:\d+[ \t]+)?\d+:[-+.\w]+(\s|$)", re.MULTILINE)
_MOST_DENSE_CELLS = 1 << 26
# `standoff fit` sets this attribute on a model, so that later files are counted as its own was.
FIRST_INDEX_ATTRIBUTE = "libsvm_first_index_"


def is_libsvm(content: bytes) -> bool:
    """Say whether an early line starts with a label and an `index:value` pair."""
    return _ROW.search(content[: 1 << 16]) is not None


def parse_libsvm(
    content: bytes, width: int | None, options: ReadOptions
) -> tuple[Any, np.ndarray, int]:
    """Return the rows, the labels and the index of the first column. `width` is the model's."""
    first_index, account = options.first_index, options.account
    if first_index is None:
        first_index = getattr(options.model, FIRST_INDEX_ATTRIBUTE, None)
    account.options.add("first_index")
    lines = content.splitlines()
    if (parsed := _parse_lines(lines)) is None:
        raise _first_fault(lines)
    rows, labels = parsed
    account.skip(len(lines) - len(labels), "empty or comment line")
    least, greatest = int(rows.indices.min()), int(rows.indices.max())
    if first_index is None:
        if width is not None and least > 0 and greatest < width:
            raise StandoffError(
                f"It uses neither index 0 nor index {width}, so the model's {width:,} columns may "
                "count from 0 or from 1. Give --first-index 0 if XGBoost or LightGBM read the "
                "training file itself, or if that file uses index 0; otherwise --first-index 1."
            )
        first_index = min(least, 1)
    if width is None:
        width = greatest + 1 - first_index
    if least < first_index or greatest >= first_index + width:
        raise StandoffError(
            f"Its indices run from {least} to {greatest}, but the model's columns are "
            f"{first_index} to {first_index + width - 1}. Give data with the training file's "
            "columns, or write the first and last index, as zeros, in that file and fit again."
        )
    if width > MOST_CELLS:
        raise StandoffError(f"It has more than {MOST_CELLS:,} columns. Number them without gaps.")
    shape = (len(labels), width)
    rows = sparse.csr_matrix((rows.data, rows.indices - first_index, rows.indptr), shape)
    return _as_model_takes(rows, options.model), labels, first_index


def _as_model_takes(rows: sparse.csr_matrix, model: Any) -> Any:
    """Make the rows dense, since a k-d or ball tree refuses sparse ones.

    They stay sparse where that would take much memory, or would change what they mean.
    """
    cells, stores_zeros = math.prod(rows.shape), not rows.data.all()
    has_absent = rows.nnz < cells
    if (has_absent or not stores_zeros) and absent_is_missing(rows, model):
        # The readers import Numba, which fitting has no use for.
        from standoff._families.trees.read.boosters import reads_absent_as_missing

        if stores_zeros and reads_absent_as_missing(model) and getattr(model, "missing", None) != 0:
            raise StandoffError(
                "It has entries that are 0 and entries that are absent, which XGBoost tells apart "
                "and standoff cannot. Give a table, with a blank cell for each absent entry."
            )
        return rows
    return rows if has_absent and cells > _MOST_DENSE_CELLS else rows.toarray()


def absent_is_missing(rows: sparse.csr_matrix, model: Any) -> bool:
    """Say whether these sparse rows reach XGBoost, which reads an absent entry as missing."""
    if not any(type(part).__module__.partition(".")[0] == "xgboost" for part in parts(model)):
        return False
    # A preprocessing step may take only dense rows. It was then fitted on such rows too.
    return _accepts(model, rows[:1]) or not _accepts(model, rows[:1].toarray())


def _accepts(model: Any, rows: Any) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            model.predict(rows)
    except (TypeError, ValueError):
        return False
    return True


def _parse_lines(lines: list[bytes]) -> tuple[Any, np.ndarray] | None:
    try:
        return load_svmlight_file(io.BytesIO(b"\n".join(lines)), zero_based=True)
    except (ValueError, OverflowError):
        return None


def _first_fault(lines: list[bytes]) -> StandoffError:
    """Find the line that scikit-learn refused, which it does not name."""
    blocks = range(0, len(lines), 1000)
    start = next(start for start in blocks if _parse_lines(lines[start : start + 1000]) is None)
    ends = range(start + 1, start + 1001)
    number = ends[bisect_left(ends, True, key=lambda end: _parse_lines(lines[start:end]) is None)]
    return StandoffError(
        f"Line {number:,} is not LIBSVM: {lines[number - 1][:60].decode(errors='replace')!r}. "
        "Write a numeric label, then index:value pairs of numbers, with rising indices."
    )
