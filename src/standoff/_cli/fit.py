"""`standoff fit`."""

import warnings
from typing import TYPE_CHECKING, Any

import click

from standoff._cli import options
from standoff._cli.confusion import confusion_text
from standoff._cli.fit_network import NETWORKS, OWNERS, fit_network, network_options
from standoff._cli.terminal import show
from standoff._core.errors import StandoffError, listing
from standoff._core.figures import counted

if TYPE_CHECKING:
    from standoff._cli.recipes import Columns
    from standoff._cli.validation import Folds

_KINDS = ("knn", "svm", "logistic", "bayes", "tree", "forest", *NETWORKS, "spam")
_KIND_OF_SETTING = {
    "neighbors": "knn",
    "multiclass": "svm",
    "spam": "spam",
    "ham": "spam",
    **OWNERS,
}


@click.command()
@click.argument("kind", type=click.Choice(_KINDS), metavar="KIND")
@click.argument("train", required=False)
@options.reading_options
@options.labels_option
@click.option("--spam", multiple=True, metavar="PATH", help="spam: an mbox or folder of spam.")
@click.option("--ham", multiple=True, metavar="PATH", help="spam: the same for good mail.")
@click.option(
    "-k",
    "--neighbors",
    type=click.IntRange(min=1),
    metavar="K",
    help="knn: how many vote (default 1).",
)
@click.option(
    "--multiclass",
    type=click.Choice(["one-vs-all", "all-vs-all"]),
    help="svm: one machine per class (the default), or per pair of classes.",
)
@network_options
@options.seed_option
@options.output_option("The skops file to write; for cnn, ONNX.", required=True)
def fit(
    kind: str,
    train: str | None,
    reading: dict[str, Any],
    labels: str | None,
    seed: int,
    output: str,
    **settings: Any,
) -> None:
    """Fit a model, for when you have only data, and print its cross-validated accuracy.

    KIND is knn, svm, logistic, bayes, tree, forest, mlp or cnn. TRAIN is a table (CSV, TSV,
    Excel or Parquet), a folder of images, or LIBSVM, IDX, .npy or .npz. Encoding and scaling are
    part of the model, so measure it in the same units.

    KIND spam is naive Bayes on words. Its TRAIN is a table of labelled texts, or a folder that
    holds mail sorted into spam and the rest. Or give --spam and --ham, as often as needed.
    """
    settings = {name: value for name, value in settings.items() if value not in (None, ())}
    _check_settings(kind, settings)
    if kind == "spam":
        return _fit_spam(train, output, seed, labels=labels, **reading, **settings)
    if train is None:
        raise click.UsageError("Missing argument 'TRAIN'.")
    from sklearn.exceptions import ConvergenceWarning

    from standoff._cli.inputs import require_used, tell_skipped
    from standoff._cli.recipes import RECIPES, Columns
    from standoff._cli.validation import Folds
    from standoff._io.data import FIRST_INDEX_ATTRIBUTE, read_data
    from standoff._io.models import save_model
    from standoff._io.writing import check_output

    check_output(output, train, labels)
    data = read_data(train, labels=labels, **reading)
    require_used(reading, data.account.options)
    tell_skipped(train, data)
    X, y, columns = data.X, _checked_labels(data.y, train), Columns(data.X)
    _check_columns(columns, train)
    if kind in NETWORKS:
        return fit_network(kind, data, y, seed, output, settings)
    candidates = RECIPES[kind](columns, seed, **settings)
    folds = Folds(X, y, X.nnz / len(y) if columns.is_sparse else columns.encoded_width, seed)
    with warnings.catch_warnings():
        # The passes are capped on purpose, and the accuracy below says how well that went.
        warnings.simplefilter("ignore", ConvergenceWarning)
        chosen = folds.best(candidates)
        model = candidates[chosen].fit(X, y)
        if data.first_index is not None:
            setattr(model, FIRST_INDEX_ATTRIBUTE, data.first_index)
        save_model(model, output)
        worded = f" ({len(columns.text):,} of text)" if columns.text else ""
        validated = ", chosen on a validation split" if len(candidates) > 1 and folds.count else ""
        show(
            f"Fitted {kind} on {counted(len(y), 'row')} of {counted(X.shape[1], 'column')}{worded}"
            f", with {len(model.classes_):,} classes: {listing(model.classes_, 10)}.\n"
            f"Model: {chosen}{validated}.\nSaved {output}"
        )
        show(_scores(model, folds, len(y), settings.get("neighbors", 1)))


