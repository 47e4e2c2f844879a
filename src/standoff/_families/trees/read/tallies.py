"""From leaf values to whole-number scores, with the rounding that docs/trees.md derives."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE
from standoff._families.trees.form import EVERY_CLASS, LARGEST_VALUE, Scores
from standoff._families.trees.read.nodes import Nodes

Answers = tuple[np.ndarray, np.ndarray | None]  # some rows' scores, and probabilities if known


class Cutoff(NamedTuple):
    """Of two classes, `winner` is the label where its own answer is at least `threshold`."""

    threshold: float
    winner: int
    on_probability: bool  # else on the decision function
    unsure: float = 0.0  # by how much the threshold may be off
    complement: bool = False  # the first class's probability is 1 less the second's, as rounded

    def on_own_probability(self) -> "Cutoff":
        """Return the same rule with no complement, for probabilities in float64."""
        if not self.complement:
            return self
        # Positive floats are in the order of their bits.
        bits = range(int(np.float64(2).view(np.int64)))
        least = bisect_left(bits, True, key=lambda k: 1 - np.int64(k).view(float) < self.threshold)
        return Cutoff(float(np.int64(least).view(float)), 1, True)


@dataclass(frozen=True)
class Mean:
    """Each leaf holds a probability for every class, and the trees' are averaged in float64."""

    def answers(self, nodes: Nodes, leaves: np.ndarray) -> Answers:
        chances = nodes.values[leaves].mean(axis=1)
        return chances, chances

    def scores(self, nodes: Nodes, cutoff: Cutoff | None) -> Scores:
        count, values = len(nodes.roots), nodes.values
        if not ((values >= 0) & (values <= 1)).all():
            raise Unsupported("leaves that do not hold probabilities")
        if cutoff is not None and not cutoff.on_probability:
            raise Unsupported("a threshold on this model's decision function")
        cutoff = cutoff and cutoff.on_own_probability()
        # With one tree nothing is added, so each leaf has a label.
        if count == 1 and not (cutoff and cutoff.unsure):
            labels = values.argmax(axis=1)
            if cutoff is not None:
                labels = (values[:, cutoff.winner] >= cutoff.threshold) == cutoff.winner
            values, cutoff = np.eye(values.shape[1])[labels.astype(int)], None
        outputs, base = np.full(count, EVERY_CLASS), np.zeros(values.shape[1], np.int64)
        if cutoff is not None:
            values, outputs = values[:, [cutoff.winner]], np.full(count, cutoff.winner)
            base[1 - cutoff.winner] = _least_total(cutoff.threshold, count) - cutoff.winner
        whole = np.rint(values * LARGEST_VALUE)
        # Whole multiples of our unit add up exactly, so a tie among them follows the tie rule.
        inexact = (whole != values * LARGEST_VALUE).any(axis=1)
        doubt = 1 + math.ceil(2 * count * (count + 2) * DOUBLE * LARGEST_VALUE)
        slack = math.ceil(count * LARGEST_VALUE * cutoff.unsure) if cutoff else 0
        return Scores(whole, outputs, base, inexact * doubt, slack)


def _least_total(cutoff: float, count: int) -> int:
    """Return the least sum, in our units, whose mean the library finds to be at least `cutoff`."""
    near = math.floor(min(max(cutoff, -1.0), 2.0) * count * LARGEST_VALUE) + np.arange(-2, 4)
    return int(near[np.searchsorted(near[:-1] / LARGEST_VALUE / count, cutoff)])


@dataclass(frozen=True, kw_only=True)
class Sum:
    """Leaves are added to a base score. For two classes, only the second may have a score."""

    outputs: np.ndarray  # by tree
    base: np.ndarray  # by class
    precision: float = DOUBLE
    in_order: bool = False  # the library is known to add the trees one by one, first to last
    # The probabilities are `softmax(steepness * scores)`. None if they are not.
    steepness: float | None = None
    pace: float = 1.0  # for two classes, the decision function is `pace * lead`
    blind: float = 0.0  # a lead up to this may be lost on the way from the scores to the label

    def answers(self, nodes: Nodes, leaves: np.ndarray) -> Answers:
        classes, outputs = np.arange(len(self.base)), self.outputs[:, None]
        counted = (outputs == classes) | (outputs == EVERY_CLASS)
        scores = self.base + (nodes.values[leaves] * counted).sum(axis=1)
        return scores, None if self.steepness is None else softmax(self.steepness * scores, axis=1)

    def scores(self, nodes: Nodes, cutoff: Cutoff | None) -> Scores:
        values, base, blind = nodes.values, self.base.astype(float), self.blind
        if not (np.isfinite(values).all() and np.isfinite(base).all()):
            raise Unsupported("a leaf or a base score that is not finite")
        if cutoff is not None:
            lead, unsure = self._lead_at(cutoff)
            base[0], blind = base[0] + lead, blind + unsure
        largest = np.zeros(len(nodes.roots))
        np.maximum.at(largest, nodes.tree, abs(values).max(axis=1))
        top = max(largest.max(), abs(base).max() / 1024, blind, 1e-100)
        scale = LARGEST_VALUE / 2.0 ** math.ceil(math.log2(top))
        errors = []
        for c in range(len(base)):
            own = largest[(self.outputs == c) | (self.outputs == EVERY_CLASS)]
            sums = abs(base[c]) + (own.cumsum() if self.in_order else np.full(len(own), own.sum()))
            if self.in_order and len(base) == 2 and (self.outputs == 1).all():
                # Rounding matters only where the total is near the cut. There, no sum on the way
                # is further from the cut than the trees still to come can make up.
                sums = np.minimum(sums, abs(base[0]) + blind + own.sum() - own.cumsum())
            # Each sum rounds once. So does each leaf's weight, the base, and a last division.
            error = self.precision * (sums.sum() + 8 * (abs(base[c]) + own.sum()))
            errors.append(
                error * math.exp(3 * self.precision * len(own)) * scale + len(own) / 2 + 1
            )
        slack = math.ceil(sum(sorted(errors)[-2:]) + blind * scale) + 1
        whole = np.rint(values * scale)
        return Scores(whole, self.outputs, np.rint(base * scale), np.zeros(len(whole)), slack)

    def _lead_at(self, cutoff: Cutoff) -> tuple[float, float]:
        """Return the second class's lead at the cut-off, and how far off that may be."""
        error, threshold, sign = 8 * self.precision, cutoff.threshold, 2 * cutoff.winner - 1
        if self.steepness is None:
            raise Unsupported("a threshold on this model's scores")
        if not cutoff.on_probability:
            unsure = error * abs(threshold) + cutoff.unsure
            return sign * threshold / self.pace, unsure / self.pace
        if not 4 * (error + cutoff.unsure) < threshold < 1 - 4 * (error + cutoff.unsure):
            raise Unsupported(f"a threshold of {threshold:g}, which only rounding reaches")
        lead = math.log(threshold / (1 - threshold))
        unsure = error * (2 / (1 - threshold) / (1 if cutoff.winner else threshold) + abs(lead))
        unsure += 2 * cutoff.unsure / (threshold * (1 - threshold))
        return sign * lead / self.steepness, unsure / self.steepness


Tally = Mean | Sum


def boosted(count: int, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return outputs and base scores for trees that take turns at the base's columns."""
    if len(base) == 1:
        return np.ones(count, int), np.append(0.0, base)
    return np.arange(count) % len(base), base
