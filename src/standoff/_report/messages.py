"""Texts: rows with their edits marked, each word's share of the edits, and their lengths."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from standoff._domains.table import sampled
from standoff._domains.texts import Texts
from standoff._domains.words import Span
from standoff._report.columns import statistics
from standoff._report.run import Card, Run, name
from standoff._result.word_changes import body_of

_CONTEXT, _LONGEST_MARK, _MOST_MARKS = 150, 600, 12  # characters, characters and marks
_TEXTS_SAMPLED = 2000
_MOST_LISTED = 12

Piece = tuple[str, str]  # "plain", "marked" or "gap", and the text


def _marked(text: str, spans: Sequence[Span]) -> list[Piece]:
    """Cut a text into pieces, leaving out the middle of each long one."""
    pieces, start = [], 0
    for first, last in spans[:_MOST_MARKS]:
        pieces += _shortened("plain", text[start:first], _CONTEXT)
        pieces += _shortened("marked", text[first:last], _LONGEST_MARK // 2)
        start = last
    if hidden := len(spans[_MOST_MARKS:]):
        return [*pieces, ("gap", f"{len(text) - start:,} more characters, with {hidden:,} changes")]
    return pieces + _shortened("plain", text[start:], _CONTEXT)


def _shortened(kind: str, text: str, end: int) -> list[Piece]:
    if len(text) <= 3 * end:
        return [(kind, _compact(text))] if text else []
    gap = f"{len(text) - 2 * end:,} characters left out"
    return [(kind, _compact(text[:end])), ("gap", gap), (kind, _compact(text[-end:]))]


def _compact(text: str) -> str:
    return re.sub(r"\s+", " ", text)


def _subject(texts: Texts, row: int) -> str | None:
    headers = getattr(texts.letter(row), "rest", "") if texts.mail else ""
    found = re.search(r"^subject: *(\S.*)", headers, re.I | re.M)
    return found and name(found[1].strip(), 120)


class Messages:
    def __init__(self, run: Run) -> None:
        self.run, self.texts = run, Texts(run.result.X, mail=run.result.threat.mail)

    def cards(self, rows: list[int]) -> tuple[str, list[Card]]:
        """Show each row beside its witness."""
        return "text", list(map(self._card, rows))

    def importance(self) -> dict[str, Any]:
        rows = sampled(self.run.flipped, 0 if self.run.is_poisoning else _TEXTS_SAMPLED)
        usage = [] if self.run.is_poisoning else self.run.changes.usage(rows)
        lines = [(name(word), share, changed) for word, share, changed in usage[:_MOST_LISTED]]
        return {"sample": len(rows), "lines": lines, "touched": len(usage), "map": None}

    def profile(self, size: float | None) -> dict[str, Any]:
        rows = sampled(np.arange(self.run.rows), _TEXTS_SAMPLED)
        lengths = []
        for row in rows.tolist():
            words = (body := body_of(self.texts, row)).split()
            lengths.append((len(words), len(set(words)), len(body)))
        names = "Words", "Different words", "Characters"
        columns = zip(names, np.array(lengths, float).T, strict=True)
        return {"numbers": [statistics(c) | {"name": n} for n, c in columns], "sample": len(rows)}

    def _card(self, row: int) -> Card:
        if self.run.is_poisoning:
            added, labels = self.run.result.witness[row]
            before, deleted = body_of(self.texts, row), []
            after = body_of(self.texts.alike(added), 0) if len(labels) else ""
            appended = [(0, len(after))]
        else:
            before, deleted, after, appended = self.run.changes.spans(row)
        return {
            "subject": _subject(self.texts, row),
            "before": _marked(before, deleted),
            "after": _marked(after, appended),
        }
