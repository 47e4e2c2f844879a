"""What flips linear scores of a bag of words, and the certificate that nothing does.

The specification of a flip is a disjunction over classes, each a conjunction of inequalities
between scores. A point that meets those also meets any convex combination of them, the surrogate
constraint. With `f` as in `Bag`, that is the halfspace `A + b * N(S) >= 0`, where `A = w @ f`,
`S = sum(|f| ** power)`, and `N(S)` is the norm. `A` and `S` are separable in the counts. So by
Lagrangian duality, for any multiplier `mu` and any duals of 0 or more, no edit of k words with `S`
in a given range reaches the halfspace if

    the sum, over counts, of the greatest `(A + mu * S) - dual * |perturbation|`
    + duals @ capacities + the greatest `b * N(S) - mu * S` in the range   <   0.

A certificate is a branch-and-bound tree for each disjunct, with that bound at every leaf:

    proof = (k, node) * disjuncts      first takes a multiplier for each of its inequalities
    node  = column, v, node, node      the perturbation of that count is <= v; is > v
          | CUT, node, node            takes a weight s: S <= s; S >= s
          | LEAF                       takes mu, and a dual for each knapsack

k = 0 has no node. Where k is at least `most_useful_words`, no edit at all meets the disjunct.

For edits in place, a node branches on a variable of the text's program (`effects.py`) in place of a
column, and there is one knapsack, of k edits. A leaf makes the moves that its lower limits force.
Each further move of a count gains at most its *slope*: the greatest mean gain in `A + mu * S`, over
every number of times that it can be made. Where a rise's and a fall's slopes add up to less than 0,
the lesser is raised until they cancel. The first line of the bound is then

    the forced `A + mu * S`, and each group's best uses at `slopes @ moves - dual * cost` apiece.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from standoff._families.text.allowed_range import UNLIMITED, AllowedRange, CountBox
from standoff._families.text.form import LOG, WordScores
from standoff._search.task import UNKNOWN

LEAF, CUT = -1, -2


class Inequality(NamedTuple):
    """`scores[above] > scores[below]`, or `>=` where a tie goes that way."""

    above: int
    below: int
    or_equal: bool


Disjunct = tuple[Inequality, ...]


def disjuncts_of(form: WordScores, label: int, target: int) -> list[Disjunct]:
    """Return conjunctions of inequalities, one of which any flip from this label must meet."""
    rule = form.classifier.decision_rule
    if len(rule.pairs):  # A class that wins all its one-vs-one classifiers keeps the row.
        first, zero = rule.classes * rule.ranked, len(form.classifier.slopes) - 1
        return [
            (Inequality(first + k, zero, False) if side else Inequality(zero, first + k, True),)
            for k, side in np.argwhere(rule.pairs == label).tolist()
        ]
    everyone = range(rule.classes)
    return [
        tuple(
            Inequality(winner, other, (winner < other) != rule.ties_to_last)
            for other in (everyone if target != UNKNOWN else [label])
            if other != winner
        )
        for winner in everyone
        if winner != label and target in (UNKNOWN, winner)
    ]


class Halfspace:
    """The surrogate constraint, `A + intercept * N(S) >= 0`. `A` is the gain, `S` the size.

    Rounding errors count in the attacker's favour `error_factor` times.
    """

    def __init__(
        self,
        form: WordScores,
        allowed: AllowedRange,
        disjunct: Disjunct,
        multipliers: tuple[float, ...],
        error_factor: float = 1,
    ) -> None:
        self.allowed, self.disjunct, self.multipliers = allowed, disjunct, multipliers
        bag, model = form.bag, form.classifier
        # Where all scores lie on a lattice, half of its step turns a tie rule into a margin.
        on_lattice = bag.power == 0 and bag.tf != LOG and (bag.weights == 1).all()
        lattice_step = model.lattice_step if on_lattice else 0.0
        slopes, errors, intercept = np.zeros(bag.width), np.zeros(bag.width), 0.0
        for (above, below, or_equal), multiplier in zip(disjunct, multipliers, strict=True):
            slopes += multiplier * (model.slopes[above] - model.slopes[below])
            errors += multiplier * error_factor * (model.errors[above] + model.errors[below])
            offset = model.intercepts[above] - model.intercepts[below]
            offset += error_factor * (model.error_offset[above] + model.error_offset[below])
            intercept += multiplier * (offset + lattice_step * (0.5 if or_equal else -0.5))
        if not bag.signed:
            slopes, errors = slopes + errors, np.zeros(bag.width)
        # By count: its slope in A; its error, if the count can be negative; its weight in S.
        self.terms = np.stack([slopes * bag.weights, errors * bag.weights, bag.weights**bag.power])
        self.intercept = float(intercept)

    def sums(
        self, columns: np.ndarray | slice, counts: np.ndarray, changes: np.ndarray | int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return what these counts add to `A` and to `S`, once perturbed."""
        bag, (slopes, errors, weights) = self.allowed.bag, self.terms[:, columns]
        values = bag.term_frequency(counts + changes)
        gains = slopes * values + errors * (abs(counts) + np.abs(changes))
        return gains, weights * abs(values) ** bag.power * (bag.power > 0)

    def margin(self, gain: float, size: float) -> float:
        """Return the margin in the model's own units, given `A` and `S`."""
        power = self.allowed.bag.power
        if power and size < self.least_size / 2:
            return self.intercept
        return gain / (size ** (1 / power) if power else 1.0) + self.intercept

    @cached_property
    def least_size(self) -> float:
        """The least `S` of a text with any term at all."""
        return float(self.terms[2].min()) * (1 - 1e-9)

    def size_range(self) -> tuple[float, float]:
        """A text with no terms scores the intercept, and so is outside if that is negative."""
        return self.least_size if self.intercept < 0 else 0.0, math.inf

    def norm_bound(self, mu: float, least: float, most: float) -> tuple[float, float]:
        """Return the greatest `b * N(S) - mu * S` in a range, and the size of its terms."""
        b, power = self.intercept, self.allowed.bag.power
        if power == 0:
            return b, abs(b)
        if most == math.inf and (mu < b if power == 1 else mu < 0 or (mu == 0 and b > 0)):
            return math.inf, 0.0
        points = [least] if most == math.inf else [least, most]
        if power == 2 and b > 0 and mu > 0:
            points.append(min(max(b * b / (4 * mu * mu), least), most))
        values = [(b * size ** (1 / power), mu * size) for size in points]
        return max(norm - line for norm, line in values), max(abs(n) + abs(t) for n, t in values)

    def magnitude(self, counts: np.ndarray, mu: float, steps: int) -> float:
        """Bound the sum of the sizes of the terms of `A + mu * S`, after this many changes."""
        slope, weight = self._greatest
        total = float(abs(counts).sum()) + steps
        power = self.allowed.bag.power
        if power == 2:
            squares = (float(np.linalg.norm(counts)) + steps) ** 2
            return slope * total + abs(mu) * weight * squares
        return (slope + abs(mu) * weight) * total

    def most_useful_words(self, box: CountBox) -> int:
        """Return a number of words beyond which more cannot help.

        If a new term's slope is at most 0, and at most `-b` times its weight in a norm, then taking
        it out again loses nothing, by the triangle inequality.
        """
        if self._is_beyond_every_direction(box):
            return 0
        own = np.maximum(-box.low, box.high if self.allowed.bag.signed else 0)
        return int(min(self._useful + own.sum(dtype=float), UNLIMITED))

    def _is_beyond_every_direction(self, box: CountBox) -> bool:
        """Say whether no vector of length 1, over the terms that can be had, makes up for `b`."""
        power, slopes = self.allowed.bag.power, self._feature_slopes
        if power == 0 or self._dual_norm + self.intercept >= 0:
            return False
        own = slopes[box.columns[~self._usable[box.columns]]]
        total = np.linalg.norm([self._dual_norm, *own], 2 if power == 2 else np.inf)
        return bool(total * (1 + 1e-9) + self.intercept < 0)

    @cached_property
    def _feature_slopes(self) -> np.ndarray:
        bag, (slopes, errors, _) = self.allowed.bag, self.terms
        return (abs(slopes) + abs(errors) if bag.signed else slopes.clip(min=0)) / bag.weights

    @cached_property
    def _usable(self) -> np.ndarray:
        return (self.allowed.rises > 0) | (self.allowed.falls > 0)

    @cached_property
    def _dual_norm(self) -> float:
        slopes = self._feature_slopes * self._usable
        return float(np.linalg.norm(slopes, 2 if self.allowed.bag.power == 2 else np.inf))

    @cached_property
    def _useful(self) -> float:
        allowed, (slopes, errors, _) = self.allowed, self.terms
        bonus = errors + max(self.intercept, 0) * allowed.bag.weights * (allowed.bag.power > 0)
        rising = allowed.rises[slopes + bonus * (1 + 1e-9) > 0].sum(dtype=float)
        return float(rising + allowed.falls[bonus * (1 + 1e-9) > slopes].sum(dtype=float))

    @cached_property
    def _greatest(self) -> tuple[float, float]:
        return float(abs(self.terms[:2]).sum(axis=0).max()), float(self.terms[2].max())
