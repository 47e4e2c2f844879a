"""Linear scores behind a vectoriser, and what a proof about them is.

A flip has to win one *bid*, and a bid has to cross all its walls, so also any mixture of them. With
`f` as in `Bag`, a wall is crossed where `A + b * N(S) >= 0`. Here `A = w @ f`, `S` is the sum of
`|f| ** power`, and `N(S)` is the norm. `A` and `S` are sums over the counts. So for any `tilt`, and
prices of 0 or more, no edit of k words crosses it with `S` in a given range if

    the sum, over counts, of the greatest `(A + tilt * S) - price * |change|`
    + the prices of the whole allowance + the greatest `b * N(S) - tilt * S` in the range   <   0.

    proof = (k, node) * bids                     takes a weight for each wall of the bid, first
    node  = count, v, node, node                 its change is <= v; is > v
          | CUT, node, node                      takes a weight s: S <= s; S >= s
          | LEAF                                 takes the tilt, and a price for each kind

k = 0 has no node. Where k is at least `Wall.reach`, the bid can never be won.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from standoff._core.threat import WORDS
from standoff._families.linear.form import LinearModel
from standoff._families.text.bag import ENDLESS, LOG, Bag, Leeway, Tally
from standoff._search.task import UNKNOWN, Task

LEAF, CUT = -1, -2


class Lead(NamedTuple):
    above: int  # the score that has to be above
    below: int
    level_will_do: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class TextForm:
    """A vectoriser, and the form of the steps and the classifier behind it."""

    norms: ClassVar = (WORDS,)

    bag: Bag
    behind: Any
    fingerprint: str

    @property
    def classes(self) -> np.ndarray:
        return self.behind.classes

    def proves_labels(self, task: Task) -> bool:
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class WordScores(TextForm):
    method: ClassVar = "words"

    behind: LinearModel  # its errors include those of the features

    @property
    def closes(self) -> bool:
        return not self.bag.has_grams and len(self.classes) == 2

    def bids(self, label: int, target: int) -> list[list[Lead]]:
        decision_rule = self.behind.decision_rule
        if len(decision_rule.pairs):  # A class that wins all its duels keeps the row.
            first, zero = decision_rule.classes * decision_rule.ranked, len(self.behind.slopes) - 1
            return [
                [Lead(zero, first + duel, True) if side == 0 else Lead(first + duel, zero, False)]
                for duel, side in np.argwhere(decision_rule.pairs == label).tolist()
            ]
        everyone = range(decision_rule.classes)
        return [
            [
                Lead(rival, other, (rival < other) != decision_rule.ties_to_last)
                for other in (everyone if target != UNKNOWN else [label])
                if other != rival
            ]
            for rival in everyone
            if rival != label and target in (UNKNOWN, rival)
        ]

    def wall(self, leeway: Leeway, bid: list[Lead], shares: np.ndarray, lean: float = 1) -> "Wall":
        """Mix a bid's walls. The errors go the attacker's way `lean` times."""
        form, weights = self.behind, self.bag.weights
        slopes, errors, intercept = np.zeros(len(weights)), np.zeros(len(weights)), 0.0
        for (above, below, level_will_do), share in zip(bid, shares.tolist(), strict=True):
            slopes += share * (form.slopes[above] - form.slopes[below])
            errors += share * lean * (form.errors[above] + form.errors[below])
            lead = form.intercepts[above] - form.intercepts[below]
            lead += lean * (form.error_offset[above] + form.error_offset[below])
            intercept += share * (lead + self._grain * (0.5 if level_will_do else -0.5))
        if not self.bag.signed:
            slopes, errors = slopes + errors, np.zeros(len(weights))
        terms = np.stack([slopes * weights, errors * weights, weights**self.bag.power])
        return Wall(leeway, terms, float(intercept))

    @cached_property
    def _grain(self) -> float:
        """Every score is a multiple of this, so half of it turns a tie rule into a margin."""
        is_whole = self.bag.power == 0 and self.bag.curve != LOG
        return self.behind.lattice_step if is_whole and (self.bag.weights == 1).all() else 0.0


@dataclass(frozen=True, eq=False)
class Wall:
    leeway: Leeway
    # Per count: its slope in A; the error of that, if the count can be negative; its weight in S.
    terms: np.ndarray
    intercept: float

    def sums(self, places: Any, counts: Any, changes: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return what these counts add to `A` and to `S`, after the changes."""
        bag, (slopes, errors, weights) = self.leeway.bag, self.terms[:, places]
        values = bag.curved(counts + changes)
        gains = slopes * values + errors * (abs(counts) + abs(changes))
        return gains, weights * abs(values) ** bag.power * (bag.power > 0)

    def margin(self, gain: float, size: float) -> float:
        """Return the lead in the model's own units, given `A` and `S`."""
        power = self.leeway.bag.power
        if power and size < self.least_size / 2:
            return self.intercept
        return gain / (size ** (1 / power) if power else 1.0) + self.intercept

    @cached_property
    def least_size(self) -> float:
        """The least `S` of a text with any term at all."""
        return float(self.terms[2].min()) * (1 - 1e-9)

    def first_range(self) -> tuple[float, float]:
        """A text with no terms scores the intercept, and so cannot cross if that is negative."""
        return self.least_size if self.intercept < 0 else 0.0, math.inf

    def ceiling(self, tilt: float, least: float, most: float) -> tuple[float, float]:
        """Return the greatest `b * N(S) - tilt * S` in a range, and the size of its terms."""
        b, power = self.intercept, self.leeway.bag.power
        if power == 0:
            return b, abs(b)
        if most == math.inf and (tilt < b if power == 1 else tilt < 0 or (tilt == 0 and b > 0)):
            return math.inf, 0.0
        points = [least] if most == math.inf else [least, most]
        if power == 2 and b > 0 and tilt > 0:
            points.append(min(max(b * b / (4 * tilt * tilt), least), most))
        values = [(b * size ** (1 / power), tilt * size) for size in points]
        return max(norm - line for norm, line in values), max(abs(n) + abs(t) for n, t in values)

    def magnitude(self, tally: Tally, tilt: float, steps: int) -> float:
        """Bound the sum of the sizes of the terms of `A + tilt * S`, after this many changes."""
        slope, weight = self._greatest
        total = float(abs(tally.counts).sum()) + steps
        power = self.leeway.bag.power
        if power == 2:
            squares = (float(np.linalg.norm(tally.counts)) + steps) ** 2
            return slope * total + abs(tilt) * weight * squares
        return (slope + abs(tilt) * weight) * total

    def reach(self, tally: Tally) -> int:
        """Return a number of words beyond which more cannot help.

        If a new term's slope is at most 0, and at most `-b` times its weight in a norm, then taking
        it out again loses nothing, by the triangle inequality.
        """
        if self._is_beyond_every_direction(tally):
            return 0
        own = np.maximum(-tally.low, tally.high if self.leeway.bag.signed else 0)
        return int(min(self._useful + own.sum(dtype=float), ENDLESS))

    def _is_beyond_every_direction(self, tally: Tally) -> bool:
        """Say whether no vector of length 1, over the terms that can be had, makes up for `b`."""
        power, pulls = self.leeway.bag.power, self._pulls
        if power == 0 or self._strongest + self.intercept >= 0:
            return False
        own = pulls[tally.places[~self._usable[tally.places]]]
        total = np.linalg.norm([self._strongest, *own], 2 if power == 2 else np.inf)
        return bool(total * (1 + 1e-9) + self.intercept < 0)

    @cached_property
    def _pulls(self) -> np.ndarray:
        bag, (slopes, errors, _) = self.leeway.bag, self.terms
        return (abs(slopes) + abs(errors) if bag.signed else slopes.clip(min=0)) / bag.weights

    @cached_property
    def _usable(self) -> np.ndarray:
        return (self.leeway.rises > 0) | (self.leeway.falls > 0)

    @cached_property
    def _strongest(self) -> float:
        pulls = self._pulls * self._usable
        return float(np.linalg.norm(pulls, 2 if self.leeway.bag.power == 2 else np.inf))

    @cached_property
    def _useful(self) -> float:
        leeway, (slopes, errors, _) = self.leeway, self.terms
        bonus = errors + max(self.intercept, 0) * leeway.bag.weights * (leeway.bag.power > 0)
        rising = leeway.rises[slopes + bonus * (1 + 1e-9) > 0].sum(dtype=float)
        return float(rising + leeway.falls[bonus * (1 + 1e-9) > slopes].sum(dtype=float))

    @cached_property
    def _greatest(self) -> tuple[float, float]:
        return float(abs(self.terms[:2]).sum(axis=0).max()), float(self.terms[2].max())
