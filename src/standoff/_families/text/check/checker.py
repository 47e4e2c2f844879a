"""Re-proving bounds on words. The grammar of a proof is in `_families/text/form.py`."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from standoff._core.family import Checker
from standoff._core.workers import Workers
from standoff._domains.texts import as_read
from standoff._domains.words import MOST_WORDS, WordRules
from standoff._families.text.bag import LOG, Leeway, Tally
from standoff._families.text.form import CUT, LEAF, Lead, Wall, WordScores
from standoff._families.text.word_counts import CountTable, WordCounts, in_words
from standoff._search.certificates import Proof
from standoff._search.task import Task

_SLACK = 2.0**-42  # of the magnitude of a bound: NumPy sums in pairs, so few roundings add up

_Limits = dict[int, tuple[int, int]]  # by count: its least and greatest change in a case


class WordChecker:
    def __init__(self, form: WordScores, rules: WordRules, workers: Workers) -> None:
        self.form, self.leeway = form, Leeway(form.bag, rules)
        self._wall = lru_cache(max(4, (1 << 23) // form.bag.width))(self._new_wall)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        tallies = self.leeway.tallies(task.rows, self.form.bag.count(as_read(task.rows), False))
        rows = zip(tallies, task.labels.tolist(), lower.tolist(), proofs, strict=True)
        return np.array([self._row_holds(task.target, *row) for row in rows], bool)

    def _new_wall(self, bid: tuple[Lead, ...], shares: tuple[float, ...]) -> Wall:
        return self.form.wall(self.leeway, list(bid), np.array(shares))

    def _row_holds(self, target: int, tally: Tally, label: int, lower: float, proof: Proof) -> bool:
        if lower <= 1 or label == target:  # A text that is not edited keeps its label.
            return True
        if not np.isfinite(proof[1]).all():
            return False
        steps, weights = iter(proof[0].tolist()), iter(proof[1].tolist())
        try:
            for bid in self.form.bids(label, target):
                shares, words = tuple([next(weights) for _ in bid]), next(steps)
                if not (min(shares) >= 0 and 0.5 < sum(shares) < 2 and 0 < words <= MOST_WORDS):
                    return False
                wall = self._wall(tuple(bid), shares)
                if words + 1 < lower and words < wall.reach(tally):
                    return False
                if not self._tree_holds(wall, tally, words, steps, weights):
                    return False
        except StopIteration:
            return False
        return True

    def _tree_holds(
        self, wall: Wall, tally: Tally, words: int, steps: Iterator[int], weights: Iterator[float]
    ) -> bool:
        cases: list[tuple[_Limits, float, float]] = [({}, *wall.first_range())]
        while cases:
            (limits, least, most), step = cases.pop(), next(steps)
            if step == LEAF:
                tilt, prices = next(weights), np.array([next(weights) for _ in self.leeway.steps])
                if not _bound(wall, tally, limits, words, tilt, prices, least, most) < 0:
                    return False
            elif step == CUT and least <= (size := next(weights)) <= most:
                cases += [(limits, size, most), (limits, least, size)]
            elif 0 <= step < self.form.bag.width:
                at, (low, high) = next(steps), limits.get(step, (-(1 << 50), 1 << 50))
                sides = (max(low, at + 1), high), (low, min(high, at))
                cases += [(limits | {step: side}, least, most) for side in sides]
            else:
                return False
        return True


def _bound(
    wall: Wall,
    tally: Tally,
    limits: _Limits,
    words: int,
    tilt: float,
    prices: np.ndarray,
    least: float,
    most: float,
) -> float:
    """Bound `A + b * N(S)` from above, over one case."""
    leeway = wall.leeway
    if prices.min() < 0 or abs(tilt) > 1e100:
        return np.inf
    places = np.union1d(_promising(wall, words, tilt, prices), [*tally.places, *limits]).astype(int)
    counts, low, high = 0 * places, -leeway.falls[places], leeway.rises[places]
    own = np.searchsorted(places, tally.places)
    counts[own], low[own], high[own] = tally[1:]
    for k, (floor, ceiling) in zip(
        np.searchsorted(places, list(limits)), limits.values(), strict=True
    ):
        low[k], high[k] = max(low[k], floor), min(high[k], ceiling)
    kinds, forced = leeway.kinds[places], abs(np.clip(0, low, high))
    allowance = words * leeway.steps
    left = allowance - np.bincount(kinds, forced, len(prices)).astype(int)
    if (low > high).any() or left.min() < 0:
        return -np.inf
    low, high = np.maximum(low, -forced - left[kinds]), np.minimum(high, forced + left[kinds])
    charges, best = prices[kinds], np.full(len(places), -np.inf)
    for at, changes in _candidates(wall, places, counts, low, high, tilt, charges):
        gains, sizes = wall.sums(places[at], counts[at], changes)
        np.maximum.at(best, at, gains + tilt * sizes - charges[at] * abs(changes))
    top, magnitude = wall.ceiling(tilt, least, most)
    magnitude += wall.magnitude(tally, tilt, int(allowance.sum())) + prices @ allowance
    return float(best.sum() + prices @ allowance + top + _SLACK * magnitude)


def _promising(wall: Wall, words: int, tilt: float, prices: np.ndarray) -> np.ndarray:
    """Return the counts that might gain more than their price, starting from 0.

    m copies make a count's value v at most m and at least 1, and gain `v * (slope + tilt * weight *
    v ** (power - 1))`.
    """
    leeway, (slopes, errors, weights) = wall.leeway, wall.terms
    bag, rates = leeway.bag, abs(slopes) + errors if leeway.bag.signed else slopes
    if bag.power:
        longest = bag.curved(words * leeway.steps.max()) if bag.power == 2 and tilt > 0 else 1.0
        rates = rates + tilt * longest * weights
    price = prices[0] if len(prices) == 1 else prices[leeway.kinds]
    found = np.flatnonzero(rates > price)
    return found[(leeway.rises[found] > 0) | (leeway.falls[found] > 0)]


def _candidates(
    wall: Wall,
    places: np.ndarray,
    counts: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    tilt: float,
    prices: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield changes among which each count has its best, and the count that each is for."""
    bag, (slopes, errors, weights) = wall.leeway.bag, wall.terms[:, places]
    if bag.curve == LOG:
        # From c copies, one more gains at most `steepest / c`. Stop once that is under the price.
        steepest = slopes.clip(min=0) + 2 * max(tilt, 0) * weights * bag.curved(counts + high + 1)
        enough = np.minimum(steepest / prices.clip(min=1e-100), 1e9).astype(np.int64) + 2 - counts
        lengths = np.clip(enough.clip(min=0), low, high) - low + 1
        for some in np.array_split(np.arange(len(places)), 1 + lengths.sum() // (1 << 20)):
            at, starts = np.repeat(some, lengths[some]), np.cumsum(lengths[some]) - lengths[some]
            yield at, low[at] + np.arange(len(at)) - np.repeat(starts, lengths[some])
        return
    # Otherwise its gain is made of lines or parabolas: try their ends, and the tops.
    changes = [low, high, 0 * counts, -counts, 1 - counts]
    for sign in (1, -1) if bag.power == 2 and tilt < 0 else ():
        with np.errstate(over="ignore"):
            top = (slopes + sign * (errors - prices)) / (-2 * tilt * weights) - counts
        changes += [np.floor(top.clip(low, high)).astype(np.int64) + step for step in (0, 1)]
    yield np.tile(np.arange(len(places)), len(changes)), np.clip(changes, low, high).ravel()


class CountChecker:
    def __init__(
        self,
        checker_of: Callable[..., Checker],
        form: WordCounts,
        rules: WordRules,
        workers: Workers,
    ) -> None:
        self.table = CountTable(Leeway(form.bag, rules))
        self.checker = checker_of(form.behind, self.table.rules, workers)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        claims = np.array([weights[0] if len(weights) else 0.0 for _, weights in proofs])
        holds = lower <= in_words(claims)
        for index, _, counted in self.table.tasks(task):
            pinned = counted.pinned()
            holds[index[pinned]] = True
            asked = np.flatnonzero(~pinned & (lower[index] > 1) & holds[index])
            if len(rows := index[asked]):
                inner = [(proofs[row][0], proofs[row][1][1:]) for row in rows]
                holds[rows] = self.checker.holds(counted.part(asked), claims[rows], inner)
        return holds
