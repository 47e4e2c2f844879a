"""Printing, and the wording that commands share."""

import sys
from typing import TYPE_CHECKING

import click

from standoff._core.figures import counted, share_down, share_up
from standoff._core.inert import inert

if TYPE_CHECKING:
    from standoff._core.result import Result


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
    name = "Share of rows safe" if result.y is None else "Robust accuracy"
    return f"{name} at budget {budget:g}: {share} ({counts})"


def check_line(proved: int, skipped: int) -> str:
    """Say what `check` did."""
    line = f"Check passed: {counted(proved, 'lower bound')} re-proved"
    return f"{line}, {skipped:,} skipped for want of a certificate." if skipped else f"{line}."


def _inert(text: str, encoding: str | None) -> str:
    """Keep a label or a name from steering the terminal, or from failing to print on it."""
    encoding = encoding or "utf-8"
    return inert(text, "\n").encode(encoding, "backslashreplace").decode(encoding)
