"""Printing, and the wording that commands share."""

import sys
from typing import TYPE_CHECKING

import click

from standoff._core.figures import counted
from standoff._core.inert import inert

if TYPE_CHECKING:
    from standoff._result.result import Result


def show(text: str) -> None:
    """Print a result, to standard output."""
    click.echo(_inert(text, sys.stdout.encoding))


def tell(text: str) -> None:
    """Print progress or a problem, to standard error."""
    click.echo(_inert(text, sys.stderr.encoding), err=True)


def check_line(result: "Result", proved: int) -> str:
    """Say what `check` proved, out of how many rows."""
    if result.smoothing is not None:
        bounds = counted(int((result.lower > 0).sum()), "statistical bound")
        return f"Check passed: fresh noise did not refute the {bounds}. That is no proof."
    line = f"Check passed: {counted(proved, 'lower bound')} re-proved"
    if proved == len(result):
        return f"{line}."
    line += f", for {proved:,} of {counted(len(result), 'row')}"
    # A row that waits for a second try keeps its first bound.
    if unreached := int((result.lower[result._origin.waiting] == 0).sum()):
        line += f"; {unreached:,} {'was' if unreached == 1 else 'were'} not reached"
    if (bare := len(result) - proved - unreached) > 0:
        line += f"; {bare:,} {'has' if bare == 1 else 'have'} no certificate"
    return f"{line}."


def _inert(text: str, encoding: str | None) -> str:
    """Keep a label or a name from steering the terminal, or from failing to print on it."""
    encoding = encoding or "utf-8"
    return inert(text, "\n").encode(encoding, "backslashreplace").decode(encoding)
