"""The distance to a flip of a neighbour model, by enumeration on a lattice or by a MILP."""

from itertools import combinations, product

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.spatial.distance import cdist


def neighbourhoods(model, distances):
    """Yield every set of neighbours that some way of breaking ties gives."""
    if not hasattr(model, "outlier_label"):
        edge = np.sort(distances)[model.n_neighbors - 1]
        inside, tied = np.flatnonzero(distances < edge), np.flatnonzero(distances == edge)
        for more in combinations(tied, model.n_neighbors - len(inside)):
            yield np.append(inside, more)
    else:
        yield np.flatnonzero(distances <= model.radius)


def answers(model, y, distances):
    """Return all that the model may predict at these distances from its training rows."""
    found = set()
    for members in neighbourhoods(model, distances):
        near, weights = distances[members], np.ones(len(members))
        if model.weights == "distance":
            weights = 1.0 * (near == 0) if (near == 0).any() else 1 / near
            # Rounding may put any of the rows at distance 0 a little further than the others.
            found.update(y[members[near == 0]].tolist())
        if len(members) == 0:
            found.add(model.outlier_label)
        elif y.dtype.kind == "f":
            found.add(weights @ y[members] / weights.sum())
        else:
            totals = np.bincount(y[members], weights)
            tied = np.flatnonzero(totals >= totals.max() * (1 - 1e-9))
            found.update(tied.tolist() if model.weights == "distance" else tied[:1].tolist())
    return found


def lattice_answers(model, points, y, top):
    """Return every whole point from 0 to `top`, and the model's possible answers at each."""
    lattice = np.array(list(product(range(top + 1), repeat=points.shape[1])), float)
    metric = model.effective_metric_.replace("manhattan", "cityblock")
    return lattice, [answers(model, y, row) for row in cdist(lattice, points, metric)]


def flip_by_milp(points, labels, k, order, x, label, norm, top):
    """The least change within `[0, top]` after which two classes can vote the other way.

    `k` is odd, and ties go the attacker's way. The metric is Manhattan or Chebyshev, and the norm
    is L1, L-infinity or L0.
    """
    count, width = points.shape
    program, big = _Program(), 2 * top * width
    z, costs = program.add(width, top), program.add(width, top, whole=norm == "l0")
    inside, (tau, size) = program.add(count, 1, whole=True), program.add(2, big)
    for j, sign in product(range(width), (1, -1)):
        program.at_most({z[j]: sign, costs[j]: -top if norm == "l0" else -1}, sign * x[j])
    for summed in costs[:, None] if norm == "linf" else [costs]:
        program.at_most({**dict.fromkeys(summed, 1), size: -1}, 0)
    for i, point in enumerate(points):
        gaps, above = program.add(width, top), program.add(width, 1, whole=True)
        for j, sign in product(range(width), (1, -1)):
            program.at_most({z[j]: sign, gaps[j]: -1}, sign * point[j])
            limit = big * (sign > 0) - sign * point[j]
            program.at_most({gaps[j]: 1, z[j]: -sign, above[j]: sign * big}, limit)
        sums = [gaps] if order == 1 else gaps[:, None]
        beyond = program.add(len(sums), 1, whole=True)
        program.at_most(dict.fromkeys([inside[i], *beyond], -1), -1)
        for summed, is_beyond in zip(sums, beyond, strict=True):
            program.at_most({**dict.fromkeys(summed, 1), tau: -1, inside[i]: big}, big)
            program.at_most({**dict.fromkeys(summed, -1), tau: 1, is_beyond: big}, big)
    program.at_most(dict.fromkeys(inside, 1), k)
    program.at_most(dict.fromkeys(inside, -1), -k)
    program.at_most(dict.fromkeys(inside[labels == label], 1), k // 2)
    return program.least(size)


class _Program:
    def __init__(self):
        self.tops, self.whole, self.rows = [], [], []

    def add(self, count, top, whole=False):
        self.tops += [top] * count
        self.whole += [whole] * count
        return np.arange(len(self.tops) - count, len(self.tops))

    def at_most(self, terms, limit):
        self.rows.append((terms, limit))

    def least(self, variable):
        matrix = np.zeros((len(self.rows), len(self.tops)))
        for row, (terms, _) in zip(matrix, self.rows, strict=True):
            row[list(terms)] = list(terms.values())
        found = milp(
            np.arange(len(self.tops)) == variable,
            constraints=LinearConstraint(matrix, ub=[limit for _, limit in self.rows]),
            integrality=self.whole,
            bounds=Bounds(0, self.tops),
            options={"mip_rel_gap": 0},
        )
        assert found.status in (0, 2), found.message
        return found.fun if found.success else np.inf
