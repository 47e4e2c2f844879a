"""The options that make MODEL a program to run, and not a file to load."""

import shlex
from typing import Any

import click

from standoff._cli.options import gathered
from standoff._core.errors import StandoffError

program_options = gathered(
    "program",
    program={
        "is_flag": True,
        "help": "MODEL is a command that reads inputs and prints a label for each. "
        "No shell is used.",
    },
    feed={
        "type": click.Choice(["lines", "mbox", "each"]),
        "help": "What the program reads: CSV rows or messages, one to a line (the default); a "
        "mailbox; or one input per run.",
    },
    prints={
        "type": click.Choice(["label", "first-word", "scores"]),
        "help": "What each printed line is: a label (the default); a label and then more; or a "
        "score for each class.",
    },
    exit_codes={"metavar": "N,N", "help": "The program's statuses that are no error (default 0)."},
    time_limit={
        "type": click.FloatRange(0, min_open=True),
        "metavar": "S",
        "help": "Seconds that one run of the program may take (default 60).",
    },
)


def open_model(model: str, program: dict[str, Any], trust_pickle: bool) -> Any:
    """Return the model in a file, or the function that runs a command."""
    from standoff._files.models import load_model
    from standoff._files.program import Program

    settings = dict(program)
    if not settings.pop("program"):
        for name in settings:
            option = name.replace("_", "-")
            raise StandoffError(f"--{option} is for a program. Add --program, or drop it.")
        return load_model(model, trust_pickle)
    if "time_limit" in settings:
        settings["seconds"] = settings.pop("time_limit")
    try:
        settings["exit_codes"] = [int(code) for code in settings.get("exit_codes", "0").split(",")]
    except ValueError:
        raise StandoffError("--exit-codes takes whole numbers, such as 0,1,2.") from None
    try:
        return Program(shlex.split(model), **settings)
    except ValueError as error:
        raise StandoffError(f"Cannot split the command into words: {error}. Mend it.") from None
