"""Rows and labels from a data file, whose format is told by its content and not its name."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError
from standoff._io.arrays import is_array, parse_array, parse_npz
from standoff._io.delimited import lines_of, number_grid
from standoff._io.images import Pixels, holds_images, read_images
from standoff._io.introspection import Expected, expected_by
from standoff._io.labels import matched_labels, natural_labels
from standoff._io.libsvm import is_libsvm, parse_libsvm
from standoff._io.names import as_names, group_column
from standoff._io.reading import (
    ZIP_START,
    Account,
    FilePath,
    ReadOptions,
    check_cells,
    read_bytes,
    reading,
)
from standoff._io.stored_tables import stored_grid
from standoff._io.table import parse_table


@dataclass(frozen=True, eq=False)
class Data:
    X: Any  # a float matrix; a DataFrame given names or text; CSR for some LIBSVM; texts
    y: np.ndarray | None
    first_index: int | None = None  # of a LIBSVM file's first column
    ids: Any = None  # a Series: the column of IDs, or the names of image files
    groups: dict[str, Any] = field(default_factory=dict)
    shape: tuple[int, ...] | None = None  # of one row, as the file has it
    mail: bool = False  # X is a list of raw messages
    pixels: Pixels | None = None  # of image files
    account: Account = field(default_factory=Account)


def read_data(path: FilePath, **given: Any) -> Data:
    """Read a table, images, LIBSVM, IDX, .npy or .npz. The keywords are those of `ReadOptions`."""
    options = ReadOptions(**given)
    model, expected = options.model, expected_by(options.model)
    with reading(path, "a table, or LIBSVM, IDX, .npy or .npz data"):
        data = _read(path, options, expected)
        X, shape = expected.typed(_as_rows(data.X, expected)), data.X.shape[1:]
        if hasattr(model, "shaped"):
            X = model.shaped(X, shape)
        elif len(shape) > 1 and (hasattr(model, "forward") or getattr(model, "shape", None)):
            X = X.reshape(-1, *shape)  # for a PyTorch module from a pickle, or an image pipeline
    return with_labels(replace(data, X=X, shape=shape), X.shape[0], path, options)


def with_labels(data: Data, rows: int, path: FilePath, options: ReadOptions) -> Data:
    """Spell the labels, which are those of `options.labels` if it is given, as the model does."""
    with reading(options.labels or path, "a list of labels"):
        classes, y = getattr(options.model, "classes_", None), data.y
        if options.labels is not None:
            y = _parse_labels(read_bytes(options.labels), rows, options)
        if y is not None:
            if y.shape not in ((rows,), (rows, 1)):
                found = f"{len(y):,} labels" if y.ndim == 1 else f"labels of the shape {y.shape}"
                raise StandoffError(
                    f"It has {found} for {rows:,} rows. Give one label for each row."
                )
            if options.are_values or (options.are_values is None and len(set(y.ravel())) > 2):
                classes = None
            y = natural_labels(y.ravel()) if classes is None else matched_labels(y.ravel(), classes)
    return replace(data, y=y, account=options.account)


def from_table(
    X: Any, y: np.ndarray | None, naming: list[tuple[str, list[str]]], options: ReadOptions
) -> Data:
    """`naming` has the heading and the cells of each column in `options.naming`."""
    ids = pd.Series(as_names(naming[0][1]), name=naming[0][0]) if options.id else None
    texts = {str(name).casefold() for name in options.text}
    groups = {
        name: group_column(name, cells, name.casefold() in texts)
        for name, cells in naming[bool(options.id) :]
    }
    return Data(X, y, ids=ids, groups=groups)


def _read(path: FilePath, options: ReadOptions, expected: Expected) -> Data:
    if os.path.isdir(path) or holds_images(path):
        if options.columns:
            raise StandoffError("Images have no columns. Drop --label, --text, --id and --by.")
        X, y, names, pixels = read_images(path, options)
        return Data(X, y, ids=pd.Series(names, name="file"), pixels=pixels)
    if options.pixels is not None:
        raise StandoffError("It is no folder of images, and is not rescaled. Drop --pixels.")
    content = read_bytes(path)
    if grid := stored_grid(content, options.columns + (expected.names or []), options):
        return from_table(*parse_table(grid, options, expected), options)
    is_zip = content.startswith(ZIP_START)
    if not (is_zip or is_array(content) or is_libsvm(content := options.as_utf8(content))):
        grid = number_grid(content, options.account)
        return from_table(*parse_table(grid, options, expected), options)
    if options.naming:
        raise StandoffError("It is no table, so it has no columns of names. Drop --id and --by.")
    if options.text:
        raise StandoffError("It is no table, so it holds only numbers. Drop --text.")
    if is_zip:
        return Data(*parse_npz(content, options.label, options.account))
    if is_array(content):
        if options.label is not None:
            raise StandoffError("It is one array. Give its labels as a file, with --labels.")
        return Data(parse_array(content), None)
    if options.label is not None:
        raise StandoffError("It is LIBSVM, whose lines start with the label. Drop --label.")
    return Data(*parse_libsvm(content, expected.width, options))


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
        # Integers would send scikit-learn's search down its slow path.
        X = X.reshape(len(X), -1).astype(X.dtype if X.dtype == np.float32 else float, copy=False)
    expected.check_width(X.shape[1])
    return X


def _parse_labels(content: bytes, rows: int, options: ReadOptions) -> np.ndarray:
    if is_array(content):
        return parse_array(content)
    if (grid := stored_grid(content, (), ReadOptions())) is None:
        lines = [line.strip(' \t\n"') for line in lines_of(options.as_utf8(content))]
    elif all(len(cells) == 1 for _, cells in grid.rows(())):
        lines = [cell.strip() for _, (cell,) in grid.rows(())]
    else:
        raise StandoffError("It has more than one column. Give a file of the labels alone.")
    lines = [line for line in lines if line]
    # A label that is taken for a header would move every other to the row above its own.
    has_header = len(lines) == rows + 1 and lines[0] not in {*lines[1:], *map(str, options.classes)}
    return np.array(lines[has_header:], object)
