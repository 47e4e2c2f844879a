"""How far an edit in place reaches: which positions of a text can share a term.

A *gap* is the text between two positions. It *insulates* if, whatever stands on its two sides,

    terms(left + gap + right) = terms(left + gap) + terms(gap + right) - terms(gap)

so that edits on the two sides add up. A *cluster* is a run of positions with no such gap inside.
With the usual single words, each position is a cluster by itself.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from standoff._families.text.form import Bag

Symbols = str | tuple[str | None, ...]  # of which n-grams are made: characters, or words

_RUN_OF_SPACE = re.compile(r"\s\s+")
_SPACE_TO_SPACE = re.compile(r"\s(.*\s)?", re.DOTALL)
_NEXT_WORD = " \n "  # under "char_wb" each word is padded, and no n-gram holds a line break


class Cluster(NamedTuple):
    """Words with a gap between each two. The first and last gap insulate, or end the text."""

    words: tuple[str, ...]
    gaps: tuple[str, ...]  # one more than there are words

    def text(self, words: Sequence[str]) -> str:
        return "".join([*map(str.__add__, self.gaps, words), self.gaps[-1]])


class Spelled(NamedTuple):
    """A cluster as symbols: `fixed[0] + one of versions[0] + fixed[1] + ...`."""

    fixed: list[Symbols]
    versions: list[list[Symbols]]  # of each word, of which the first is its own


class Locality:
    def __init__(self, bag: Bag, has_sigma: bool) -> None:
        """A capital sigma is lower-cased by what stands around it, as far as any white space."""
        self.bag, self.has_sigma = bag, has_sigma
        self._prepare, self._reach = bag.tokeniser.prepare, bag.ngram_sizes[-1] - 1

    def insulates(self, gap: str) -> bool:
        if self.has_sigma:
            gap = inner[0] if (inner := _SPACE_TO_SPACE.search(gap)) else ""
        read = self._prepare(gap)
        if self.bag.analyzer == "char_wb":
            return any(map(str.isspace, read))
        if self.bag.analyzer == "char":  # White space at an end may merge with more.
            return len(_RUN_OF_SPACE.sub(" ", read.strip())) >= max(self._reach, 1)
        parts = self._parted(read)
        return parts is not None and len(self._words(parts[1])) >= self._reach

    def trimmed(self, left: str, right: str) -> tuple[str, str]:
        """Cut what stands on the two sides of some words down to what insulates them."""
        widths = [1, 2, 3, 4, 5, 6, *(8 << k for k in range(6))]
        return (
            next((left[-width:] for width in widths if self.insulates(left[-width:])), left),
            next((right[:width] for width in widths if self.insulates(right[:width])), right),
        )

    def spelled(self, cluster: Cluster, versions: list[list[str]]) -> Spelled | None:
        """Return the symbols of a cluster; or None if one word's can depend on another word."""
        if self.has_sigma:
            return None
        gaps = [*map(self._prepare, cluster.gaps)]
        versions = [[*map(self._prepare, each)] for each in versions]
        if self.bag.analyzer == "word":
            return self._as_words([f" {gaps[0]}", *gaps[1:-1], f"{gaps[-1]} "], versions)
        if not all(gaps[1:-1]) or any(v != v.strip() for each in versions for v in each):
            return None
        spell = self._as_characters if self.bag.analyzer == "char" else self._as_padded_word
        return spell(gaps, versions)

    def _as_words(self, gaps: list[str], versions: list[list[str]]) -> Spelled | None:
        parted = [parts for parts in map(self._parted, gaps) if parts is not None]
        if len(parted) < len(gaps):
            return None
        sides = zip(parted[:-1], versions, parted[1:], strict=True)
        return Spelled(
            [self._words(middle) for _, middle, _ in parted],
            [[self._words(left[2] + v + right[0]) for v in each] for left, each, right in sides],
        )

    def _as_characters(self, gaps: list[str], versions: list[list[str]]) -> Spelled | None:
        fixed, found = [_RUN_OF_SPACE.sub(" ", gap) for gap in gaps], []
        before = [gap[-1:] for gap in fixed]
        for k, each in enumerate(versions):
            tail, sides = "", before[k] + fixed[k + 1][:1]
            if "" in each and len(sides) == 2 and sides.isspace():
                if sides != "  ":  # A line break that meets more white space becomes a space.
                    return None
                tail, fixed[k + 1] = " ", fixed[k + 1][1:]  # A word that vanishes takes a space.
            found.append([v and _RUN_OF_SPACE.sub(" ", v) + tail for v in each])
        return Spelled([*fixed], [[*each] for each in found])

    def _as_padded_word(self, gaps: list[str], versions: list[list[str]]) -> Spelled | None:
        if self.bag.ngram_sizes[0] > 3:  # A padded word that is shorter counts as a term, whole.
            return None
        first, last = f" {gaps[0]}x".split()[-1][:-1], f"x{gaps[-1]} ".split()[0][1:]
        return Spelled(
            [f" {first}", *gaps[1:-1], f"{last} "],
            [[_NEXT_WORD.join(v.split()) for v in each] for each in versions],
        )

    def _parted(self, read: str) -> tuple[str, str, str] | None:
        """Cut a gap at the first and last character that no word can hold. Both parts keep each."""
        cuts = [k for k, character in enumerate(read) if not self.bag.in_word(character)]
        if not cuts:
            return None
        return read[: cuts[0] + 1], read[cuts[0] : cuts[-1] + 1], read[cuts[-1] :]

    def _words(self, read: str) -> tuple[str, ...]:
        found = self.bag.tokeniser.pattern.findall(read)
        return tuple(word for word in found if word not in self.bag.stop_words)
