"""From a perturbation of the counts back to a text."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from string import ascii_uppercase

import numpy as np

from standoff._domains.words import Span, edited
from standoff._families.text.allowed_range import AllowedRange

# Letters that lowercasing leaves alone, and that stripping accents then turns into capitals.
_BOLD = str.maketrans({letter: chr(0x1D400 + k) for k, letter in enumerate(ascii_uppercase)})
_EDGES = ("", "0", "_", "x")  # A word such as "-day" is read only beside a word boundary.

Perturbation = Mapping[int, int]  # of the counts, by column
_TRIES = 1 << 15
_FIRST, _SECOND, _STEP = 0xCC9E2D51, 0x1B873593, np.uint32(0xE6546B64)

# Everyday English, for a search that has no text with another label to take words from.
COMMON_WORDS = """
the i to and it is that you of in a for on but me my not have with so was this be we if at do can
he she they what when there just ok thanks sorry later home lunch dinner meeting today tomorrow
tonight morning night think know said wrote going come got get like good well really still then
work working office project report notes agenda schedule team class school mum dad love lol yeah
hey hi maybe probably actually anyway anything something nothing because though about after before
around back been being did does doing done had has him her his how why where which who would could
should will am are were went say says see seen sleep eat leave ask told tell wait feel thought
problem question answer issue bug patch file files list code server version error user users
message date subject re url group news article people thing things way day week year time little
much many other some same also too very quite rather already again never always often seems sure
regards cheers best dear attached please call free win won prize cash claim urgent offer click
money guaranteed reply text txt stop mobile service customer account order buy price credit
remove unsubscribe business income investment million dollars now your our new special limited
great bad awful boring excellent terrible wonderful worst happy sad nice poor amazing hate no yes
""".split()  # noqa: SIM905


class Speller:
    def __init__(self, allowed: AllowedRange, samples: Iterable[str]) -> None:
        self.bag, self.rules, self._samples = allowed.bag, allowed.rules, samples
        self.allowed = allowed

    def edited(self, body: str, changes: Perturbation) -> str:
        """Return the body with these changes to its counts of single words."""
        return edited(body, *self.edits(body, changes))

    def edits(self, body: str, changes: Perturbation) -> tuple[list[str], list[Span]]:
        appended: list[str] = []
        lacking = {}
        for column, change in changes.items():
            sign = 1 if change > 0 else -1
            room = (self.allowed.rises if change > 0 else self.allowed.falls)[column]
            words = self._words(column, sign, min(abs(change), int(room)))
            appended += words
            if len(words) < abs(change):
                lacking[column, -sign] = abs(change) - len(words)
        deleted = []
        for word, span in self.bag.tokeniser.places(body) if lacking and self.rules.delete else ():
            if (found := self.bag.column(word)) and lacking.get(found):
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

    def _words(self, column: int, sign: int, count: int) -> list[str]:
        if count == 0:
            return []
        if self.bag.vocabulary is not None:
            return [self.spelled(word) for word in self.bag.terms[column].split()] * count
        known, wanted = self._hashed[column, sign], 1 if self.rules.repeat else count
        if len(known) < wanted and self.rules.listed is None:
            made = preimages(column, sign if self.bag.signed else 1, self.bag.width, wanted)
            known[:] = dict.fromkeys([*known, *made])
        return known[:1] * count if self.rules.repeat else known[:count]

    @cached_property
    def _hashed(self) -> dict[tuple[int, int] | None, list[str]]:
        """Real words for the buckets, as far as we have seen any."""
        words = self.rules.listed
        if words is None:
            seen = self.bag.tokeniser.words(" ".join([*COMMON_WORDS, *self._samples])[:200_000])
            words = {word: self.spelled(word) for word in dict.fromkeys(seen)}
        buckets: dict[tuple[int, int] | None, list[str]] = defaultdict(list)
        for word, spelling in words.items():
            buckets[self.bag.column(word)].append(spelling)
        return buckets


def preimages(bucket: int, sign: int, buckets: int, count: int) -> list[str]:
    """Return `count` or more words that add `sign` to this bucket; the same ones each time.

    Every step of MurmurHash3 can be undone. So given the first four letters of eight and the hash,
    the last four bytes follow. They are all letters about once in 9,400 tries.
    """
    random, words = np.random.default_rng(bucket), {}  # type: ignore[var-annotated]
    while len(words) < count:
        sizes = bucket + buckets * random.integers(-(-((1 << 31) - bucket) // buckets), size=_TRIES)
        heads = random.integers(97, 123, (_TRIES, 4), np.uint8)
        state = _rotated(_rotated(heads.view("<u4")[:, 0] * _FIRST, 15) * _SECOND, 13) * 5 + _STEP
        mixed = _rotated(
            _divided(_before_final_mix((sign * sizes).astype(np.uint32)) - _STEP, 5), 19
        )
        tails = _divided(_rotated(_divided(mixed ^ state, _SECOND), 17), _FIRST)
        letters = tails.astype("<u4").view(np.uint8).reshape(-1, 4)
        usable = ((letters >= 97) & (letters < 123)).all(axis=1) & ((sizes > 0) | (sign > 0))
        for word in np.hstack([heads[usable], letters[usable]]):
            words[word.tobytes().decode()] = None
    return list(words)


def _before_final_mix(codes: np.ndarray) -> np.ndarray:
    codes = _divided(codes ^ (codes >> 16), 0xC2B2AE35)
    codes = _divided(codes ^ (codes >> 13) ^ (codes >> 26), 0x85EBCA6B)
    return codes ^ (codes >> 16) ^ 8  # the length of the word


def _rotated(codes: np.ndarray, bits: int) -> np.ndarray:
    return (codes << bits) | (codes >> (32 - bits))


def _divided(codes: np.ndarray, factor: int) -> np.ndarray:
    return codes * np.uint32(pow(factor, -1, 1 << 32))
