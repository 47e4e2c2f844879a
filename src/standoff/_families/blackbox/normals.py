"""Estimating which way the boundary faces, from labels or from scores."""

import numpy as np

from standoff._families.blackbox.balls import quotient, sizes, unit
from standoff._families.blackbox.edges import crossing
from standoff._families.blackbox.trials import Flips, Trials
from standoff._search.task import UNKNOWN

_REACH = 0.15  # of a probe, as a share of the change. A wide one smooths over small steps.


def directions(random: np.random.Generator, count: int, width: int) -> np.ndarray:
    """Return random orthonormal rows with no large entry: shuffled rows of a Hartley matrix."""
    angles = np.arange(width) * (2 * np.pi / width)
    waves = (np.cos(angles) + np.sin(angles)) / np.sqrt(width)
    return waves[np.outer(random.permutation(width)[:count], random.permutation(width)) % width]


def from_labels(
    trials: Trials,
    at: Flips,
    normal: np.ndarray,
    doubt: np.ndarray,
    count: int,
    basis: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return better unit normals, and about the tangent of the angle by which each was wrong.

    Probes lie in the plane that the old normal predicts, so each answer is one bit about its error
    alone. A full set of orthogonal probes leaves sqrt(1 - 2/pi) = 0.6 of that error, however small
    it is; probes in all directions would gain only the square root of their number.
    """
    rows, ones, width = at.row, np.ones(len(at)), int(trials.numbers.sum())
    radius = _REACH * sizes(at.change * trials.numbers, "l2")
    probes, extent = _probes(trials, normal, radius, count, basis)

    def flips(places: np.ndarray, changes: np.ndarray) -> np.ndarray:
        return trials.labels(rows[places], trials.points(rows[places], changes)) != UNKNOWN

    # A probe that the box cut short would leave the plane, so the centre keeps clear of its sides.
    low, high = trials.low[rows], trials.high[rows]
    clear = np.minimum(extent, (high - low) / 2) * (trials.numbers & (trials.unit == 0))
    low, high = low + clear, high - clear

    def centres(places: np.ndarray, levels: np.ndarray) -> np.ndarray:
        moved = at.change[places] + (levels * radius[places])[:, None] * normal[places]
        return moved.clip(low[places], high[places])

    stray = doubt.clip(max=1) / np.sqrt(width)  # of a probe from the boundary, in radii
    below, above = crossing(
        lambda k, levels: flips(k, centres(k, levels)), 2 * stray, stray, 12, trials.ways
    )
    centre = centres(np.arange(len(at)), np.nan_to_num(below + above, posinf=0, neginf=0) / 2)
    error = _votes(trials, rows, centre, probes)
    error = unit(error - (error * normal).sum(axis=1, keepdims=True) * normal)
    seen = np.sqrt(probes.shape[1] / width)  # the share of the error that these probes can show

    # The boundary's slope along the error is the size of the correction.
    def too_steep(places: np.ndarray, levels: np.ndarray) -> np.ndarray:
        slopes = doubt[places] * seen * np.exp(levels)
        step = unit(error[places] - slopes[:, None] * normal[places])
        return ~flips(places, centre[places] + 0.7 * radius[places, None] * step)

    below, above = crossing(too_steep, 0.7 * ones, 0.4 * ones, 4, trials.ways)
    level = (np.maximum(below, above.clip(max=6) - 1) + np.minimum(above, below.clip(-6) + 1)) / 2
    doubt = doubt * np.exp(level.clip(-1, 3))
    return unit(normal + (doubt * seen).clip(max=5)[:, None] * error), doubt.clip(1e-5, 2)


def _probes(
    trials: Trials, normal: np.ndarray, radius: np.ndarray, count: int, basis: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return (normals, count, width) steps at right angles to each, and how far they go."""
    random, width = trials.random, int(trials.numbers.sum())
    if basis is None:
        waves = np.zeros((count, trials.width))
        waves[:, trials.numbers] = directions(random, count, width)
        factors = random.choice([-1.0, 1.0], normal.shape) * radius[:, None]
    else:
        signs = random.choice([-1.0, 1.0], len(basis))
        waves, factors = (directions(random, count, len(basis)) * signs) @ basis, radius[:, None]
    along = (normal * factors) @ waves.T
    probes = waves * factors[:, None]
    probes -= along[:, :, None] * normal[:, None]
    extent = radius[:, None] * np.abs(waves).max(axis=0)
    return probes, extent + np.abs(normal) * np.abs(along).max(axis=1, keepdims=True) / 2


def _votes(trials: Trials, rows: np.ndarray, centre: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """Return the sum of the probes that flip, less that of the others."""
    count, changes = probes.shape[1], probes + centre[:, None]
    if trials.unit.any():  # so that whole numbers round without bias
        changes += (trials.random.random(changes.shape) - 0.5) * trials.unit
    owners = np.repeat(rows, count)
    points = trials.points(owners, changes.reshape(-1, trials.width))
    votes = 2.0 * (trials.labels(owners, points) != UNKNOWN).reshape(-1, count) - 1
    votes -= votes.mean(axis=1, keepdims=True) * (count / (count + 4))
    if trials.unit.any():
        probes = trials.changes(owners, points).reshape(changes.shape) - centre[:, None]
        probes *= trials.numbers * quotient(1.0, (probes**2).mean(axis=1, keepdims=True))
    return (votes[:, None] @ probes)[:, 0]


def from_scores(
    trials: Trials, rows: np.ndarray, changes: np.ndarray, step: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's lead at these changes, and its slope along the columns.

    The shapes are (changes, classes) and (changes, columns, classes). For a category, the slope is
    the gain from moving to it.
    """
    count, places = len(columns), np.arange(len(columns))
    steps = np.maximum(step[:, None], trials.unit[columns])
    up, down = ((side[rows] - changes)[:, columns] for side in (trials.high, trials.low))
    steps = np.where((up >= steps) | (up >= -down), steps, -steps)
    steps[:, trials.task.rules.grouped[columns]] = 2.0
    probes = np.repeat(changes[:, None], count + 1, axis=1)
    probes[:, places + 1, columns] += steps
    owners = np.repeat(rows, count + 1)
    points = trials.points(owners, probes.reshape(-1, trials.width))
    leads = trials.leads(owners, points).reshape(len(rows), count + 1, -1)
    points = points.reshape(probes.shape)
    taken = (points[:, places + 1, columns] - points[:, 0, columns]) / trials.task.rules.scale[
        columns
    ]
    slopes = quotient(leads[:, 1:] - leads[:, :1], taken[:, :, None])
    return leads[:, 0], np.nan_to_num(slopes, posinf=0.0, neginf=0.0)
