"""Whether the classes overlap at a budget, so that no model can be safe on every row.

If an attacker can move two rows of different classes to one point, a model is safe on at most one
of them. So a matching of `k` such pairs among `n` rows caps robust accuracy there at `1 - k / n`
(Bhagoji, Cullina and Mittal, 2019). Only near pairs are tried, so the true cap may be lower.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from standoff._domains.rules import Rules
from standoff._studies.hardening.context import Context

_METRICS = {"linf": "chebyshev", "l2": "sqeuclidean", "l1": "cityblock", "l0": "hamming"}
_MOST_ROWS, _MOST_WORK, _PARTNERS = 2000, 3e8, 8


class Overlap(NamedTuple):
    pairs: int = 0
    rows: int = 1

    @property
    def share(self) -> float:
        """Of the rows that were compared, at least this share cannot be safe."""
        return self.pairs / self.rows


def overlap_in(context: Context) -> Overlap:
    """Match pairs in a sample of the training rows, nearest first. Texts and patches get none."""
    subject, trainer = context.subject, context.training.trainer
    if subject.threat.norm not in _METRICS:
        return Overlap()
    rules, target = subject.rules, subject.threat.target
    most = min(_MOST_ROWS, int((_MOST_WORK / subject.space.width) ** 0.5))
    sample = np.sort(np.random.default_rng(trainer.seed).permutation(len(context.index))[:most])
    rows, codes = subject.space.values(context.index[sample]), context.codes[sample]
    is_target = context.examples.y[sample] == target
    with np.errstate(all="ignore"):
        distances = cdist(rows / rules.scale, rows / rules.scale, _METRICS[rules.norm])
        distances[(codes[:, None] == codes) | ~(is_target | (target is None))] = np.inf
        taken, pairs, own = np.zeros(len(rows), bool), 0, np.arange(len(rows))
        for others in np.argsort(distances, axis=1)[:, :_PARTNERS].T:
            # A row that has the target label already is attacked only where it stands.
            points = rows[others] if target is not None else _between(rules, rows, rows[others])
            meets = np.isfinite(distances[own, others])
            for start in (rows, rows[others]):
                low, high = rules.limits(start)
                meets &= ((low <= points) & (points <= high)).all(axis=1)
                meets &= rules.sizes(start, points) <= context.budget
            for pair in np.column_stack([own, others])[meets]:
                if not taken[pair].any():
                    taken[pair], pairs = True, pairs + 1
    return Overlap(pairs, len(rows))


def _between(rules: Rules, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return an allowed point that is about halfway."""
    if rules.norm == "l0":
        middle = np.where((first != second).cumsum(axis=1) % 2, first, second)
    else:
        middle = (first + second) / 2
    (low, high), (other_low, other_high) = rules.limits(first), rules.limits(second)
    return rules.allowed(middle, np.maximum(low, other_low), np.minimum(high, other_high))
