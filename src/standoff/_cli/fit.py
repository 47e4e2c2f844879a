"""`standoff fit`."""

from typing import Any

import click

from standoff._cli.options import label_option, labels_option
from standoff._cli.terminal import counted, show
from standoff._core.errors import StandoffError, listing


def _fit_knn(X: Any, y: Any, *, neighbors: int) -> Any:
    from sklearn.neighbors import KNeighborsClassifier

    if neighbors > len(y):
        raise StandoffError(f"-k is {neighbors:,}, but there are {len(y):,} rows. Lower it.")
    return KNeighborsClassifier(neighbors).fit(X, y)


_KINDS = {"knn": _fit_knn}


@click.command()
@click.argument("kind", type=click.Choice(list(_KINDS)), metavar="KIND")
@click.argument("train")
@label_option
@labels_option
@click.option(
    "-k",
    "--neighbors",
    type=click.IntRange(min=1),
    default=1,
    show_default=True,
    metavar="K",
    help="How many neighbours vote.",
)
@click.option("-o", "--output", required=True, metavar="FILE", help="The skops file to write.")
def fit(
    kind: str, train: str, label: str | None, labels: str | None, output: str, **settings: Any
) -> None:
    """Fit a model, for when you have only data.

    KIND is knn, for nearest neighbours. TRAIN is CSV, TSV, LIBSVM, IDX, .npy or .npz.
    Columns are used as they are, with no scaling.
    """
    from standoff._files.data import FIRST_INDEX_ATTRIBUTE, read_data
    from standoff._files.models import save_model
    from standoff._files.writing import check_output

    check_output(output, train, labels)
    data = read_data(train, label=label, labels=labels)
    _check_training_data(data.X, data.y, train)
    model = _KINDS[kind](data.X, data.y, **settings)
    if data.first_index is not None:
        setattr(model, FIRST_INDEX_ATTRIBUTE, data.first_index)
    save_model(model, output)
    rows, columns = data.X.shape
    show(
        f"Fitted {kind} on {counted(rows, 'row')} of {counted(columns, 'column')}, with "
        f"{counted(len(model.classes_), 'class', 'classes')}: {listing(model.classes_, 10)}.\n"
        f"Saved {output}"
    )


def _check_training_data(X: Any, y: Any, path: str) -> None:
    import numpy as np
    from scipy import sparse

    if y is None:
        raise StandoffError(f"Say where the labels of {path} are, with --label or --labels.")
    if y.dtype.kind == "f":
        raise StandoffError(
            f"{path}: Its labels include {y[(y % 1).argmax()]}, a measurement and not a class. "
            "Check which column or file holds the labels."
        )
    rows, columns = (X - X if sparse.issparse(X) else ~np.isfinite(np.asarray(X))).nonzero()
    if len(rows):
        column = repr(X.columns[columns[0]]) if hasattr(X, "columns") else columns[0] + 1
        raise StandoffError(
            f"{path}: Data row {rows[0] + 1:,} has an empty or infinite value in column {column}. "
            "Fill in or remove such rows."
        )
