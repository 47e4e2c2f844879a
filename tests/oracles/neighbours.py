"""The distance to a flip, by trying every set of neighbours."""

from itertools import combinations

import numpy as np

from tests.oracles.programs import project_on_halfspace

ABSTAIN = -1
DUAL_ORDERS = {"l2": 2, "l1": np.inf, "linf": 1}


def vote(labels, quorum=1):
    """The commonest label, ties to the least, if `quorum` agree."""
    counts = np.bincount(labels)
    return counts.argmax() if counts.max() >= quorum else ABSTAIN


def euclidean_scores(points, metric=None):
    """Slopes and intercepts that are highest for the nearest point."""
    slopes = points if metric is None else points @ metric
    return slopes, -np.sum(slopes * points, axis=1) / 2


def flip_distance(scores, labels, k, x, label, threat, quorum=1, margin=0.0):
    """The least perturbation after which some top `k` vote another way.

    With no margin, ties go the attacker's way. With one, points of two classes must be that far
    apart, which gives a flip that any tie rule agrees on.
    """
    slopes, intercepts = scores
    low, high = np.broadcast_to(
        np.array(threat.bounds or (-np.inf, np.inf)).reshape(2, -1), (2, len(x))
    )
    values, sets, best = slopes @ x + intercepts, [], np.inf
    for members in combinations(range(len(labels)), k):
        outcome = vote(labels[list(members)], quorum)
        if outcome == label or threat.target not in (None, outcome):
            continue
        others = [point for point in range(len(labels)) if point not in members]
        above, below = np.tile(members, len(others)), np.repeat(others, k)
        normals = slopes[above] - slopes[below]
        gaps = values[below] - values[above] + margin * (labels[above] != labels[below])
        gaps[np.abs(gaps) < 1e-13] = 0
        lengths = np.linalg.norm(normals, DUAL_ORDERS[threat.norm], axis=1)
        sets.append(((gaps / lengths.clip(1e-100)).max(), normals, gaps))
    # Hölder's inequality on one constraint bounds each set, which spares most of the solves.
    for bound, normals, gaps in sorted(sets, key=lambda each: each[0]):
        if bound > best:
            break
        best = min(best, project_on_halfspace(normals, gaps, threat.norm, low - x, high - x))
    return best