def _fit_spam(
    train: str | None, output: str, seed: int, ham: Any = (), spam: Any = (), **columns: Any
) -> None:
    from standoff._cli.inputs import require_used, tell_skipped
    from standoff._cli.spam import fit_spam, training_texts
    from standoff._io.writing import check_output

    check_output(output, train, columns["labels"], *ham, *spam)
    data = training_texts(train, ham, spam, **columns)
    require_used(columns, data.account.options)
    tell_skipped(train or "The mail", data)
    fit_spam(data, seed, output)


def _check_settings(kind: str, settings: dict[str, Any]) -> None:
    for name in settings:
        if kind not in (owner := _KIND_OF_SETTING[name]).split(" and "):
            raise StandoffError(f"--{name.replace('_', '-')} is for {owner}, not {kind}. Drop it.")


def _checked_labels(y: Any, path: str) -> Any:
    if y is None:
        raise StandoffError(f"Say where the labels of {path} are, with --label or --labels.")
    advice = "Check which column or file holds the labels."
    if y.dtype.kind == "f":
        raise StandoffError(
            f"{path}: Its labels include {y[(y % 1).argmax()]}, a measurement and not a class. "
            + advice
        )
    classes = len(set(y.tolist()))
    if classes == 1:
        raise StandoffError(f"{path}: Every row has the label {listing(y[:1])}. {advice}")
    if classes > max(1000, len(y) // 2):
        raise StandoffError(f"{path}: Its {len(y):,} rows have {classes:,} labels. {advice}")
    return y


def _check_columns(columns: "Columns", path: str) -> None:
    import numpy as np

    from standoff._io.reading import MOST_CELLS

    X, rows = columns.X, columns.X.shape[0]

    def name(position: int) -> str:
        spelled = X.columns[position] if hasattr(X, "columns") else None
        return repr(spelled) if isinstance(spelled, str) else str(position + 1)

    if (infinite := np.isinf(columns.numbers)).any():
        first = np.argwhere(infinite)[0]
        row, k = (axis[first[0]] for axis in X.tocoo().coords) if columns.is_sparse else first
        raise StandoffError(
            f"{path}: Data row {row + 1:,} has an infinite value in column "
            f"{name(columns.numeric[k])}. Mend or remove such rows."
        )
    for position, size in zip(columns.text, columns.sizes, strict=True):
        if size == 0:
            raise StandoffError(f"{path}: Column {name(position)} is empty. Remove it.")
        problem = f"Column {name(position)} has {size:,} different values in {rows:,} rows."
        advice = "If it holds names, dates or free text, remove it."
        if size == max(columns.sizes) and rows * columns.encoded_width > MOST_CELLS:
            raise StandoffError(f"{path}: {problem} That is too many to encode. {advice}")
        if size > max(20, rows // 2):
            warnings.warn(f"{problem} Each becomes a category. {advice}", stacklevel=2)


def _scores(model: Any, folds: "Folds", rows: int, rows_needed: int) -> str:
    if folds.count == 0 or folds.fewest_training_rows < rows_needed:
        return "There are too few rows to cross-validate."
    true, predicted = folds.predictions(model)
    scope = f"a sample of {len(true):,} rows" if len(folds.y) < rows else f"{len(true):,} rows"
    if folds.alone:
        scope += f", leaving out {counted(folds.alone, 'class', 'classes')} of one row"
    accuracy = (true == predicted).mean()
    matrix = confusion_text(true.tolist(), predicted.tolist(), model.classes_.tolist())
    return f"Cross-validated accuracy: {accuracy:.1%} ({folds.count} folds, {scope})\n{matrix}"
