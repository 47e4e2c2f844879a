"""`standoff poison`, `degrade`, `harden`, `sanitize` and `extract`.

In each command, `settings` are the options that go to the study as they are.
"""

import json
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

import standoff
from standoff._cli import options
from standoff._cli.delivery import Outputs, deliver, file_options
from standoff._cli.models import open_file, open_model, program_options
from standoff._cli.options import flag, gathered, option, output_option, together
from standoff._cli.terminal import show, tell
from standoff._core.errors import StandoffError, listing

if TYPE_CHECKING:
    from standoff._cli.inputs import Study

_training_options = together(
    click.argument("model_path", metavar="MODEL"),
    click.argument("train_path", metavar="TRAIN"),
    options.loading_options,
    options.reading_options,
    options.labels_option,
)
_valid_labels_option = option("--valid-labels", "FILE", "As --labels, for the validation rows.")
_rule_options = gathered("rules", options.bounds_option, options.target_option)
_poisoning_options = together(
    options.threat_option,
    _rule_options,
    option("--plant", "LABEL", "The only label that added rows may have."),
    option(
        "--length",
        "N",
        "The most words in an added text (default: as in the longest training text).",
        type=float,
    ),
)


def _open_study(given: dict[str, Any], output: Outputs | str | None, *files: str | None) -> "Study":
    """Take the shared options out of `given`, check the output against all inputs, and read."""
    from standoff._cli.inputs import Study
    from standoff._families.trees.read.catboost.models import lacks_settings
    from standoff._io.writing import check_output

    names = "model_path", "train_path", "labels", "threat_path", "norm"
    model_path, train_path, labels, threat_path, norm = (given.pop(name, None) for name in names)
    inputs = model_path, train_path, labels, threat_path, *files
    if isinstance(output, Outputs):
        output.check(*inputs)
    else:
        check_output(output, *inputs)
    model = open_file(model_path, **given.pop("loading"))
    if lacks_settings(model):
        raise StandoffError(
            f"This study refits the model, but {model_path} does not bring the settings that "
            "CatBoost was fitted with. Save the fitted model with skops.io.dump, and give that."
        )
    return Study(model, train_path, labels, given.pop("reading"), threat_path, norm)


def _print(as_json: bool, figures: dict[str, Any], summary: str) -> None:
    if as_json:
        click.echo(json.dumps(figures))
    else:
        show(summary)


def _fields(found: object, *names: str) -> dict[str, Any]:
    return {name: getattr(found, name) for name in names}


@click.command()
@_training_options
@click.argument("data_path", metavar="DATA")
@options.by_option
@_poisoning_options
@option("--budget", "N", "Add at most N rows, and count the verdicts.", type=int)
@option("--refits", "N", "The most for each row (default 40).", default=40)
@options.seed_option
@options.json_option
@output_option("Save the result, for `standoff check`.")
@file_options
def poison(
    data_path: str,
    by: tuple[str, ...],
    rules: dict[str, Any],
    plant: str | None,
    as_json: bool,
    output: str | None,
    files: dict[str, str],
    **settings: Any,
) -> None:
    """Find the fewest added training rows that flip each row.

    MODEL is a model file, and TRAIN holds the labelled rows that it was fitted on. DATA holds the
    rows to flip; it needs no labels.
    """
    from standoff._io.sources import source_of

    outputs = Outputs(output, **files)
    model_path, reading = settings["model_path"], settings["reading"]
    study = _open_study(settings, outputs, data_path)
    try:
        data = study.read(data_path, by=by)
    except StandoffError as error:
        try:
            data = study.read(data_path, by=by, label=None)
        except StandoffError:
            raise error from None
    study.finish()
    outputs.check_room(data)
    settings |= {"threat": study.threat(**rules), "label": study.model_class(plant)}
    settings |= {"ids": data.ids, "by": data.groups or None}
    result = standoff.poison(study.model, *study.train, data.X, data.y, **settings)
    origin = replace(result._origin, source=source_of(model_path, data_path, reading, by))
    deliver(replace(result, _origin=origin), as_json, outputs)


