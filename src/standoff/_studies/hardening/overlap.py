"""Whether the classes overlap at a budget, so that no model can be safe on every row.

If an attacker can move two rows of different classes to one point, a model is safe on at most one
of them. So a matching of `k` such pairs among `n` rows caps robust accuracy there at `1 - k / n`
(Bhagoji, Cullina and Mittal, 2019). Not every pair is tried, so the true cap may be lower.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist

from standoff._domains.followers import SpaceWithFollowers
from standoff._domains.rules import Rules
from standoff._studies.hardening.context import Context

_METRICS = {"linf": "chebyshev", "l2": "euclidean", "l1": "cityblock", "l0": "hamming"}
_MOST_ROWS, _MOST_WORK, _TRIES = 2000, 3e8, 4


class Overlap(NamedTuple):
    pairs: int = 0
    rows: int = 1

    @property
    def share(self) -> float:
        """Of the rows that were compared, at least this share cannot be safe."""
        return self.pairs / self.rows


def overlap_in(context: Context) -> Overlap:
    """Match near rows in a sample, and count the pairs that do meet. Texts and patches get none."""
    subject, trainer = context.subject, context.training.trainer
    if subject.threat.norm not in _METRICS or isinstance(subject.space, SpaceWithFollowers):
        return Overlap()
    if subject.rules.couples_columns:  # a point halfway need not obey such rules
        return Overlap()
    rules, target = subject.rules, subject.threat.target
    most = min(_MOST_ROWS, int((_MOST_WORK / subject.space.width) ** 0.5))
    sample = np.sort(np.random.default_rng(trainer.seed).permutation(len(context.index))[:most])
    rows, codes = subject.space.values(context.index[sample]), context.codes[sample]
    units = rows / np.median(rules.scales(rows), axis=0)
    distances = cdist(units, units, _METRICS[rules.norm])
    distances *= rows.shape[1] if rules.norm == "l0" else 1
    if (frozen := ~rules.movable).any():
        distances[cdist(rows[:, frozen], rows[:, frozen], "chebyshev") > 0] = np.inf
    if target is None:
        edges = (distances <= 2 * context.budget) & (codes[:, None] < codes)
    else:  # a row that has the target label already is attacked only where it stands
        is_target = context.examples.y[sample] == target
        edges = (distances <= context.budget) & ~is_target[:, None] & is_target
    taken = np.zeros(len(rows), bool)
    for _ in range(_TRIES):
        partners = maximum_bipartite_matching(sparse.csr_array(edges), perm_type="column")
        own = np.flatnonzero(partners >= 0)
        ends = rows[own], rows[partners[own]]
        points, meets = _between(rules, *ends) if target is None else ends[1], own >= 0
        for start in ends:
            low, high = rules.limits(start)
            meets &= ((low <= points) & (points <= high)).all(axis=1)
            meets &= rules.sizes(start, points) <= context.budget
        for pair in np.column_stack([own, partners[own]])[meets]:
            if not taken[pair].any():
                taken[pair] = True
        edges[own, partners[own]] = edges[taken] = edges[:, taken] = False
    return Overlap(int(taken.sum()) // 2, len(rows))


def _between(rules: Rules, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return an allowed point that is about halfway."""
    if rules.norm == "l0":
        middle = np.where((first != second).cumsum(axis=1) % 2, first, second)
    else:
        middle = (first + second) / 2
    (low, high), (other_low, other_high) = rules.limits(first), rules.limits(second)
    return rules.allowed(middle, np.maximum(low, other_low), np.minimum(high, other_high))
