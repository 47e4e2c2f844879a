"""The least perturbation that flips linear scores, by one general program for each way to win."""

from itertools import combinations, product

import numpy as np

from tests.oracles.programs import project_on_halfspace


def affine(scores, width):
    """Find the slopes and intercepts of a function by asking it."""
    answers = scores(np.eye(width + 1, width)).reshape(width + 1, -1)
    return (answers[:-1] - answers[-1]).T, answers[-1]


def argmax_regions(slopes, intercepts):
    """Yield each label with its halfspace constraints, as `normals @ x + offsets >= 0`."""
    if len(slopes) == 1:
        slopes, intercepts = np.vstack([0 * slopes, slopes]), np.append(0, intercepts)
    for label in range(len(slopes)):
        yield label, slopes[label] - slopes, intercepts[label] - intercepts


def vote_regions(slopes, intercepts, classes):
    """The same for every outcome of a one-vs-one vote. Most votes win, ties to the first."""
    pairs = np.array(list(combinations(range(classes), 2)))
    for signs in map(np.array, product([1, -1], repeat=len(pairs))):
        label = np.bincount(np.where(signs > 0, *pairs.T)).argmax()
        yield label, signs[:, None] * slopes, signs * intercepts


def flip_distance(regions, x, label, norm, low, high, scale, target=None):
    low, high = (low - x) / scale, (high - x) / scale
    sizes = [
        (_fewest if norm == "l0" else project_on_halfspace)(
            normals * scale, -(normals @ x + offsets), norm, low, high
        )
        for other, normals, offsets in regions
        if other != label and target in (None, other)
    ]
    return min(sizes, default=np.inf)


def _fewest(normals, gaps, _, low, high):
    for count in range(len(low) + 1):
        for columns in combinations(range(len(low)), count):
            free = np.isin(range(len(low)), columns)
            box = np.where(free, low, 0), np.where(free, high, 0)
            if project_on_halfspace(normals, gaps, "linf", *box) < np.inf:
                return count
    return np.inf