@click.command()
@_training_options
@click.argument("valid_path", metavar="VALID")
@option(
    "--fraction",
    "F",
    "The rows to add, as a share of TRAIN: 0.03 for 3%.",
    type=float,
    required=True,
)
@_valid_labels_option
@_poisoning_options
@option("--refits", "N", "The most in the search (default 100).", default=100)
@options.seed_option
@options.json_option
@output_option("Save the added rows: .csv, .tsv, .xlsx or .parquet.")
def degrade(
    valid_path: str,
    valid_labels: str | None,
    rules: dict[str, Any],
    plant: str | None,
    as_json: bool,
    output: str | None,
    **settings: Any,
) -> None:
    """Add training rows that lower accuracy as far as possible.

    MODEL is a model file, and TRAIN holds the labelled rows that it was fitted on. Accuracy is
    measured on VALID. Added rows stay within each column's range in TRAIN, unless bounds are given.
    """
    from standoff._io.export import export_rows

    column = settings["reading"].get("label", "")
    study = _open_study(settings, output, valid_path, valid_labels)
    valid = study.labelled(valid_path, valid_labels, "--valid-labels")
    study.finish()
    settings |= {"threat": study.threat(**rules), "label": study.model_class(plant)}
    found = standoff.degrade(study.model, *study.train, *valid, **settings)
    if output is not None:
        name = column if column.strip("-0123456789") else "label"
        export_rows(found.X_added, found.y_added, name, output)
        tell(f"Saved {output}")
    figures = _fields(found, "accuracy_before", "accuracy_after", "method", "refits", "note")
    _print(as_json, {"added": len(found.y_added), **figures}, repr(found))


@click.command()
@_training_options
@option("--budget", "B", "The size of change to be safe from.", type=float, required=True)
@options.threat_option
@options.norm_option
@_rule_options
@option("--valid", "FILE", "Rows to choose by (default: a fifth of TRAIN).")
@_valid_labels_option
@option("--test", "FILE", "Rows for the final figures, which choose nothing.")
@option("--test-labels", "FILE", "As --labels, for the test rows.")
@option(
    "--scoring",
    "NAME",
    "What to raise: accuracy (the default), balanced_accuracy, f1_macro or the like.",
    default="accuracy",
)
@option(
    "--max-loss",
    "F",
    "The clean accuracy that may be spent (default 0.02, which is two points).",
    default=0.02,
)
@option("--max-seconds", "S", "The time limit (default 600), or inf.", default=600.0)
@option("--rounds", "N", "The most models from each recipe (default 12).", default=12)
@option("--timeout", "S", "Seconds to measure a row (default 0.05), or inf.", default=0.05)
@options.jobs_option
@options.seed_option
@options.json_option
@output_option("Save the new model, as a skops file.")
def harden(
    budget: float,
    rules: dict[str, Any],
    valid: str | None,
    valid_labels: str | None,
    test: str | None,
    test_labels: str | None,
    jobs: int,
    seed: int,
    as_json: bool,
    output: str | None,
    **settings: Any,
) -> None:
    """Make a model that is proven safe on more rows.

    MODEL is a model file, and TRAIN holds the labelled rows that it was fitted on. Prints clean,
    proven and attacked accuracy before and after, by class. Ctrl-C keeps the best model so far.
    """
    # `standoff.harden` returns only the model, and not the figures that are printed here.
    from standoff._run.refits.training import Training
    from standoff._studies.hardening.harden import hardened

    options.require("--valid", valid, valid_labels=valid_labels)
    options.require("--test", test, test_labels=test_labels)
    study = _open_study(settings, output, valid, valid_labels, test, test_labels)
    training = Training(study.model, *study.train, None, seed)
    checks = valid and study.labelled(valid, valid_labels, "--valid-labels")
    tests = test and training.held_out(*study.labelled(test, test_labels, "--test-labels"), "test")
    study.finish()
    threat = study.threat(**rules)
    found = hardened(training, threat, budget, checks, n_jobs=jobs, tell=tell, **settings)
    study.save(found.model, output)
    found = found.on_test_rows(tests) if tests else found
    _print(as_json, found.as_json(), found.summary())
    for message in found.warnings():
        tell(f"Warning: {message}")


