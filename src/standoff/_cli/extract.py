"""`standoff extract`."""

import json
import math
from typing import Any

import click

from standoff._cli import options
from standoff._cli.models import open_model, program_options
from standoff._cli.terminal import show, tell
from standoff._core.errors import StandoffError

_STUDENTS = ("logistic", "tree", "forest", "network", "knn")


@click.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("seed_path", metavar="SEED")
@options.loading_options
@options.reading_options
@click.option(
    "--queries",
    default=10_000,
    metavar="N",
    help="The most rows that the model is given, in all (default 10000).",
)
@click.option(
    "--student",
    type=click.Choice(_STUDENTS),
    help="The kind of copy. By default a linear model is solved for, and others learned.",
)
@click.option("--labels-only", is_flag=True, help="Do not use the scores of a model file.")
@click.option(
    "--norm", metavar="NORM", help="For the copy's witnesses. `words` reads SEED as messages."
)
@options.threshold_option
@program_options
@options.seed_option
@options.json_option
@options.output_option("Save the copy, as a skops file.")
def extract(
    model_path: str,
    seed_path: str,
    loading: dict[str, Any],
    reading: dict[str, Any],
    queries: int,
    student: str | None,
    labels_only: bool,
    norm: str | None,
    threshold: float | None,
    program: dict[str, Any],
    seed: int,
    as_json: bool,
    output: str | None,
) -> None:
    """Copy a model from its answers, and say how good the copy is.

    MODEL is a model file or, with --program, a command. SEED holds rows or messages like those
    that the model sees. They need no labels: a column named by --label is left out.
    """
    import standoff
    from standoff._cli.inputs import Inputs
    from standoff._io.models import save_model
    from standoff._io.writing import check_output

    check_output(output, model_path, seed_path)
    model = open_model(model_path, program, loading)
    if labels_only and not hasattr(model, "predict"):
        raise StandoffError("--labels-only is for a model that has a predict of its own. Drop it.")
    inputs = Inputs(model, seed_path, None, reading, norm=norm)
    inputs.finish()
    copy = standoff.extract(
        _LabelsOnly(model) if labels_only else model,
        inputs.data.X,
        queries=queries,
        student=None if student is None else _student(student, seed),
        threat=inputs.threat(),
        threshold=threshold,
        seed=seed,
    )
    if output is not None:
        save_model(copy.model, output)
        tell(f"Saved {output}")
    if as_json:
        figures = {name: getattr(copy, name) for name in ("queries", "witnesses", "transferred")}
        agreement = None if math.isnan(copy.agreement) else copy.agreement
        click.echo(json.dumps({"agreement": agreement, **figures}))
    else:
        show(repr(copy))


class _LabelsOnly:
    def __init__(self, model: Any) -> None:
        for name in ("predict", "classes_", "feature_names_in_", "n_features_in_"):
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))


def _student(kind: str, seed: int) -> Any:
    from sklearn import ensemble, linear_model, neighbors, neural_network, tree
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler(with_mean=False)  # the rows may be sparse
    return {
        "logistic": make_pipeline(scaler, linear_model.LogisticRegression(C=1e3, max_iter=500)),
        "tree": tree.DecisionTreeClassifier(criterion="entropy", random_state=seed),
        "forest": ensemble.RandomForestClassifier(random_state=seed),
        "network": make_pipeline(scaler, neural_network.MLPClassifier((64, 64), random_state=seed)),
        "knn": neighbors.KNeighborsClassifier(1),
    }[kind]
