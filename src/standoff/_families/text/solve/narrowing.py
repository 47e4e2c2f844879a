"""The search over k, for any test of whether k words are enough."""

import math
from collections.abc import Callable
from typing import Any

from standoff._core.clock import clock
from standoff._domains.words import MOST_WORDS
from standoff._families.text.solve.cases import Outcome

GRACE = 0.25  # seconds that a first, quick pass may take whatever the timeout: it gives the bracket


class Narrowing:
    """No edit of `refuted` words or fewer crosses a wall, and `solution`, of `enough`, does."""

    def __init__(self, attempt: Callable[[int, int, float], Outcome], margin: float) -> None:
        self.attempt, self.margins = attempt, {0: margin}
        self.refuted, self.enough = 0, MOST_WORDS + 1
        self.proof: tuple[list[int], list[float]] = [], []
        self.solution: Any = None

    def narrow(self, most: int, budget: float | None, effort: int, deadline: float) -> None:
        """Close in on the least k up to `most`, as far as this much effort for each k can."""
        self._open: set[int] = set()
        if budget is not None and self.refuted < (words := min(int(budget), most)) < self.enough:
            self._try(words, effort, deadline)
        # Where a k stays open, look above it for a solution, and then below it for a proof.
        for upwards in (True, False):
            while clock() < deadline and not self.decides(budget):
                below, above = self.refuted, min(self.enough, most + 1)
                doubtful = [words for words in self._open if below < words < above]
                if doubtful:
                    below, above = (max(doubtful), above) if upwards else (below, min(doubtful))
                if above - below <= 1:
                    break
                self._try(self._guess(below, above, most), effort, deadline)

    def decides(self, budget: float | None) -> bool:
        return budget is not None and (self.enough <= budget or self.refuted + 1 > budget)

    def _try(self, words: int, effort: int, deadline: float) -> None:
        outcome = self.attempt(words, effort, deadline)
        self.margins[words] = outcome.margin
        if outcome.solution is not None:
            self.enough, self.solution = words, outcome.solution
        elif outcome.proof is not None:
            self.refuted, self.proof = words, outcome.proof
        else:
            self._open.add(words)

    def _guess(self, below: int, above: int, most: int) -> int:
        """Follow the margins with a straight line, but halve the range now and then."""
        low, high = self.margins.get(below, math.nan), self.margins.get(above, math.nan)
        if above > most and most < MOST_WORDS and most <= 2 * below + 8 and self.solution is None:
            return most
        if above > most:
            rise = low - self.margins[0]
            guess = below - low * below / rise if rise > 0 else 4 * below or 3
            guess = min(max(guess, 1.2 * below), 16 * below + 3)
        elif low < 0 <= high < math.inf and low > -math.inf and len(self.margins) % 4:
            guess = below + (above - below) * low / (low - high)
        else:
            guess = (below + above) / 2
        return min(max(math.ceil(guess), below + 1), above - 1)
