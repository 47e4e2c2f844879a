"""How leaves become a label, and the error bounds with which they become fixed-point scores.

Leaves are rounded to 2^-27 of the largest. That, and the library's own rounding, go to the attacker
as `Scores.leaf_error` and `Scores.sum_error`. With unit roundoff `u`, a sum is off by at most
`u * sum |partial sums|`, to first order (Higham, 2002, chapter 4).
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE
from standoff._families.trees.form import EVERY_CLASS, LARGEST_VALUE, Link, Scores
from standoff._families.trees.read.nodes import Nodes
from standoff._preprocess.outputs import Step

Outputs = tuple[np.ndarray, np.ndarray | None]  # some rows' scores, and probabilities if known


class Cutoff(NamedTuple):
    """Of two classes, `winner` is the label where its own output is at least `threshold`."""

    threshold: float
    winner: int
    on_probability: bool  # else on the decision function
    error: float = 0.0  # by how much the threshold may be off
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

    def evaluate(self, nodes: Nodes, leaves: np.ndarray) -> Outputs:
        probabilities = nodes.values[leaves].mean(axis=1)
        return probabilities, probabilities

    def fixed_point(self, nodes: Nodes, cutoff: Cutoff | None) -> Scores:
        count, values = len(nodes.roots), nodes.values
        if not ((values >= 0) & (values <= 1)).all():
            raise Unsupported("leaves that do not hold probabilities")
        if cutoff is not None and not cutoff.on_probability:
            raise Unsupported("a threshold on this model's decision function")
        cutoff = cutoff and cutoff.on_own_probability()
        # With one tree nothing is added, so each leaf has a label.
        if count == 1 and not (cutoff and cutoff.error):
            labels = values.argmax(axis=1)
            if cutoff is not None:
                labels = (values[:, cutoff.winner] >= cutoff.threshold) == cutoff.winner
            values, cutoff = np.eye(values.shape[1])[labels.astype(int)], None
        outputs, base = np.full(count, EVERY_CLASS), np.zeros(values.shape[1], np.int64)
        if cutoff is not None:
            values, outputs = values[:, [cutoff.winner]], np.full(count, cutoff.winner)
            base[1 - cutoff.winner] = _least_total(cutoff.threshold, count) - cutoff.winner
        rounded = np.rint(values * LARGEST_VALUE)
        # Integer multiples of our unit add up exactly, so a tie among them follows the tie rule.
        inexact = (rounded != values * LARGEST_VALUE).any(axis=1)
        leaf_error = 1 + math.ceil(2 * count * (count + 2) * DOUBLE * LARGEST_VALUE)
        sum_error = math.ceil(count * LARGEST_VALUE * cutoff.error) if cutoff else 0
        return Scores(
            rounded,
            outputs,
            base,
            inexact * leaf_error,
            sum_error,
            Link(nodes.threshold, nodes.values),
        )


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
    # The probabilities are `softmax(logit_scale * scores)`. None if they are not.
    logit_scale: float | None = None
    decision_scale: float = 1.0  # for two classes, the decision function over the margin
    link_error: float = 0.0  # a margin up to this may be lost between the scores and the label
    has_cut: bool = True  # a regressor has no one cut, so its sums must be right at every level
    link: tuple[Step, ...] = ()  # of a regressor: from the second class's score to the prediction

    def evaluate(self, nodes: Nodes, leaves: np.ndarray) -> Outputs:
        classes, outputs = np.arange(len(self.base)), self.outputs[:, None]
        counted = (outputs == classes) | (outputs == EVERY_CLASS)
        scores = self.base + (nodes.values[leaves] * counted).sum(axis=1)
        return scores, None if self.logit_scale is None else softmax(self.logit_scale * scores, 1)

    def fixed_point(self, nodes: Nodes, cutoff: Cutoff | None) -> Scores:
        values, base, link_error = nodes.values, self.base.astype(float), self.link_error
        if not (np.isfinite(values).all() and np.isfinite(base).all()):
            raise Unsupported("a leaf or a base score that is not finite")
        if cutoff is not None:
            margin, cut_error = self._margin_at(cutoff)
            base[0], link_error = base[0] + margin, link_error + cut_error
        largest = np.zeros(len(nodes.roots))
        np.maximum.at(largest, nodes.tree, abs(values).max(axis=1))
        top = max(largest.max(), abs(base).max() / 1024, link_error, 1e-100)
        scale = LARGEST_VALUE / 2.0 ** math.ceil(math.log2(top))
        errors = []
        for c in range(len(base)):
            own = largest[(self.outputs == c) | (self.outputs == EVERY_CLASS)]
            sums = abs(base[c]) + (own.cumsum() if self.in_order else np.full(len(own), own.sum()))
            if self.has_cut and self.in_order and len(base) == 2 and (self.outputs == 1).all():
                # Rounding matters only where the total is near the cut. There, no sum on the way
                # is further from the cut than the trees still to come can make up.
                sums = np.minimum(sums, abs(base[0]) + link_error + own.sum() - own.cumsum())
            # Each sum rounds once. So does each leaf's weight, the base, and a last division.
            error = self.precision * (sums.sum() + 8 * (abs(base[c]) + own.sum()))
            error *= math.exp(3 * self.precision * len(own))  # the terms of higher order
            errors.append(error * scale + len(own) / 2 + 1)
        sum_error = math.ceil(sum(sorted(errors)[-2:]) + link_error * scale) + 1
        values, base = np.rint(values * scale), np.rint(base * scale)
        link = Link(
            nodes.threshold, None, 1 / scale, self.logit_scale, self.decision_scale, self.precision
        )
        return Scores(values, self.outputs, base, np.zeros(len(values)), sum_error, link)

    def _margin_at(self, cutoff: Cutoff) -> tuple[float, float]:
        """Return the second class's margin at the cut-off, and how far off that may be."""
        error, threshold, sign = 8 * self.precision, cutoff.threshold, 2 * cutoff.winner - 1
        if self.logit_scale is None:
            raise Unsupported("a threshold on this model's scores")
        if not cutoff.on_probability:
            cut_error = error * abs(threshold) + cutoff.error
            return sign * threshold / self.decision_scale, cut_error / self.decision_scale
        if not 4 * (error + cutoff.error) < threshold < 1 - 4 * (error + cutoff.error):
            raise Unsupported(f"a threshold of {threshold:g}, which only rounding reaches")
        margin = math.log(threshold / (1 - threshold))
        slope = 2 / (1 - threshold) / (1 if cutoff.winner else threshold)
        cut_error = error * (slope + abs(margin))
        cut_error += 2 * cutoff.error / (threshold * (1 - threshold))
        return sign * margin / self.logit_scale, cut_error / self.logit_scale


Aggregation = Mean | Sum


def round_robin(count: int, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return outputs and base scores for trees that take turns at the base's columns."""
    if len(base) == 1:
        return np.ones(count, int), np.append(0.0, base)
    return np.arange(count) % len(base), base
