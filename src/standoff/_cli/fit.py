"""`standoff fit`: its options. `recipes`, `fit_network` and `spam` do the fitting."""

from typing import Any

import click

from standoff._cli import options
from standoff._cli.options import option
from standoff._core.errors import StandoffError

_NETWORKS = ("mlp", "cnn")
_KINDS = ("knn", "svm", "logistic", "bayes", "tree", "forest", *_NETWORKS, "spam")
# Any other setting is for both kinds of network.
_KIND_OF_SETTING = {"neighbors": "knn", "multiclass": "svm", "spam": "spam", "ham": "spam"}
_KIND_OF_SETTING |= dict.fromkeys(("channels", "pooling", "shape"), "cnn")


class _Sizes(click.ParamType):
    name = "N,N"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[int, ...]:
        parts = value.replace("x", ",").split(",")
        return tuple(click.IntRange(1, 1 << 16).convert(part, param, ctx) for part in parts)


def _setting(name: str, values: click.ParamType, help: str) -> options.Decorator:
    return click.option(name, type=values, help=help)


@click.command()
@click.argument("kind", type=click.Choice(_KINDS), metavar="KIND")
@click.argument("train", required=False)
@options.reading_options
@options.labels_option
@option("--spam", "PATH", "spam: an mbox or folder of spam.", multiple=True)
@option("--ham", "PATH", "spam: the same for good mail.", multiple=True)
@option("-k --neighbors", "K", "knn: how many vote (default 1).", type=click.IntRange(1))
@_setting(
    "--multiclass",
    click.Choice(["one-vs-all", "all-vs-all"]),
    "svm: one machine per class (the default), or per pair of classes.",
)
@_setting(
    "--hidden", _Sizes(), "mlp, cnn: the widths of the dense layers (default 64,64; cnn: 64)."
)
@_setting("--channels", _Sizes(), "cnn: the channels of each convolution (default 8,16).")
@_setting(
    "--pooling", click.Choice(["max", "average"]), "cnn: after each convolution (default max)."
)
@_setting("--shape", _Sizes(), "cnn: the shape of a flat row's image, as 28,28 or 3,32,32.")
@_setting("--epochs", click.IntRange(1), "mlp, cnn: passes over the rows (default 4; more if few).")
@_setting("--batch-size", click.IntRange(1), "mlp, cnn: rows in a minibatch (default 64).")
@_setting("--optimizer", click.Choice(["adam", "momentum"]), "mlp, cnn (default adam).")
@_setting("--learning-rate", click.FloatRange(0, 100, min_open=True), "mlp, cnn.")
@_setting("--weight-decay", click.FloatRange(0, 100), "mlp, cnn (default 0.0001).")
@_setting("--dropout", click.FloatRange(0, 1, max_open=True), "mlp, cnn (default 0; cnn: 0.1).")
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
    for name in settings:
        if kind not in (owner := _KIND_OF_SETTING.get(name, "mlp and cnn")).split(" and "):
            raise StandoffError(f"{options.spelled(name)} is for {owner}, not {kind}. Drop it.")
    if train is None and kind != "spam":
        raise click.UsageError("Missing argument 'TRAIN'.")
    from standoff._cli import fit_network, recipes, spam
    from standoff._cli.inputs import require_used, tell_skipped
    from standoff._io.data import read_data
    from standoff._io.writing import check_output

    check_output(output, train, labels, *settings.get("ham", ()), *settings.get("spam", ()))
    if train is None or kind == "spam":
        data = spam.training_texts(train, labels=labels, **reading, **settings)
    else:
        data = read_data(train, labels=labels, **reading)
    require_used(reading, data.account.options)
    tell_skipped(train or "The mail", data)
    if train is None or kind == "spam":
        return spam.fit_spam(data, seed, output)
    y, columns = recipes.checked_labels(data.y, train), recipes.Columns(data.X)
    columns.check(train)
    if kind in _NETWORKS:
        return fit_network.fit_network(kind, data, y, seed, output, settings)
    recipes.fit_best(kind, columns, y, data.first_index, seed, output, settings)
