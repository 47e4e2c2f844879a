"""Options that more than one command takes."""

import functools
from collections.abc import Callable
from typing import Any

import click

from standoff._core.errors import StandoffError

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def together(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, add: add(inner), options[::-1], command)


def gathered(name: str, **options: dict[str, Any]) -> Decorator:
    """Declare options, and hand the command those that were given as one dict, `name`."""
    declared = (click.option(f"--{key.replace('_', '-')}", **how) for key, how in options.items())
    declare = together(*declared)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**given: Any) -> Any:
            own = {key: given.pop(key) for key in options}
            return command(**given, **{name: {k: v for k, v in own.items() if v not in (None, ())}})

        return declare(gathering)

    return decorate


# These hold for every data file of a command.
reading_options = gathered(
    "reading",
    label={
        "metavar": "COL",
        "help": "The column of true labels: its name, or its position from 1 (-1 is the last).",
    },
    text={
        "multiple": True,
        "metavar": "COL",
        "help": "Read this column as categories, even if it looks like numbers. May be repeated. "
        "For a model of texts, the column that holds them (default: the longest).",
    },
    sheet={"metavar": "NAME", "help": "The sheet of a workbook: its name, or its position from 1."},
    encoding={"metavar": "NAME", "help": "Of a CSV or text file, such as cp1252 (default UTF-8)."},
    pixels={
        "type": (float, float),
        "metavar": "BLACK WHITE",
        "help": "For a folder of images: the range of a pixel (default 0 255).",
    },
    first_index={
        "type": click.IntRange(0, 1),
        "metavar": "0|1",
        "help": "For a LIBSVM file: the index of the model's first column.",
    },
)
labels_option = click.option(
    "--labels", metavar="FILE", help="A file of true labels: IDX, .npy, or text with one per line."
)
loading_options = gathered(
    "loading",
    trust_pickle={
        "is_flag": True,
        "help": "Load a MODEL that is a pickle or joblib file, which can run any code.",
    },
    missing={
        "type": float,
        "metavar": "VALUE",
        "help": "For XGBoost's own file, which does not record it: the model's marker of a missing "
        "value, as in missing=0, or nan. It is not the threat's cost of filling a blank.",
    },
)

threat_option = click.option(
    "--threat",
    "threat_path",
    metavar="FILE",
    help="A TOML file of the changes allowed. Other options replace its keys.",
)
norm_option = click.option(
    "--norm", metavar="NORM", help="l2 (the default), l1, linf, l0, patch or words."
)
bounds_option = click.option(
    "--bounds", type=(float, float), metavar="LOW HIGH", help="Keep every column inside."
)
target_option = click.option("--target", metavar="LABEL", help="Count only flips to this label.")
threshold_option = click.option(
    "--threshold",
    type=float,
    metavar="T",
    help="Two classes: predict the second where its probability (else its score) is at least T.",
)

jobs_option = click.option(
    "--jobs", default=-1, metavar="N", help="Threads (default: one per core)."
)
seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="The seed of random choices (default 0).",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def require(other: str, given: Any, **options: Any) -> None:
    """Refuse options that do nothing without another, unless that is `given`."""
    for name, value in options.items():
        if value is not None and not given:
            raise StandoffError(f"--{name.replace('_', '-')} needs {other}. Add that, or drop it.")


def output_option(what: str, required: bool = False) -> Decorator:
    return click.option("-o", "--output", required=required, metavar="FILE", help=what)


# Of the studies of training.
training_options = together(
    click.argument("model_path", metavar="MODEL"),
    click.argument("train_path", metavar="TRAIN"),
    loading_options,
    reading_options,
    labels_option,
)
valid_labels_option = click.option(
    "--valid-labels", metavar="FILE", help="As --labels, for the validation rows."
)
planting_options = together(
    threat_option,
    bounds_option,
    target_option,
    click.option("--plant", metavar="LABEL", help="The only label that added rows may have."),
    click.option(
        "--length",
        type=float,
        metavar="N",
        help="The most words in an added text (default: as in the longest training text).",
    ),
)
