"""Where a search by queries starts: the nearest known inputs that might have another label."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances

from standoff._core.errors import StandoffError
from standoff._core.space import Space
from standoff._core.table import Table
from standoff._core.task import UNKNOWN, Task
from standoff._forms import Form
from standoff._readers.metrics import LARGEST
from standoff._run.inputs import aligned

STARTS_PER_SOURCE = 6


@dataclass(frozen=True, eq=False)
class Source:
    points: Any  # float64, dense or CSR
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


def stored_starts(form: Form) -> Source | None:
    """Return inputs like the rows that the model keeps, if it keeps any."""
    if form.examples is None:
        return None
    if form.inputs.is_identity:
        return Source(form.examples, form.labels)
    some = slice(None, None, 1 + len(form.labels) * max(form.inputs.matrix.shape) // (1 << 23))
    points = form.inputs.preimages(form.examples[some])
    return None if points is None else Source(points, form.labels[some])


def nearest_starts(task: Task, sources: list[Source]) -> np.ndarray:
    """Return (rows, starts, width), with NaN where a source has too few."""
    found = []
    for source in sources:
        wanted = source.labels != task.labels[:, None]
        if task.target != UNKNOWN:
            wanted &= np.isin(source.labels, [task.target, UNKNOWN])
        weights = sparse.diags_array(task.rules.movable / task.rules.scale)
        distances = euclidean_distances(task.rows @ weights, source.points @ weights)
        distances[~wanted] = np.inf
        # Unlabelled starts may well share the row's label, so more of them are tried.
        count = min(len(source.labels), STARTS_PER_SOURCE * (4 if UNKNOWN in source.labels else 1))
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        points = source.points[nearest.ravel()]
        points = (points.toarray() if sparse.issparse(points) else points).reshape(
            *nearest.shape, -1
        )
        points[~np.take_along_axis(wanted, nearest, axis=1)] = np.nan
        found.append(points)
    return np.concatenate(found, axis=1)
