"""Gradient estimation: the boundary's normal, from labels or from scores.

From labels it is the Monte Carlo estimate of HopSkipJump (Chen, Jordan and Wainwright, 2020),
`sum((sign[i] - mean(sign)) * probe[i])`, where `sign[i]` is 1 if probe `i` flips and -1 if not.
From scores it is a forward difference along each column.
"""

import numpy as np

from standoff._families.blackbox.boundary import boundary_search, quotient, sizes, unit
from standoff._families.blackbox.queries import Adversarials, Queries
from standoff._search.task import UNKNOWN

_PROBE_RADIUS = 0.15  # of a probe, as a share of the perturbation. A wide one smooths small steps.


def _orthonormal_rows(random: np.random.Generator, count: int, width: int) -> np.ndarray:
    """Return random orthonormal rows with no large entry: shuffled rows of a Hartley matrix."""
    angles = np.arange(width) * (2 * np.pi / width)
    axes = (np.cos(angles) + np.sin(angles)) / np.sqrt(width)
    return axes[np.outer(random.permutation(width)[:count], random.permutation(width)) % width]


def normal_from_labels(
    queries: Queries,
    at: Adversarials,
    normal: np.ndarray,
    uncertainty: np.ndarray,
    count: int,
    basis: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return better unit normals, and about the tangent of the angle by which each was wrong.

    Probes lie in the plane that the old normal predicts, so each answer is one bit about its error
    alone. A full set of orthogonal probes leaves sqrt(1 - 2/pi) = 0.6 of that error, however small
    it is; probes in all directions would gain only the square root of their number.
    """
    rows, ones, width = at.row, np.ones(len(at)), int(queries.numeric.sum())
    radius = _PROBE_RADIUS * sizes(at.delta * queries.numeric, "l2")
    probes, extent = _probes(queries, normal, radius, count, basis)

    def flips(places: np.ndarray, deltas: np.ndarray) -> np.ndarray:
        return queries.labels(rows[places], queries.points(rows[places], deltas)) != UNKNOWN

    # A probe that the box cut short would leave the plane, so the centre keeps clear of its sides.
    low, high = queries.low[rows], queries.high[rows]
    clear = np.minimum(extent, (high - low) / 2) * (queries.numeric & (queries.lattice_step == 0))
    low, high = low + clear, high - clear

    def centres(places: np.ndarray, levels: np.ndarray) -> np.ndarray:
        moved = at.delta[places] + (levels * radius[places])[:, None] * normal[places]
        return moved.clip(low[places], high[places])

    offset = uncertainty.clip(max=1) / np.sqrt(width)  # of a probe from the boundary, in radii
    below, above = boundary_search(
        lambda k, levels: flips(k, centres(k, levels)), 2 * offset, offset, 12, queries.arity
    )
    centre = centres(np.arange(len(at)), np.nan_to_num(below + above, posinf=0, neginf=0) / 2)
    error = _sign_estimate(queries, rows, centre, probes)
    error = unit(error - (error * normal).sum(axis=1, keepdims=True) * normal)
    seen = np.sqrt(probes.shape[1] / width)  # the share of the error that these probes can show

    # The boundary's slope along the error is the size of the correction.
    def too_steep(places: np.ndarray, levels: np.ndarray) -> np.ndarray:
        slopes = uncertainty[places] * seen * np.exp(levels)
        step = unit(error[places] - slopes[:, None] * normal[places])
        return ~flips(places, centre[places] + 0.7 * radius[places, None] * step)

    below, above = boundary_search(too_steep, 0.7 * ones, 0.4 * ones, 4, queries.arity)
    level = (np.maximum(below, above.clip(max=6) - 1) + np.minimum(above, below.clip(-6) + 1)) / 2
    uncertainty = uncertainty * np.exp(level.clip(-1, 3))
    normal = unit(normal + (uncertainty * seen).clip(max=5)[:, None] * error)
    return normal, uncertainty.clip(1e-5, 2)


def _probes(
    queries: Queries, normal: np.ndarray, radius: np.ndarray, count: int, basis: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return (normals, count, width) steps at right angles to each, and how far they go."""
    random, width = queries.random, int(queries.numeric.sum())
    if basis is None:
        axes = np.zeros((count, queries.width))
        axes[:, queries.numeric] = _orthonormal_rows(random, count, width)
        factors = random.choice([-1.0, 1.0], normal.shape) * radius[:, None]
    else:
        signs = random.choice([-1.0, 1.0], len(basis))
        axes = (_orthonormal_rows(random, count, len(basis)) * signs) @ basis
        factors = radius[:, None]
    along = (normal * factors) @ axes.T
    probes = axes * factors[:, None]
    probes -= along[:, :, None] * normal[:, None]
    extent = radius[:, None] * np.abs(axes).max(axis=0)
    return probes, extent + np.abs(normal) * np.abs(along).max(axis=1, keepdims=True) / 2


def _sign_estimate(
    queries: Queries, rows: np.ndarray, centre: np.ndarray, probes: np.ndarray
) -> np.ndarray:
    """Return the sum of the probes that flip, less that of the others."""
    count, deltas = probes.shape[1], probes + centre[:, None]
    if queries.lattice_step.any():  # so that integers round without bias
        deltas += (queries.random.random(deltas.shape) - 0.5) * queries.lattice_step
    owners = np.repeat(rows, count)
    points = queries.points(owners, deltas.reshape(-1, queries.width))
    signs = 2.0 * (queries.labels(owners, points) != UNKNOWN).reshape(-1, count) - 1
    signs -= signs.mean(axis=1, keepdims=True) * (count / (count + 4))
    if queries.lattice_step.any():
        probes = queries.deltas(owners, points).reshape(deltas.shape) - centre[:, None]
        probes *= queries.numeric * quotient(1.0, (probes**2).mean(axis=1, keepdims=True))
    return (signs[:, None] @ probes)[:, 0]


def gradient_from_scores(
    queries: Queries, rows: np.ndarray, deltas: np.ndarray, step: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's margin at these perturbations, and its slope along the columns.

    The shapes are (rows, classes) and (rows, columns, classes). For a category, the slope is
    the gain from moving to it.
    """
    count, places = len(columns), np.arange(len(columns))
    steps = np.maximum(step[:, None], queries.lattice_step[columns])
    up, down = ((side[rows] - deltas)[:, columns] for side in (queries.high, queries.low))
    steps = np.where((up >= steps) | (up >= -down), steps, -steps)
    steps[:, queries.task.rules.grouped[columns]] = 2.0
    probes = np.repeat(deltas[:, None], count + 1, axis=1)
    probes[:, places + 1, columns] += steps
    owners = np.repeat(rows, count + 1)
    points = queries.points(owners, probes.reshape(-1, queries.width))
    margins = queries.margins(owners, points).reshape(len(rows), count + 1, -1)
    points = points.reshape(probes.shape)
    taken = points[:, places + 1, columns] - points[:, 0, columns]
    taken = taken / queries.scales[np.ix_(rows, columns)]
    slopes = quotient(margins[:, 1:] - margins[:, :1], taken[:, :, None])
    return margins[:, 0], np.nan_to_num(slopes, posinf=0.0, neginf=0.0)
