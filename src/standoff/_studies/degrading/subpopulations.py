"""Poisoning a model that fits locally, such as trees: outnumber a few rows, in one place.

Scattered wrong labels are outvoted. So these attacks go where a class is weakest, and all push one
way, after the subpopulation attack of Jagielski and others (2021). The model itself is sure of its
training rows, so a random forest's out-of-bag votes say which are weak. Its importances say which
rows are alike.
"""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import NearestNeighbors

from standoff._run.refits.trainer import class_margins
from standoff._studies.degrading.poisoner import Poisoner
from standoff._studies.surrogates import some_rows

_TREES, _MOST_ROWS, _MOST_CENTRES, _MOST_CLASSES, _NEIGHBORS = 50, 20_000, 400, 2, 10
# How many clusters, how many added rows for each of their rows, and how many such sets to try.
_CLUSTERS = ((1, 2.0, 3), (3, 2.0, 1), (1, 1.3, 1))


def subpopulations(poisoner: Poisoner) -> None:
    if poisoner.training.is_text or poisoner.neighbourhood is not None or poisoner.is_linear:
        return
    space, allowed = poisoner.injection.space, poisoner.injection.allowed
    index = some_rows(len(poisoner.codes), max(space.width, (1 << 22) // _MOST_ROWS))
    points, codes = space.values(index), poisoner.codes[index]
    ranks = rankdata(points, axis=0)
    forest = RandomForestClassifier(_TREES, oob_score=True, random_state=poisoner.trainer.seed)
    votes = np.zeros((len(index), len(poisoner.trainer.classes)))
    with warnings.catch_warnings(action="ignore"):  # of rows that no tree left out
        votes[:, np.unique(codes)] = forest.fit(ranks, codes).oob_decision_function_
    margins, target = class_margins(votes, codes)[0], poisoner.target
    features = ranks * np.sqrt(forest.feature_importances_)
    attacks: list[tuple[int, Iterator[np.ndarray]]] = []
    # The classes with most rows that are right, but only just.
    weakness = np.bincount(codes, (margins > 0) * (1 - margins) ** 2)
    for victim in np.argsort(-weakness, kind="stable").tolist():
        rows = np.flatnonzero((codes == victim) & (margins > 0))
        labels = np.setdiff1d([target] if target in allowed else allowed, [victim])
        if len(rows) and len(labels) and len(attacks) < _MOST_CLASSES:
            label = labels[votes[rows][:, labels].sum(axis=0).argmax()]
            leads = votes[:, victim] - votes[:, label]
            rows = rows[np.argsort(leads[rows], kind="stable")]
            # In each column, the side on which the victims lie.
            higher = ranks[rows].mean(axis=0) > ranks.mean(axis=0)
            sets = _sets(poisoner, points[rows], features[rows], leads[rows], higher)
            attacks.append((label, sets))
    for turn in zip(*(sets for _, sets in attacks), strict=True):
        for (label, _), added in zip(attacks, turn, strict=True):
            poisoner.offer(poisoner.injection.rows(added, label), "a subpopulation attack")


def _sets(
    poisoner: Poisoner,
    points: np.ndarray,
    features: np.ndarray,
    margins: np.ndarray,
    higher: np.ndarray,
) -> Iterator[np.ndarray]:
    """Yield sets of points among one class's rows, which come with the least margins first."""
    count, random = poisoner.count, poisoner.random
    size = min(max(count, _NEIGHBORS), len(points))
    near = NearestNeighbors().fit(features).kneighbors(features[:_MOST_CENTRES], size, False)
    for clusters, copies, tries in _CLUSTERS:
        members = near[:, : max(1, round(count / copies / clusters))]
        costs = margins.copy()
        for _ in range(tries):
            chosen = []
            for _ in range(clusters):
                chosen.append(members[costs[members].mean(axis=1).argmin()])
                costs[chosen[-1]] = 2  # more than any margin, so that the next lies elsewhere
            yield points[np.resize(chosen, count)]
    # A tree cuts a copy off with its original. A median of neighbours is nearer to unseen rows,
    # and a point beyond two neighbours takes the cuts that they lie before.
    centres = random.integers(min(2 * count, len(near)), size=(count, 1))
    groups = points[near[centres, random.integers(min(_NEIGHBORS, size), size=(count, 3))]]
    yield np.median(groups, axis=1)
    yield np.where(higher, groups[:, :2].max(axis=1), groups[:, :2].min(axis=1))
