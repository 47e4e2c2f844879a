"""A beam search for few edits that flip a text, between the sizes that are tried in full.

Greedy attacks rank the words by importance, and try every replacement of each in turn (Jin and
others, 2019). Here a word's importance is how near its edits have brought the text to a flip, and
the words compete for queries by successive halving. Each pass has more queries than the last, and
looks only for fewer edits than the best so far.

With labels alone, it edits many words at random, and then undoes the edits that are not needed.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, zip_longest

import numpy as np

from standoff._domains.neighbourhood import Change, Move, Neighbourhood
from standoff._families.blackbox.enumeration import Question, Search, Trial

# The queries for extending one text by one edit, and the width of the beam.
_QUICK_PASSES = ((8, 1), (24, 1), (72, 1))
_WIDE_PASSES = ((200, 1), (200, 2))


def queries_expected(changes: Neighbourhood, queries: int, budget: float | None) -> int:
    """Return about the most queries that a text takes: each size that they cover, and the beam."""
    by_size = np.ones(1)  # coefficients of the product of 1 + count * t over the words
    for moves in changes.costs:
        by_size = np.convolve(by_size, [1, len(moves)])[:20].clip(max=1e30)
    totals = by_size[1 : None if budget is None else int(budget) + 1].cumsum()
    if (totals <= queries).all():
        return int(totals.max(initial=0))
    beam = 3 * sum(effort * width for effort, width in _QUICK_PASSES + _WIDE_PASSES)
    return min(queries, int(totals[totals <= queries].max(initial=0)) + beam)


class BeamSearch:
    def __init__(self, trial: Trial, scored: bool, random: np.random.Generator) -> None:
        self.trial, self.scored, self.random = trial, scored, random
        self.counts = [len(moves) for moves in trial.changes.costs]
        self.importance = np.zeros(len(self.counts))
        self._orders: dict[int, list[int]] = {}
        self._singles: dict[int, list[int]] = {}  # by word: the moves tried alone, the best first

    def run(self) -> Search:
        """The quick passes may find a flip at once. Trying every single edit guides the others."""
        if self.counts and self.scored:
            yield from self._rank_words()
        for passes, up_to in ((_QUICK_PASSES, 1), (_WIDE_PASSES, np.inf)):
            for effort, width in passes:
                if self.counts and not self.trial.is_settled:
                    yield from self._pass(effort, width) if self.scored else self._guess(effort)
                    yield from self._prune()
            yield from self.trial.exhaust(up_to=up_to, key=self._priority())

    def _rank_words(self) -> Search:
        """Edit each word once. Then make the best edits together, twice as many each time."""
        words = self.random.permutation(len(self.counts))[: max(1, self.trial.left // 2)].tolist()
        singles = [((word, self._order(word)[0]),) for word in words]
        yield from self._ask(singles)
        self.scored = len({*map(self._margin, singles)}) > 1 or len(singles) == 1
        singles.sort(key=self._margin, reverse=True)
        count = 1
        while count < min(len(singles), self.trial.budget) and self.trial.best is None:
            count = int(min(2 * count, self.trial.budget))
            yield from self._ask([tuple(sorted(chain(*singles[:count])))])
        yield from self._prune()

    def _pass(self, effort: int, width: int) -> Search:
        """Extend the best texts of each size by one edit, for as long as that gains."""
        self._learn()
        beam, reached = list[Change]([()]), -np.inf
        while beam and self.trial.would_gain(size := len(beam[0]) + 1):
            if size >= self.trial.lower:
                for change in beam:
                    yield from self._extend(change, effort)
            if size == 1:
                self._learn()
            # A part of a good text with one edit more may be better than any that was built up.
            for larger in self._best(size + 1, 1) if self.trial.would_gain(size + 1) else ():
                yield from self._ask(_without_runs(larger, 1))
            beam = self._best(size, width)
            if not beam or not self._margin(beam[0]) > reached:
                return
            reached = self._margin(beam[0])

    def _extend(self, change: Change, effort: int) -> Search:
        """Share some queries among the other words, and drop the worse half again and again."""
        taken = {word for word, _ in change}
        words = [w for w in np.argsort(-self.importance, kind="stable").tolist() if w not in taken]
        words = words[: max(2, effort // 3)]
        offers = {word: self._extensions(change, word) for word in words}
        gains, rounds = dict.fromkeys(words, -np.inf), len(words).bit_length()
        for _ in range(rounds):
            if not self.trial.would_gain(len(change) + 1):
                return
            each = -(-effort // (rounds * len(words)))
            yield from self._ask(chain(*(islice(offers[word], each) for word in words)))
            for other, margin in self._of_size(len(change) + 1):
                if len(added := set(other).difference(change)) == 1:
                    word = added.pop()[0]
                    gains[word] = max(gains.get(word, -np.inf), margin)
            words = sorted(words, key=gains.__getitem__, reverse=True)[: (len(words) + 1) // 2]

    def _extensions(self, change: Change, word: int) -> Iterator[Change]:
        """Yield the new ways to edit one more word. Moves that did well alone come early."""
        singles = self._singles.get(word, [])
        good = singles if len(singles) == self.counts[word] else singles[: (len(singles) + 2) // 3]
        for move in _in_turns(good, self._order(word)):
            if self._is_new(longer := tuple(sorted([*change, (word, move)]))):
                yield longer

    def _learn(self) -> None:
        self._singles, self.importance[:] = {}, -np.inf
        for ((word, move),), margin in sorted(self._of_size(1), key=lambda pair: -pair[1]):
            self._singles.setdefault(word, []).append(move)
            self.importance[word] = max(self.importance[word], margin)

    def _best(self, size: int, count: int) -> list[Change]:
        """Return the texts of this size that are nearest to a flip, one for each set of words."""
        leaders: dict[tuple[int, ...], tuple[float, Change]] = {}
        for change, margin in self._of_size(size):
            words = tuple(word for word, _ in change)
            leaders[words] = max(leaders.get(words, (margin, change)), (margin, change))
        return [change for _, change in heapq.nlargest(count, leaders.values())]

    def _guess(self, effort: int) -> Search:
        """Edit at random: all of the words, or fewer than the best flip, and mostly its words."""
        trial, everyone = self.trial, len(self.counts)
        for _ in range(4):
            best = dict(trial.best or ())
            self.importance[list(best)] += 1
            size = int(min(everyone, trial.upper - 1))
            if trial.is_settled or size < trial.lower:
                return
            guesses = []
            for turn in range(effort // 4):
                # Gumbel noise draws words without replacement, by the square of their weight.
                keys = 2 * np.log1p(self.importance) + self.random.gumbel(size=everyone)
                count = size if best or turn % 2 == 0 else self.random.integers(1, size + 1)
                guesses.append(
                    tuple(self._drawn(w, best) for w in np.sort(keys.argsort()[-count:]))
                )
            yield from self._ask(guesses)
            yield from self._prune()

    def _drawn(self, word: int, best: dict[int, int]) -> Move:
        is_kept = word in best and self.random.random() < 0.5
        return int(word), best[word] if is_kept else int(self.random.integers(self.counts[word]))

    def _prune(self) -> Search:
        """Undo runs of the best flip's edits, from long runs down to single edits."""
        trial, run = self.trial, len(self.trial.best or ()) // 2
        while (best := trial.best) is not None and run and not trial.is_settled:
            yield from self._ask(_without_runs(best, run))
            run = run // 2 if trial.best == best else min(run, len(trial.best or ()) // 2)

    def _ask(self, changes: Iterable[Change]) -> Search:
        """Only a label shows a flip, so where scores come apart from labels, they just point."""
        trial, new = self.trial, [*filter(self._is_new, dict.fromkeys(changes))]
        yield Question(new, self.scored)
        likely = [c for c in new if c not in trial.outcomes and self._margin(c) >= 0]
        for change in sorted(likely, key=lambda change: (len(change), -self._margin(change))):
            if len(change) < trial.upper:
                yield Question([change])

    def _priority(self) -> Callable[[Change], int]:
        if self.scored:
            self._learn()
        ranks = np.argsort(np.argsort(-self.importance, kind="stable")).tolist()
        return lambda change: sum(ranks[word] for word, _ in change)

    def _order(self, word: int) -> list[int]:
        """Return a word's moves: as listed, which has synonyms first, in turns with random ones."""
        if word not in self._orders:
            count = self.counts[word]
            self._orders[word] = _in_turns(range(count), self.random.permutation(count).tolist())
        return self._orders[word]

    def _is_new(self, change: Change) -> bool:
        return change not in self.trial.outcomes and not (
            self.scored and change in self.trial.margins
        )

    def _margin(self, change: Change) -> float:
        margin = self.trial.margins.get(change, -np.inf)
        return margin if margin == margin else -np.inf

    def _of_size(self, size: int) -> list[tuple[Change, float]]:
        return [(c, m) for c, m in self.trial.margins.items() if len(c) == size and m == m]


def _without_runs(change: Change, run: int) -> list[Change]:
    return [change[:start] + change[start + run :] for start in range(0, len(change), run)]


def _in_turns(first: Iterable[int], second: Iterable[int]) -> list[int]:
    return [k for k in dict.fromkeys(chain(*zip_longest(first, second))) if k is not None]
