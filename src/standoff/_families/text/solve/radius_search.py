"""The radius search over the number of words, k.

`_search/radius.py` does not serve here. Its radii are real, and its queries are either cheap and
always decided, or ever costlier as the radius grows. Here k is an integer, only the queries near
the answer are costly, and any may end undecided. Each also returns a margin that is nearly linear
in k, so that regula falsi finds the answer in a few queries.
"""

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from standoff._core.clock import clock
from standoff._domains.words import MOST_WORDS

GRACE = 0.25  # seconds that a first, quick pass may take whatever the timeout: it gives the bracket

_Edit = TypeVar("_Edit")


class Verdict(NamedTuple, Generic[_Edit]):
    """The answer to one query. With neither a counterexample nor a proof, it is undecided."""

    margin: float  # roughly the best that this many words reach
    counterexample: _Edit | None = None
    proof: tuple[list[int], list[float]] | None = None


class RadiusSearch(Generic[_Edit]):
    """No edit of `proven` words or fewer is a counterexample, and one of `upper` words is."""

    def __init__(self, verify: Callable[[int, int, float], Verdict[_Edit]], margin: float) -> None:
        self.verify, self.margins = verify, {0: margin}
        self.proven, self.upper = 0, MOST_WORDS + 1
        self.proof: tuple[list[int], list[float]] = [], []
        self.counterexample: _Edit | None = None

    def run(self, most: int, budget: float | None, max_nodes: int, deadline: float) -> None:
        """Close in on the least k up to `most`, with at most `max_nodes` for each query."""
        self._open: set[int] = set()
        if budget is not None and self.proven < (words := min(int(budget), most)) < self.upper:
            self._try(words, max_nodes, deadline)
        # Where a k stays open, look above it for a counterexample, and then below it for a proof.
        for upwards in (True, False):
            while clock() < deadline and not self.decides(budget):
                below, above = self.proven, min(self.upper, most + 1)
                doubtful = [words for words in self._open if below < words < above]
                if doubtful:
                    below, above = (max(doubtful), above) if upwards else (below, min(doubtful))
                if above - below <= 1:
                    break
                self._try(self._guess(below, above, most), max_nodes, deadline)

    def decides(self, budget: float | None) -> bool:
        return budget is not None and (self.upper <= budget or self.proven + 1 > budget)

    def _try(self, words: int, max_nodes: int, deadline: float) -> None:
        verdict = self.verify(words, max_nodes, deadline)
        self.margins[words] = verdict.margin
        if verdict.counterexample is not None:
            self.upper, self.counterexample = words, verdict.counterexample
        elif verdict.proof is not None:
            self.proven, self.proof = words, verdict.proof
        else:
            self._open.add(words)

    def _guess(self, below: int, above: int, most: int) -> int:
        """Follow the margins with a straight line, but halve the range now and then."""
        low, high = self.margins.get(below, math.nan), self.margins.get(above, math.nan)
        if above > most:
            if most < MOST_WORDS and most <= 2 * below + 8 and self.counterexample is None:
                return most
            rise = low - self.margins[0]
            guess = below - low * below / rise if rise > 0 else 4 * below or 3
            guess = min(max(guess, 1.2 * below), 16 * below + 3)
        elif low < 0 <= high < math.inf and low > -math.inf and len(self.margins) % 4:
            guess = below + (above - below) * low / (low - high)
        else:
            guess = (below + above) / 2
        return min(max(math.ceil(guess), below + 1), above - 1)