@click.command()
@_training_options
@click.argument("valid_path", metavar="VALID")
@_valid_labels_option
@option(
    "--max-fraction",
    "F",
    "The greatest share of TRAIN that may be flagged (default 0.25).",
    default=0.25,
)
@options.seed_option
@options.json_option
@output_option("Save the refitted model, as a skops file.")
def sanitize(
    valid_path: str, valid_labels: str | None, as_json: bool, output: str | None, **settings: Any
) -> None:
    """Flag the training rows that hurt, and refit without them.

    MODEL is a model file, TRAIN holds the labelled rows under suspicion, and VALID holds rows whose
    labels are trusted. Rows are counted from 0.
    """
    study = _open_study(settings, output, valid_path, valid_labels)
    trusted = study.labelled(valid_path, valid_labels, "--valid-labels")
    study.finish()
    found = standoff.sanitize(study.model, *study.train, *trusted, **settings)
    study.save(found.model, output)
    suspects = found.suspect.nonzero()[0].tolist()
    figures = _fields(found, "accuracy_before", "accuracy_after", "refits", "note")
    listed = f"\nSuspect rows: {listing(suspects, 40)}" if suspects else ""
    _print(as_json, {"suspect": suspects, **figures}, repr(found) + listed)


@click.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("seed_path", metavar="SEED")
@options.loading_options
@options.reading_options
@option(
    "--queries",
    "N",
    "The most rows that the model is given, in all (default 10000).",
    default=10_000,
)
@click.option(
    "--student",
    type=click.Choice(["logistic", "tree", "forest", "network", "knn"]),
    help="The kind of copy. By default a linear model is solved for, and others learned.",
)
@flag("--labels-only", "Do not use the scores of a model file.")
@option("--norm", "NORM", "For the copy's witnesses. `words` reads SEED as messages.")
@options.threshold_option
@program_options
@options.seed_option
@options.json_option
@output_option("Save the copy, as a skops file.")
def extract(
    model_path: str,
    seed_path: str,
    loading: dict[str, Any],
    reading: dict[str, Any],
    student: str | None,
    labels_only: bool,
    norm: str | None,
    program: dict[str, Any],
    as_json: bool,
    output: str | None,
    **settings: Any,
) -> None:
    """Copy a model from its answers, and say how good the copy is.

    MODEL is a model file or, with --program, a command. SEED holds rows or messages like those
    that the model sees. They need no labels: a column named by --label is left out.
    """
    from standoff._cli.inputs import Inputs
    from standoff._io.models import save_model
    from standoff._io.writing import check_output

    check_output(output, model_path, seed_path)
    model = open_model(model_path, program, loading)
    if labels_only and not hasattr(model, "predict"):
        raise StandoffError("--labels-only is for a model that has a predict of its own. Drop it.")
    inputs = Inputs(model, seed_path, None, reading, norm=norm)
    inputs.finish()
    settings["student"] = student and _student(student, settings["seed"])
    victim = _LabelsOnly(model) if labels_only else model
    copy = standoff.extract(victim, inputs.data.X, threat=inputs.threat(), **settings)
    if output is not None:
        save_model(copy.model, output)
        tell(f"Saved {output}")
    agreement = None if math.isnan(copy.agreement) else copy.agreement
    figures = _fields(copy, "queries", "witnesses", "transferred")
    _print(as_json, {"agreement": agreement, **figures}, repr(copy))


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
