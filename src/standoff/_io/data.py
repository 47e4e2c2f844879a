"""Rows and labels from a data file, whose format is told by its content and not its name."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._io.account import Account
from standoff._io.arrays import is_array, parse_array, parse_npz
from standoff._io.delimited import lines_of, number_grid
from standoff._io.expected import Expected, expected_by
from standoff._io.grids import stored_grid
from standoff._io.images import holds_images, read_images
from standoff._io.labels import matched_labels, natural_labels
from standoff._io.libsvm import as_model_takes, is_libsvm, parse_libsvm
from standoff._io.reading import ZIP_START, FilePath, as_utf8, check_cells, read_bytes, reading
from standoff._io.table import parse_table

# `standoff fit` sets this attribute on a model, so that later files are counted as its own was.
FIRST_INDEX_ATTRIBUTE = "libsvm_first_index_"


@dataclass(frozen=True, eq=False)
class Data:
    X: Any  # a float matrix; a DataFrame given names or text; CSR for some LIBSVM; texts
    y: np.ndarray | None
    first_index: int | None = None  # of a LIBSVM file's first column
    shape: tuple[int, ...] | None = None  # of one row, as the file has it
    mail: bool = False  # X is a list of raw messages
    names: list[str] | None = None  # of the files, where each holds one row
    account: Account = field(default_factory=Account)


def read_data(
    path: FilePath,
    *,
    label: str | None = None,
    labels: FilePath | None = None,
    text: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    pixels: tuple[float, float] | None = None,
    first_index: int | None = None,
    model: Any = None,
) -> Data:
    """Read a table, images, LIBSVM, IDX, .npy or .npz. A file may be gzipped.

    label: the column, or the array of an .npz file, that holds the labels.
    labels: a file that holds them instead.
    text: columns of a table that hold categories, however much they look like numbers.
    sheet, encoding: of a workbook; of a text file, if it is not UTF-8.
    pixels: the values of black and white in images. No other values are ever rescaled.
    first_index: of the first column of a LIBSVM file, 0 or 1.
    model: a fitted model, whose columns and classes the rows and labels are matched to.
    """
    check_one_source(label, labels)
    expected, wanted = expected_by(model), [*([label] if label else []), *text]
    account = Account()
    with reading(path, "a table, or LIBSVM, IDX, .npy or .npz data"):
        if os.path.isdir(path) or holds_images(path):
            if wanted:
                raise StandoffError("Images have no columns. Drop --label and --text.")
            X, y, names = read_images(path, pixels, model, labels, account)
            data = Data(X, y, names=names)
        elif pixels is not None:
            raise StandoffError("It is no folder of images, and is not rescaled. Drop --pixels.")
        elif grid := stored_grid(
            content := read_bytes(path), sheet, wanted + (expected.names or []), account
        ):
            data = Data(*parse_table(grid, label, text, expected, account))
        else:
            data = _parse(content, label, text, encoding, first_index, expected, model, account)
        X, shape = expected.typed(_as_rows(data.X, expected)), data.X.shape[1:]
        if hasattr(model, "shaped"):
            X = model.shaped(X, shape)
        elif hasattr(model, "forward") and len(shape) > 1:  # a PyTorch module, from a pickle
            X = X.reshape(-1, *shape)
    data = replace(data, X=X, shape=shape, account=account)
    return with_labels(data, X.shape[0], path, labels, encoding, model)


def check_one_source(label: str | None, labels: FilePath | None) -> None:
    if label is not None and labels is not None:
        raise StandoffError("Give --label or --labels, not both.")


def with_labels(
    data: Data, rows: int, path: FilePath, labels: FilePath | None, encoding: str | None, model: Any
) -> Data:
    """Spell the labels, which are those of the file `labels` if there is one, as the model does."""
    with reading(labels or path, "a list of labels"):
        classes, y = getattr(model, "classes_", None), data.y
        if labels is not None:
            y = _parse_labels(read_bytes(labels), rows, encoding, classes, data.account)
        if y is None:
            return data
        if y.shape not in ((rows,), (rows, 1)):
            found = f"{len(y):,} labels" if y.ndim == 1 else f"labels of the shape {y.shape}"
            raise StandoffError(f"It has {found} for {rows:,} rows. Give one label for each row.")
        if classes is None:
            return replace(data, y=natural_labels(y.ravel()))
        return replace(data, y=matched_labels(y.ravel(), classes))


def _parse(
    content: bytes,
    label: str | None,
    text: Sequence[str],
    encoding: str | None,
    first_index: int | None,
    expected: Expected,
    model: Any,
    account: Account,
) -> Data:
    is_zip = content.startswith(ZIP_START)
    if not (
        is_zip or is_array(content) or is_libsvm(content := as_utf8(content, encoding, account))
    ):
        return Data(*parse_table(number_grid(content, account), label, text, expected, account))
    if text:
        raise StandoffError("It is no table, so it holds only numbers. Drop --text.")
    if is_zip:
        return Data(*parse_npz(content, label, account))
    if is_array(content):
        if label is not None:
            raise StandoffError("It is one array. Give its labels as a file, with --labels.")
        return Data(parse_array(content), None)
    if label is not None:
        raise StandoffError("It is LIBSVM, whose lines start with the label. Drop --label.")
    account.options.add("first_index")
    if first_index is None:
        first_index = getattr(model, FIRST_INDEX_ATTRIBUTE, None)
    rows, y, first_index = parse_libsvm(content, expected.width, first_index, account)
    return Data(as_model_takes(rows, model), y, first_index)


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


def _parse_labels(
    content: bytes, rows: int, encoding: str | None, classes: Any, account: Account
) -> np.ndarray:
    if is_array(content):
        return parse_array(content)
    if (grid := stored_grid(content, None, (), Account())) is None:
        lines = [line.strip(' \t\n"') for line in lines_of(as_utf8(content, encoding, account))]
    elif all(len(cells) == 1 for _, cells in grid.rows(())):
        lines = [cell.strip() for _, (cell,) in grid.rows(())]
    else:
        raise StandoffError("It has more than one column. Give a file of the labels alone.")
    lines = [line for line in lines if line]
    # A label that is taken for a header would move every other to the row above its own.
    known = {*lines[1:], *map(str, () if classes is None else classes)}
    has_header = len(lines) == rows + 1 and lines[0] not in known
    return np.array(lines[has_header:], object)
