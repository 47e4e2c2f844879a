"""The norm "words": what a word is, how a text is edited, and the size of an edit."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from standoff._core.errors import StandoffError, listing
from standoff._core.threat import Threat
from standoff._domains.texts import Text

MOST_WORDS = 100_000  # in one witness
_WORDS_PER_LINE = 12  # a line of mail may not pass 998 characters

Span = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Tokeniser:
    """Cuts a text into words. No word holds white space, and none depends on text beyond any."""

    pattern: re.Pattern[str] = re.compile(r"\S+")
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


class WordRules:
    """A threat to texts."""

    def __init__(self, threat: Threat, tokeniser: Tokeniser) -> None:
        self.norm, self.delete, self.repeat = threat.norm, threat.delete, threat.repeat
        self.tokeniser, self._given = tokeniser, threat.words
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
        distinct = set(appended)
        if not self.repeat and len(distinct) < len(appended):
            return np.inf
        if self.listed is not None and not distinct <= self.listed.keys():
            return np.inf
        return (len(deleted) + len(appended)) or np.inf
