"""What the witnesses changed in some texts, in words."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from standoff._core.threat import Threat
from standoff._domains.texts import Texts
from standoff._domains.words import Span, Tokeniser, WordRules, as_sent, deletions

_WORDS_NAMED = 8
_ROWS_SAMPLED = 500
_PIECES = re.compile(r"\w+|[^\w\s]"), re.compile(r"\S+")


class _Changes(NamedTuple):
    """One entry for each unit of `upper`."""

    edited: list[tuple[Span, str]]  # a word of the text, and what takes its place: "" if deleted
    appended: list[str]

    @property
    def size(self) -> int:
        return len(self.edited) + len(self.appended)


class WordChanges:
    """Compares texts with their witnesses."""

    def __init__(self, X: Any, witness: Any, upper: np.ndarray, threat: Threat) -> None:
        self.before, self.after = (Texts(texts, mail=threat.mail) for texts in (X, witness))
        self.upper, self.rules = upper, WordRules(threat, Tokeniser())

    def in_words(self) -> list[str]:
        """Name each witness's changes, as in `replace free -> fre; append lunch x3, thanks`."""
        words = [""] * len(self.upper)
        for row in np.flatnonzero(np.isfinite(self.upper)).tolist():
            edited, appended = self._words(row)
            changes = {
                "replace": [f"{old} -> {new}" for old, new in edited if new],
                "delete": [old for old, new in edited if not new],
                "append": appended,
            }
            words[row] = "; ".join(
                f"{verb} {_listed(some)}" for verb, some in changes.items() if some
            )
        return words

    def as_data(self, most: int) -> Iterator[tuple[int, list[dict[str, Any]]]]:
        """Yield, for each row, how many words its witness changes, and the first of those."""
        for row, is_found in enumerate(np.isfinite(self.upper).tolist()):
            before, after = (body_of(texts, row) for texts in (self.before, self.after))
            edited, appended = self._changes(before, after, row) if is_found else ([], [])
            every = [*edited, *(((len(before), len(before)), word) for word in appended)]
            yield (
                len(every),
                [
                    {"start": start, "end": end, "from": before[start:end], "to": new}
                    for (start, end), new in every[:most]
                ],
            )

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
            edited, appended = self._words(row)
            changed = Counter(f"{'editing' if new else 'deleting'} {old!r}" for old, new in edited)
            changed.update(map(repr, appended))
            uses.update(changed.keys())
            total = changed.total()
            for word, times in changed.items():
                shares[word] = shares.get(word, 0) + times / total / len(rows)
        leaders = sorted(shares.items(), key=lambda share: -share[1])
        return [(word, share, uses[word] / len(rows)) for word, share in leaders]

    def spans(self, row: int) -> tuple[str, list[Span], str, list[Span]]:
        """Return a text and where words were taken out, then its witness and where any came in."""
        before, after = (body_of(texts, row) for texts in (self.before, self.after))
        (edited, appended), added, shift = self._changes(before, after, row), [], 0
        for (start, end), new in edited:
            added += [(start + shift, start + shift + len(new))] * bool(new)
            shift += len(new) - (end - start)
        start = len(after)
        for word in appended[::-1]:
            start = after.rindex(word, 0, start)
        added += [(start, len(after.rstrip()))] * bool(appended)
        return before, [span for span, _ in edited], after, added

    def _words(self, row: int) -> tuple[list[tuple[str, str]], list[str]]:
        before, after = (body_of(texts, row) for texts in (self.before, self.after))
        edited, appended = self._changes(before, after, row)
        return [(before[slice(*span)], new) for span, new in edited], appended

    def _changes(self, before: str, after: str, row: int) -> _Changes:
        if self.rules.edits is not None and (found := self.rules.in_place(before, after)):
            return _Changes([((at.start, at.end), new) for at, new in found[0]], found[1])
        if after.startswith(before):
            return _Changes([], after[len(before) :].split())
        # A result does not hold the vectoriser, but `upper` says which reading is its own.
        spans, start = deletions(before, after)
        readings = [_Changes([(span, "") for span in spans], after[start:].split())]
        if readings[0].size != self.upper[row]:
            readings += [_by_pieces(pattern, before, after) for pattern in _PIECES]
        return min(readings, key=lambda each: abs(each.size - self.upper[row]))


def body_of(texts: Texts, row: int) -> str:
    body = getattr(texts.letter(row), "body", "") if texts.mail else texts.bodies[row]
    return as_sent(body or "")


def _by_pieces(pattern: re.Pattern[str], before: str, after: str) -> _Changes:
    new, deleted, kept = pattern.findall(after), [], 0
    for piece in pattern.finditer(before):
        if kept < len(new) and new[kept] == piece[0]:
            kept += 1
        else:
            deleted.append((piece.span(), ""))
    return _Changes(deleted, new[kept:])


def _listed(words: list[str]) -> str:
    counts = Counter(words)
    named = counts.most_common(_WORDS_NAMED)
    parts = [word if times == 1 else f"{word} x{times}" for word, times in named]
    rest = counts.total() - sum(times for _, times in named)
    return ", ".join(parts) + (f" and {rest} more" if rest else "")
