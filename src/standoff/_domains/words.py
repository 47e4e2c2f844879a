"""The norm "words": what a word is, how a text is edited, and the size of an edit."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from standoff._core.errors import StandoffError, listing
from standoff._core.threat import Threat, appends, edits_in_place
from standoff._domains.edits import Edit, Edits
from standoff._domains.texts import Text

MOST_WORDS = 100_000  # in one witness
_WORDS_PER_LINE = 12  # a line of mail may not pass 998 characters
_RUN = re.compile(r"\S+")

Span = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Tokeniser:
    """Cuts a text into words. No word holds white space, and none depends on text beyond any."""

    pattern: re.Pattern[str] = _RUN
    prepare: Callable[[str], str] = str

    def words(self, text: str) -> list[str]:
        return self.pattern.findall(self.prepare(text))

    def places(self, text: str) -> list[tuple[str, Span]]:
        """Return the words that can be cut out of the text as it is spelled, each with its span."""
        prepared = self.prepare(text)
        if len(prepared) == len(text):
            return [(found[0], found.span()) for found in self.pattern.finditer(prepared)]
        # Stripping accents has moved the words, so each character is traced back.
        pieces = [self.prepare(character) for character in text]
        origins = np.repeat(np.arange(len(text)), [len(piece) for piece in pieces]).tolist()
        return [
            (found[0], (origins[found.start()], origins[found.end() - 1] + 1))
            for found in self.pattern.finditer("".join(pieces))
        ]


def edited(body: str, appended: Sequence[str], deleted: Iterable[Span] = ()) -> str:
    """Cut the spans out, and add the words at the end."""
    pieces, start = [], 0
    for first, last in sorted(deleted):
        pieces.append(body[start:first])
        start = last
    body = " ".join([*pieces, body[start:]])
    if not appended:
        return body
    lines = (appended[k : k + _WORDS_PER_LINE] for k in range(0, len(appended), _WORDS_PER_LINE))
    added = "\n".join(map(" ".join, lines))
    if body.endswith("\n"):
        return f"{body}{added}\n"
    return f"{body} {added}" if body else added


def difference(before: list[str], after: list[str]) -> tuple[list[str], list[str]]:
    """Return the fewest words to delete from one run, and then to append, to get the other."""
    deleted, kept = [], 0
    for word in before:
        if kept < len(after) and after[kept] == word:
            kept += 1
        else:
            deleted.append(word)
    return deleted, after[kept:]


def deletions(before: str, after: str) -> tuple[list[Span], int]:
    """Undo `edited`, with no tokeniser: return the spans cut out, and where appending starts.

    A cut leaves one space. What it took ends where the text that follows that space is found.
    """
    spans, at, kept = [], 0, 0
    while at < len(before):
        if before[at] == after[kept : kept + 1]:
            at += 1
        elif not before[at].isspace():
            run, following = _RUN.match(before, at), _RUN.match(after, kept + 1)
            assert run is not None
            resumed = before.find(following[0], at + 1, run.end()) if following else -1
            spans.append((at, at := run.end() if resumed < 0 else resumed))
        else:
            at, kept = at + 1, kept - 1
        kept += 1
    return spans, kept


def as_sent(body: str) -> str:
    """Leave out what encoding a body of mail anew may change: bad bytes, and the ends of lines."""
    return body.encode("utf-8", "replace").decode().replace("\r\n", "\n")


class WordRules:
    """A threat to texts.

    With `edits`, words are changed in place, deletion is one of those edits, and words are appended
    only if `append` is set. Without, words are appended, and deleted if `delete` is set.
    """

    def __init__(self, threat: Threat, tokeniser: Tokeniser) -> None:
        self.norm, self.delete, self.repeat = threat.norm, threat.delete, threat.repeat
        self.tokeniser, self._given = tokeniser, threat.words
        self.edits = Edits(threat) if edits_in_place(threat) else None
        self.append, self._mail = appends(threat), threat.mail
        for word in threat.words or ():
            if len(found := tokeniser.words(word)) > 1:
                raise StandoffError(
                    f"words holds {word!r}, which the vectoriser reads as {listing(found)}. "
                    "List those one by one."
                )

    @cached_property
    def listed(self) -> dict[str, str] | None:
        """The only words that may be appended: from each as it is read to a spelling of it."""
        if self._given is None:
            return None
        return {word: given for given in self._given for word in self.tokeniser.words(given)}

    def sizes(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the number of words changed in each body, or infinity if a rule is broken."""
        return np.array([*map(self._size, rows, points)], float)

    def _size(self, text: Text, other: Text) -> float:
        before, after = text.body, other.body
        if text.rest != other.rest and text.rest.split() != other.rest.split():
            return np.inf
        if self.edits is not None:
            found = self.in_place(before, after)
            return np.inf if found is None else (len(found[0]) + len(found[1])) or np.inf
        words, rest = self.tokeniser.words, after[len(before) :]
        if not after.startswith(before):  # Mail that is encoded anew has "?" for each bad byte.
            mended = before.encode("utf-8", "replace").decode()
            before = mended if mended != before and words(mended) == words(before) else before
        apart = not (before and rest) or before[-1].isspace() or rest[0].isspace()
        if apart and after.startswith(before):
            deleted: list[str] = []
            appended = words(rest)
        elif self.delete:
            deleted, appended = difference(words(before), words(after))
        else:
            return np.inf
        return (self._may_append(appended) and len(deleted) + len(appended)) or np.inf

    def in_place(self, before: str, after: str) -> tuple[list[Edit], list[str]] | None:
        """Return the fewest edits and appended words that give `after`, or None if none do."""
        assert self.edits is not None
        if self._mail:
            before, after = as_sent(before), as_sent(after)
        found = []
        for edits, rest in self.edits.alignments(before, after):
            appended, cut = self.tokeniser.words(rest), len(after) - len(rest)
            apart = cut == 0 or rest[:1].isspace() or after[cut - 1].isspace()
            if not rest or (self.append and apart and self._may_append(appended)):
                found.append((edits, appended))
        return min(found, key=lambda way: len(way[0]) + len(way[1]), default=None)

    def _may_append(self, words: list[str]) -> bool:
        distinct = set(words)
        if not self.repeat and len(distinct) < len(words):
            return False
        return self.listed is None or distinct <= self.listed.keys()
