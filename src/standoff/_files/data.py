"""Rows and labels from a data file, whose format is told by its content and not its name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._files.arrays import is_array, parse_array, parse_npz
from standoff._files.csv_table import parse_table
from standoff._files.expected import Expected, expected_by
from standoff._files.labels import matched_labels, natural_labels
from standoff._files.libsvm import is_libsvm, parse_libsvm
from standoff._files.reading import FilePath, check_cells, read_bytes, reading

# `standoff fit` sets this attribute on a model, so that later files are counted as its own was.
FIRST_INDEX_ATTRIBUTE = "libsvm_first_index_"


@dataclass(frozen=True, eq=False)
class Data:
    X: Any  # a float matrix; a DataFrame given names or text; CSR for a large LIBSVM file
    y: np.ndarray | None
    first_index: int | None = None  # of a LIBSVM file's first column
    shape: tuple[int, ...] | None = None  # of one row, as the file has it
    mail: bool = False  # X is a list of raw messages


def read_data(
    path: FilePath,
    *,
    label: str | None = None,
    labels: FilePath | None = None,
    text: Sequence[str] = (),
    model: Any = None,
) -> Data:
    """Read CSV, TSV, LIBSVM, IDX, .npy or .npz, with gzip or without. Values are never rescaled.

    label: the column, or the array of an .npz file, that holds the labels.
    labels: a file that holds them instead.
    text: columns of a table that hold categories, however much they look like numbers.
    model: a fitted model, whose columns and classes the rows and labels are matched to.
    """
    if label is not None and labels is not None:
        raise StandoffError("Give --label or --labels, not both.")
    expected = expected_by(model)
    with reading(path, "CSV, LIBSVM, IDX, .npy or .npz data"):
        data = _parse(read_bytes(path), label, text, expected, model)
        X = expected.typed(_as_rows(data.X, expected))
        X = model.shaped(X, data.X.shape[1:]) if hasattr(model, "shaped") else X
    with reading(labels or path, "a list of labels"):
        y = data.y if labels is None else parse_labels(read_bytes(labels), X.shape[0])
        if y is not None:
            y = as_labels(y, X.shape[0], getattr(model, "classes_", None))
    return Data(X, y, data.first_index, data.X.shape[1:])


def _parse(
    content: bytes, label: str | None, text: Sequence[str], expected: Expected, model: Any
) -> Data:
    is_zip = content.startswith(b"PK\x03\x04")
    if text and (is_zip or is_array(content) or is_libsvm(content)):
        raise StandoffError("It is not CSV or TSV, so it holds only numbers. Drop --text.")
    if is_zip:
        return Data(*parse_npz(content, label))
    if is_array(content):
        if label is not None:
            raise StandoffError("It is one array. Give its labels as a file, with --labels.")
        return Data(parse_array(content), None)
    if is_libsvm(content):
        if label is not None:
            raise StandoffError("It is LIBSVM, whose lines start with the label. Drop --label.")
        first_index = getattr(model, FIRST_INDEX_ATTRIBUTE, None)
        return Data(*parse_libsvm(content, expected.width, first_index))
    return Data(*parse_table(content, label, text, expected))


def _as_rows(X: Any, expected: Expected) -> Any:
    if len(X.shape) < 2:
        raise StandoffError(
            f"Its array has the shape {X.shape}, not one row per input. "
            "If it holds the labels, give it with --labels."
        )
    if 0 in X.shape:
        raise StandoffError("It has no rows of data. Give a file with at least one.")
    if isinstance(X, np.ndarray):
        if X.dtype.kind not in "biuf":
            raise StandoffError(f"Its rows are {X.dtype}. Save them as real numbers.")
        check_cells(X.size)
        # Whole numbers would send scikit-learn's search down its slow path.
        X = X.reshape(len(X), -1).astype(X.dtype if X.dtype == np.float32 else float, copy=False)
    expected.check_width(X.shape[1])
    return X


def parse_labels(content: bytes, rows: int) -> np.ndarray:
    if is_array(content):
        return parse_array(content)
    lines = [line.strip(' \t"') for line in content.decode("utf-8-sig").splitlines()]
    lines = [line for line in lines if line]
    has_header = len(lines) == rows + 1 and lines[0] not in lines[1:]
    return np.array(lines[has_header:], object)


def as_labels(y: np.ndarray, rows: int, classes: np.ndarray | None) -> np.ndarray:
    if y.shape not in ((rows,), (rows, 1)):
        found = f"{len(y):,} labels" if y.ndim == 1 else f"labels of the shape {y.shape}"
        raise StandoffError(f"It has {found} for {rows:,} rows. Give one label for each row.")
    return natural_labels(y.ravel()) if classes is None else matched_labels(y.ravel(), classes)
