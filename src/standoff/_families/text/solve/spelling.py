"""From changes of counts back to a text."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from string import ascii_uppercase
from typing import Any

from standoff._domains.words import Span, edited
from standoff._families.text.bag import Leeway
from standoff._families.text.solve.common_words import COMMON_WORDS
from standoff._families.text.solve.hashing import preimages

# Letters that lowercasing leaves alone, and that stripping accents then turns into capitals.
_BOLD = str.maketrans({letter: chr(0x1D400 + k) for k, letter in enumerate(ascii_uppercase)})
_EDGES = ("", "0", "_", "x")  # A word such as "-day" is read only beside a word boundary.

Changes = Mapping[int, int]  # by the place of a count


class Speller:
    def __init__(self, leeway: Leeway, samples: Iterable[str]) -> None:
        self.bag, self.rules, self._samples = leeway.bag, leeway.rules, samples
        self.leeway = leeway

    def edited(self, body: str, changes: Changes) -> str:
        """Return the body with these changes to its counts of single words."""
        return edited(body, *self.edits(body, changes))

    def edits(self, body: str, changes: Changes) -> tuple[list[str], list[Span]]:
        appended: list[str] = []
        lacking = {}
        for place, change in changes.items():
            sign = 1 if change > 0 else -1
            room = (self.leeway.rises if change > 0 else self.leeway.falls)[place]
            words = self._words(place, sign, min(abs(change), int(room)))
            appended += words
            if len(words) < abs(change):
                lacking[place, -sign] = abs(change) - len(words)
        deleted = []
        for word, span in self.bag.tokeniser.places(body) if lacking and self.rules.delete else ():
            found: Any = self.bag.place(word)
            if lacking.get(found):
                lacking[found] -= 1
                deleted.append(span)
        return appended, deleted

    def spelled(self, word: str) -> str:
        """Return what to write so that the vectoriser reads this word."""
        if self.rules.listed is not None:
            return self.rules.listed.get(word, word)
        tokeniser = self.bag.tokeniser
        letters = word if tokeniser.prepare(word) == word else word.translate(_BOLD)
        spellings = (before + letters + after for before in _EDGES for after in _EDGES)
        return next((text for text in spellings if tokeniser.words(text) == [word]), letters)

    def _words(self, place: int, sign: int, count: int) -> list[str]:
        if count == 0:
            return []
        if self.bag.vocabulary is not None:
            return [self.spelled(word) for word in self.bag.terms[place].split()] * count
        known, wanted = self._hashed[place, sign], 1 if self.rules.repeat else count
        if len(known) < wanted and self.rules.listed is None:
            made = preimages(place, sign if self.bag.signed else 1, self.bag.width, wanted)
            known[:] = dict.fromkeys([*known, *made])
        return known[:1] * count if self.rules.repeat else known[:count]

    @cached_property
    def _hashed(self) -> dict[tuple[int, int], list[str]]:
        """Real words for the buckets, as far as we have seen any."""
        words = self.rules.listed
        if words is None:
            seen = self.bag.tokeniser.words(" ".join([*COMMON_WORDS, *self._samples])[:200_000])
            words = {word: self.spelled(word) for word in dict.fromkeys(seen)}
        buckets: dict[Any, list[str]] = defaultdict(list)
        for word, spelling in words.items():
            buckets[self.bag.place(word)].append(spelling)
        return buckets
