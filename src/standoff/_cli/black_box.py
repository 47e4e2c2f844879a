"""The options that make MODEL a program to run, and not a file to load."""

import functools
import shlex
from collections.abc import Callable
from typing import Any

import click

from standoff._core.errors import StandoffError

_OPTIONS = (
    click.option(
        "--program",
        is_flag=True,
        help="MODEL is a command that reads inputs and prints a label for each. No shell is used.",
    ),
    click.option(
        "--feed",
        type=click.Choice(["lines", "mbox", "each"]),
        help="What the program reads: CSV rows or messages, one to a line (the default); a "
        "mailbox; or one input per run.",
    ),
    click.option(
        "--prints",
        type=click.Choice(["label", "first-word", "scores"]),
        help="What each printed line is: a label (the default); a label and then more; or a "
        "score for each class.",
    ),
    click.option(
        "--exit-codes", metavar="N,N", help="The program's statuses that are no error (default 0)."
    ),
    click.option(
        "--time-limit",
        type=click.FloatRange(0, min_open=True),
        metavar="S",
        help="Seconds that one run of the program may take (default 60).",
    ),
)


def program_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options. The command gets `program`: None, or the settings for `open_model`."""

    @functools.wraps(command)
    def gathered(program: bool, **options: Any) -> None:
        given = {name: options.pop(name) for name in ("feed", "prints", "exit_codes", "time_limit")}
        given = {name: value for name, value in given.items() if value is not None}
        if given and not program:
            name = next(iter(given)).replace("_", "-")
            raise StandoffError(f"--{name} is for a program. Add --program, or drop it.")
        command(program=given if program else None, **options)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), gathered)


def open_model(model: str, program: dict[str, Any] | None) -> Any:
    """Return the model in a file, or the function that runs a command."""
    if program is None:
        from standoff._files.models import load_model

        return load_model(model)
    from standoff._files.program import Program

    settings = dict(program)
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
