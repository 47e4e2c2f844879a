"""A relaxation of edits that can share an n-gram, under which each edit is taken by itself.

An edit replaces a span of symbols. It breaks the n-grams that overlap the span, and makes new ones.
Each such n-gram is put down to the first edit that it overlaps. So:

- one that reaches neither neighbouring word is surely broken, or made;
- one that reaches back into an earlier word may be that word's edit's, and so is optional;
- a new one that reaches into a later word is any term that some version of the rest gives, or none.

Any set of edits changes the counts by the sum of one outcome of each.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import Any

from standoff._families.text.form import Bag
from standoff._families.text.locality import Spelled, Symbols

# Move 2 * j raises count j by 1, and move 2 * j + 1 lowers it. An open move is a set of those: any
# one of them, or none. A move's opposite is `move ^ 1`.
Move = int | frozenset[int]
Moves = tuple[tuple[Move, int], ...]  # each with how often it is made


def difference(before: Iterable[int], after: Iterable[int]) -> tuple[tuple[int, int], ...]:
    """Return what undoes some moves and makes others, less the moves that cancel."""
    changes: dict[int, int] = {}
    for moves, sign in ((before, -1), (after, 1)):
        for move in moves:
            changes[move & -2] = changes.get(move & -2, 0) + (-sign if move & 1 else sign)
    return tuple(sorted([(rise + (by < 0), abs(by)) for rise, by in changes.items() if by]))


class Overlaps:
    def __init__(self, bag: Bag) -> None:
        self._sizes, self._is_words = bag.ngram_sizes, bag.analyzer == "word"
        self._rises: dict[Any, int] = {
            tuple(term.split(" ")) if self._is_words else term: rise
            for term, rise in bag.rises.items()
            if not (bag.analyzer == "char_wb" and "\n" in term)
        }
        self._prefixes = {term[:end] for term in self._rises for end in range(1, len(term) + 1)}
        self._known = {symbol for term in self._rises for symbol in term}

    def moves(self, spelled: Spelled) -> Iterator[list[Moves]]:
        """Yield, for each word, the moves of each of its replacements."""
        fixed: list[Any] = spelled.fixed
        versions: list[list[Any]] = [[*map(self._blurred, each)] for each in spelled.versions]
        text = fixed[0]
        for each, following in zip(versions, fixed[1:], strict=True):
            text += each[0] + following
        lengths = (len(each[0]) + len(gap) for each, gap in zip(versions, fixed[1:], strict=True))
        starts, reach = [*accumulate(lengths, initial=len(fixed[0]))], self._sizes[-1] - 1

        @cache
        def heads(word: int, length: int) -> set[Symbols]:
            return {(version + fixed[word + 1][:length])[:length] for version in versions[word]}

        @cache
        def completions(begun: Any, word: int, size: int) -> frozenset[int]:
            """Return the terms that start so, and go on into this word."""
            found, partial = set(), {begun}
            for k in range(word, len(versions)):
                longer = {p + h for p in partial & self._prefixes for h in heads(k, size - len(p))}
                partial = {each for each in longer if len(each) < size}
                found |= longer - partial
                if not partial:
                    break
            return frozenset(self._rises[term] for term in found if term in self._rises)

        for k, (own, *others) in enumerate(versions):
            left = text[max(starts[k] - reach, 0) : starts[k]]
            old = left + text[starts[k] : starts[k] + len(own) + reach]
            earlier = len(left) - len(fixed[k]) if k else 0  # where the word before it ends
            listed: list[Moves] = []
            for version in dict.fromkeys(others):
                if version == own:
                    continue
                same, same_end = _shared(own, version)
                new = left + version + fixed[k + 1][:reach]
                broken, made, opened = [], [], []
                for size in self._sizes:
                    first = max(len(left) + same - size + 1, 0)
                    for at in range(first, len(left) + len(own) - same_end):
                        rise = self._rises.get(old[at : at + size])
                        if rise is not None and at + size <= len(old):
                            if at < earlier:
                                opened.append(frozenset([rise + 1]))
                            else:
                                broken.append(rise)
                    for at in range(first, len(left) + len(version) - same_end):
                        if at + size > len(new):
                            opened.append(completions(new[at:], k + 1, size))
                        elif (rise := self._rises.get(new[at : at + size])) is not None:
                            if at < earlier:
                                opened.append(frozenset([rise]))
                            else:
                                made.append(rise)
                sure: Moves = difference(broken, made)
                listed.append(sure + tuple(Counter(filter(None, opened)).items()))
            yield listed

    def _blurred(self, symbols: Symbols) -> Symbols:
        """All words that no term holds are alike."""
        if not self._is_words:
            return symbols
        return tuple(word if word in self._known else None for word in symbols)


def _shared(old: Symbols, new: Symbols) -> tuple[int, int]:
    """Return how many symbols the two have in common at their start, and then at their end."""
    most = min(len(old), len(new))
    start = next((k for k in range(most) if old[k] != new[k]), most)
    return start, next((k for k in range(most - start) if old[~k] != new[~k]), most - start)
