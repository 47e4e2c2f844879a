"""A confusion matrix that fits a terminal."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

_WIDEST = 120
_MOST_MISTAKES = 10


def confusion_text(true: Sequence[Any], predicted: Sequence[Any], classes: Sequence[Any]) -> str:
    """Draw the matrix, with numbers for long names. If it is too wide, list the main mistakes."""
    counts = Counter(zip(true, predicted, strict=True))
    names = [str(label) for label in classes]
    if 2 * len(classes) <= _WIDEST:
        body = [[str(counts[row, column]) for column in classes] for row in classes]
        numbers = [f"#{k}" for k in range(1, len(classes) + 1)]
        numbered = [f"{name[:30]} {number}" for name, number in zip(names, numbers, strict=True)]
        for heads, sides in ((names, names), (numbers, numbered)):
            lines = _aligned([["", *heads], *([s, *r] for s, r in zip(sides, body, strict=True))])
            if len(lines[0]) <= _WIDEST:
                return "\n".join(["Confusion matrix (rows are true, columns predicted):", *lines])
    mistakes = [(pair, count) for pair, count in counts.most_common() if pair[0] != pair[1]]
    lines = [f"  {count:,} of {a!r} read as {b!r}" for (a, b), count in mistakes[:_MOST_MISTAKES]]
    heading = "The confusion matrix is too wide to print. Its commonest mistakes:"
    return "\n".join([heading, *(lines or ["  none"])])


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) + 1 for column in zip(*table, strict=True)]
    gap = " " if sum(widths) + len(widths) <= _WIDEST else ""
    return [gap + gap.join(map(str.rjust, row, widths)) for row in table]
