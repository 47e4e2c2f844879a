"""What the witnesses changed in some texts, in words."""

import re
from collections import Counter
from typing import Any

import numpy as np

from standoff._core.threat import Threat
from standoff._domains.texts import Texts
from standoff._domains.words import Span, difference

_WORDS_NAMED = 8
_ROWS_SAMPLED = 500
_PIECE = re.compile(r"\w+|[^\w\s]")


class WordChanges:
    """Compares texts with their witnesses."""

    def __init__(self, X: Any, witness: Any, upper: np.ndarray, threat: Threat) -> None:
        self.before, self.after = (Texts(texts, mail=threat.mail) for texts in (X, witness))
        self.upper = upper

    def in_words(self) -> list[str]:
        """Name each witness's changes, as in `delete prize; append lunch x3, thanks`."""
        words = [""] * len(self.upper)
        for row in np.flatnonzero(np.isfinite(self.upper)).tolist():
            changes = zip(("delete", "append"), self._changes(row), strict=True)
            words[row] = "; ".join(f"{verb} {_listed(some)}" for verb, some in changes if some)
        return words

    def leading_columns(self, count: int) -> list[tuple[str, float]]:
        """Return the words with the greatest mean share of a witness's changes."""
        found = np.flatnonzero(np.isfinite(self.upper))
        leaders = self.usage(found[:: 1 + len(found) // _ROWS_SAMPLED])[:count]
        return [(word, share) for word, share, _ in leaders if share >= 0.005]

    def usage(self, rows: np.ndarray) -> list[tuple[str, float, float]]:
        """List the words by mean share of these witnesses' changes, with how often each is used."""
        shares: dict[str, float] = {}
        uses: Counter[str] = Counter()
        for row in rows.tolist():
            deleted, appended = self._changes(row)
            changed = Counter([f"deleting {word!r}" for word in deleted] + [*map(repr, appended)])
            uses.update(changed.keys())
            total = changed.total()
            for word, times in changed.items():
                shares[word] = shares.get(word, 0) + times / total / len(rows)
        leaders = sorted(shares.items(), key=lambda share: -share[1])
        return [(word, share, uses[word] / len(rows)) for word, share in leaders]

    def spans(self, row: int) -> tuple[str, list[Span], str, list[Span]]:
        """Return a text and where words were deleted, then its witness and what was appended."""
        before, after = (body_of(texts, row) for texts in (self.before, self.after))
        deleted: list[Span] = []
        if after.startswith(before):
            start = len(after) - len(after[len(before) :].lstrip())
        else:
            new, kept = list(_PIECE.finditer(after)), 0
            for piece in _PIECE.finditer(before):
                if kept < len(new) and new[kept][0] == piece[0]:
                    kept += 1
                else:
                    deleted.append(piece.span())
            start = new[kept].start() if kept < len(new) else len(after)
        end = len(after.rstrip())
        return before, deleted, after, [(start, end)] * (start < end)

    def _changes(self, row: int) -> tuple[list[str], list[str]]:
        before, after = (body_of(texts, row) for texts in (self.before, self.after))
        if after.startswith(before):
            return [], after[len(before) :].split()
        return difference(_PIECE.findall(before), _PIECE.findall(after))


def body_of(texts: Texts, row: int) -> str:
    body = getattr(texts.letter(row), "body", "") if texts.mail else texts.bodies[row]
    return (body or "").encode("utf-8", "replace").decode().replace("\r\n", "\n")


def _listed(words: list[str]) -> str:
    counts = Counter(words)
    named = counts.most_common(_WORDS_NAMED)
    parts = [word if times == 1 else f"{word} x{times}" for word, times in named]
    rest = counts.total() - sum(times for _, times in named)
    return ", ".join(parts) + (f" and {rest} more" if rest else "")
