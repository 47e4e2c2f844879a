"""Printing, and the wording that commands share."""

import sys
from typing import TYPE_CHECKING

import click

from standoff._core.figures import counted, share_down, share_up
from standoff._core.inert import inert

if TYPE_CHECKING:
    import numpy as np

    from standoff._result.result import Result


def show(text: str) -> None:
    """Print a result, to standard output."""
    click.echo(_inert(text, sys.stdout.encoding))


def tell(text: str) -> None:
    """Print progress or a problem, to standard error."""
    click.echo(_inert(text, sys.stderr.encoding), err=True)


def verdict_line(result: "Result", budget: float) -> str:
    """Say how the rows fare at a budget."""
    verdict = result.verdict(budget)
    safe, broken, undecided = ((verdict == word).sum() for word in ("safe", "broken", "open"))
    share = share_down(safe, len(result))
    share += f" to {share_up(safe + undecided, len(result))}" if undecided else ""
    counts = f"{safe:,} safe, {broken:,} broken, {undecided:,} open"
    if exempt := (at_target(result) & (verdict == "safe")).sum():
        counts += f"; {exempt:,} safe only since they have the target label already"
    name = "Share of rows safe" if result.y is None else "Robust accuracy"
    if result.smoothing is not None:
        name = f"{name}, statistically and for the smoothed model,"
    said = result._limits().in_words(result._origin.budget)  # by the summary
    limits = [line for line in result._limits().in_words(budget) if line not in said]
    return "\n  ".join([f"{name} at budget {budget:g}: {share} ({counts})", *limits])


def at_target(result: "Result") -> "np.ndarray":
    """Mark the rows that have the target label already, and are not misclassified or faults."""
    target = result.threat.target
    has_it = (result.status != "fault") & (target is not None) & (result.label == target)
    return has_it & ~result._misclassified()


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
