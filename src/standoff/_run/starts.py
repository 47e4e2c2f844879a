"""Where a search by queries starts: the nearest known inputs that might have another label."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import euclidean_distances

from standoff._core.errors import StandoffError
from standoff._core.family import Form
from standoff._core.roundoff import LARGEST
from standoff._domains.rules import Rules
from standoff._domains.space import Space
from standoff._domains.table import Table, dense
from standoff._run.inputs import aligned
from standoff._search.task import UNKNOWN, Task

_STARTS_PER_SOURCE, _GUESSES = 24, 3
_SHRINKAGE = 1.0


@dataclass(frozen=True, eq=False)
class Source:
    points: Any  # for a table, dense or CSR
    labels: np.ndarray  # UNKNOWN where the model has not been asked


def given_starts(model: Any, starts: Any, space: Space) -> Source:
    given, table = aligned(model, starts, "starts"), space.table
    if given.is_frame and table.is_frame and set(given.all_columns) == set(table.all_columns):
        given = Table(given.data[list(table.all_columns)], "starts")
    given = space.alike(given)
    if given.width != table.width:
        raise StandoffError(
            f"starts has {given.width} columns of numbers, but X has {table.width}. "
            "Give it the same columns."
        )
    points = space.values(np.arange(len(given)), given)
    points = points[(np.abs(points) < LARGEST).all(axis=1)]
    return Source(points, np.full(len(points), UNKNOWN))


def stored_starts(form: Form) -> list[Source]:
    """Return inputs like the rows that the model keeps, if it keeps any."""
    if form.examples is None:
        return []
    if form.inputs.is_identity:
        return [Source(form.examples, form.labels)]
    some = slice(None, None, 1 + len(form.labels) * max(form.inputs.matrix.shape) // (1 << 23))
    points = form.inputs.preimages(form.examples[some])
    return [] if points is None else [Source(points, form.labels[some])]


def guessed_starts(task: Task, sources: list[Source]) -> np.ndarray:
    """Return (rows, a few, width): each row moved into the nearest classes of a ridge classifier.

    That classifier is fitted to the labels already known, so it costs no query. Its normals hold
    less noise than the way to any one row does.
    """
    sliding = (task.rules.movable & ~task.rules.grouped) / task.rules.scale
    points, labels = _sample([s for s in sources if UNKNOWN not in s.labels], 1000)
    classes, members = np.unique(labels, return_inverse=True)
    centre = points.mean(axis=0)
    points = (points - centre) * sliding
    size = np.abs(points).max()
    if not 1 < len(classes) < len(labels) / 1.5 or not 1e-100 < size < 1e100:
        return np.empty((len(task.rows), 0, len(sliding)))
    ridge = Ridge(alpha=_SHRINKAGE * (points**2).sum() / min(points.shape))
    weights = ridge.fit(points, np.eye(len(classes))[members]).coef_
    own = np.searchsorted(classes, task.labels).clip(max=len(classes) - 1)
    scores = ((task.rows - centre) * sliding) @ weights.T + ridge.intercept_
    gaps = (scores[np.arange(len(own)), own, None] - scores).clip(0) + 0.7
    squares = euclidean_distances(weights, squared=True)[own]
    wanted = (squares > 0) & (classes != task.labels[:, None])
    wanted &= (classes == task.target) | (task.target == UNKNOWN)
    steps = np.divide(gaps, squares, np.full(gaps.shape, np.nan), where=wanted)
    nearest = np.argsort(steps * gaps, axis=1)[:, :_GUESSES]
    normals = (weights[nearest] - weights[own, None]) * task.rules.scale
    return task.rows[:, None] + np.take_along_axis(steps, nearest, axis=1)[:, :, None] * normals


def _sample(sources: list[Source], most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return some dense rows from each source, and their labels."""
    most = max(8, min(most, (1 << 20) // sources[0].points.shape[1]) // len(sources))
    picks = [slice(None, None, 1 + len(source.labels) // most) for source in sources]
    parts = [source.points[pick] for source, pick in zip(sources, picks, strict=True)]
    labels = [source.labels[pick] for source, pick in zip(sources, picks, strict=True)]
    return np.concatenate([dense(part) for part in parts]), np.concatenate(labels)


def nearest_starts(task: Task, sources: list[Source]) -> np.ndarray:
    """Return (rows, starts, width), most promising first, with NaN where there are too few.

    The nearest of each label comes before the second nearest of any, since different labels lead
    to different parts of the boundary.
    """
    found, turns, weights = [], [], sparse.diags_array(task.rules.movable / task.rules.scale)
    for source in sources:
        wanted = source.labels != task.labels[:, None]
        if task.target != UNKNOWN:
            wanted &= np.isin(source.labels, [task.target, UNKNOWN])
        distances = euclidean_distances(task.rows @ weights, source.points @ weights)
        distances[~wanted] = np.inf
        count = min(len(source.labels), _STARTS_PER_SOURCE)
        nearest = np.argsort(distances, axis=1)[:, : 8 * count]
        repeats = _earlier_equals(source.labels[nearest])
        if UNKNOWN in source.labels:
            # Near a row, most unlabelled starts share its label. So look further out, too.
            steps = np.geomspace(1, len(source.labels), count).astype(int) - 1
            nearest = np.argsort(distances, axis=1)[:, np.maximum(steps, np.arange(count))]
            repeats = np.zeros(nearest.shape, int)
        near = np.take_along_axis(distances, nearest, axis=1)
        turn = near * (1 + 0.1 * repeats.clip(max=3))
        order = np.argsort(turn, axis=1)[:, :count]
        points = dense(source.points[np.take_along_axis(nearest, order, axis=1).ravel()])
        found.append(points.reshape(*order.shape, -1))
        turns.append(np.take_along_axis(turn, order, axis=1))
    points, turn = np.concatenate(found, axis=1), np.concatenate(turns, axis=1)
    points[~np.isfinite(turn)] = np.nan
    return np.take_along_axis(points, np.argsort(turn, axis=1)[:, :, None], axis=1)


def _earlier_equals(labels: np.ndarray) -> np.ndarray:
    return np.tril(labels[:, :, None] == labels[:, None, :], -1).sum(axis=2)


def main_directions(rules: Rules, sources: list[Source]) -> np.ndarray | None:
    """Return a few orthonormal directions in which the known rows vary most, if that is few.

    A fitted boundary mostly faces such a direction, so probes there learn the most.
    """
    sliding = rules.movable & ~rules.grouped
    points, _ = _sample(sources, 256)
    count = min(len(points) - 1, int(sliding.sum()) // 3, 64)
    if count < 5:
        return None
    points = (points - points.mean(axis=0)) * (sliding / rules.scale)
    points /= np.abs(points).max() or 1.0
    squares, mixtures = np.linalg.eigh(points @ points.T)
    top = np.flatnonzero(squares > 1e-8 * squares[-1])[-count:]
    return (mixtures[:, top] / np.sqrt(squares[top])).T @ points if len(top) >= 5 else None
