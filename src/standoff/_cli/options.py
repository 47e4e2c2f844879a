"""Options that more than one command takes, and the means to declare them in groups."""

import functools
from collections.abc import Callable
from typing import Any

import click

from standoff._core.errors import StandoffError
from standoff._core.options import parsed_number

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def option(names: str, metavar: str | None, help: str, **how: Any) -> Decorator:
    return click.option(*names.split(), metavar=metavar, help=help, **how)


def flag(names: str, help: str) -> Decorator:
    return option(names, None, help, is_flag=True)


def output_option(what: str, required: bool = False) -> Decorator:
    return option("-o --output", "FILE", what, required=required)


def together(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, add: add(inner), options[::-1], command)


def gathered(name: str, *options: Decorator) -> Decorator:
    """Declare options, and hand the command those that were given as one dict, `name`."""
    declare = together(*options)
    keys = [str(parameter.name) for parameter in click.command(declare(lambda: None)).params]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**given: Any) -> Any:
            own = {key: given.pop(key) for key in keys}
            return command(**given, **{name: {k: v for k, v in own.items() if v not in (None, ())}})

        return declare(gathering)

    return decorate


class Number(click.ParamType):
    """A float, or a fraction such as 8/255, whose decimals would fall short of the last step."""

    name = "number"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        if (number := parsed_number(str(value))) is None:
            self.fail(f"{value!r} is not a valid float, or a fraction such as 8/255.", param, ctx)
        return number


def _number_or_text(text: str) -> float | str:
    return text if (number := parsed_number(text)) is None else number


def spelled(name: str) -> str:
    """Return the option that sets a parameter."""
    return f"--{name.replace('_', '-')}"


def require(other: str, given: Any, **options: Any) -> None:
    """Refuse options that do nothing without another, unless that is `given`."""
    for name, value in options.items():
        if value is not None and not given:
            raise StandoffError(f"{spelled(name)} needs {other}. Add that, or drop it.")


# These hold for every data file of a command.
reading_options = gathered(
    "reading",
    option(
        "--label",
        "COL",
        "The column of true labels: its name, or its position from 1 (-1 is the last).",
    ),
    option("--id", "COL", "The column that names the rows. The model is not given it."),
    option(
        "--text",
        "COL",
        "Read this column as categories, even if it looks like numbers. May be repeated. "
        "For a model of texts, the column that holds them (default: the longest).",
        multiple=True,
    ),
    option("--sheet", "NAME", "The sheet of a workbook: its name, or its position from 1."),
    option("--encoding", "NAME", "Of a CSV or text file, such as cp1252 (default UTF-8)."),
    option(
        "--pixels",
        "BLACK WHITE",
        "For a folder of images: the range of a pixel (default 0 255).",
        type=(float, float),
    ),
    option(
        "--first-index",
        "0|1",
        "For a LIBSVM file: the index of the model's first column.",
        type=click.IntRange(0, 1),
    ),
)
labels_option = option(
    "--labels", "FILE", "A file of true labels: IDX, .npy, or text with one per line."
)
by_option = option(
    "--by", "COL", "Split every figure by this column's values. May be repeated.", multiple=True
)
loading_options = gathered(
    "loading",
    flag("--trust-pickle", "Load a MODEL that is a pickle or joblib file, which can run any code."),
    option(
        "--encoder",
        "FOLDER",
        "A sentence-transformers model. MODEL was fitted on what it makes of texts.",
    ),
    option(
        "--missing",
        "VALUE",
        "For XGBoost's own file, which does not record it: the model's marker of a missing "
        "value, as in missing=0, or nan. It is not the threat's cost of filling a blank.",
        type=float,
    ),
)

threat_option = option(
    "--threat threat_path",
    "FILE",
    "A TOML file of the changes allowed. Other options replace its keys.",
)
norm_option = option("--norm", "NORM", "l2 (the default), l1, linf, l0, patch or words.")
bounds_option = option("--bounds", "LOW HIGH", "Keep every column inside.", type=(float, float))
target_option = option("--target", "LABEL", "Count only flips to this label.")
threshold_option = option(
    "--threshold",
    "T",
    "Two classes: predict the second where its probability (else its score) is at least T. "
    "For a regressor, a flip is a crossing of T.",
    type=float,
)
arithmetic_option = click.option(
    "--arithmetic",
    type=click.Choice(["model", "real"]),
    default="model",
    help="real: prove a network's weights in exact arithmetic, without its own rounding.",
)

# What `measure` is asked, and so also what `inspect` answers for.
question_options = together(
    threat_option,
    norm_option,
    bounds_option,
    option(
        "--scale",
        "SCALE",
        "The change that costs 1: a number, std, iqr, range or relative.",
        type=lambda text: _number_or_text(text.lower()),
    ),
    gathered(
        "grid",
        flag("--integer", "Keep every number whole."),
        option(
            "--step",
            "STEP",
            "Keep every number on a grid from its lower bound, such as 1/255. Image files have "
            "their own by default.",
            type=Number(),
        ),
        flag(
            "--no-grid", "Let the pixels of image files take any value, not only those of a file."
        ),
    ),
    gathered(
        "edits",
        option("--substitute", "FILE", "For texts: a table of the synonyms that words may take."),
        flag("--typos", "For texts: a word may have one letter mistyped."),
        option(
            "--protect protected",
            "WORD",
            "Leave this word unedited. May be repeated.",
            multiple=True,
        ),
    ),
    target_option,
    threshold_option,
    option(
        "--tolerance",
        "T",
        "For a regressor: a flip is a move of the prediction by more than T, such as 5 or 10%.",
        type=_number_or_text,
    ),
    arithmetic_option,
    option(
        "--output",
        "NAME_OR_POSITION",
        "Which of a network's or a regressor's outputs is the prediction. Positions count from 0.",
    ),
)
smooth_option = option(
    "--smooth sigma",
    "SIGMA",
    "Measure the model's majority vote under Gaussian noise of this standard deviation. The "
    "bounds are statistical, from up to --queries samples a row.",
    type=Number(),
)

_SEEDS = click.IntRange(0, 2**32 - 1)
jobs_option = option("--jobs", "N", "Threads (default: one per core).", default=-1)
seed_option = option(
    "--seed", "N", "The seed of random choices (default 0).", type=_SEEDS, default=0
)
json_option = flag("--json as_json", "Print the result as JSON.")
markdown_option = option("--markdown", "FILE", "Write the summary as Markdown, for a pull request.")
