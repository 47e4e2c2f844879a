"""Where a search by queries starts: the nearest known inputs that might have another label."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances

from standoff._core.task import UNKNOWN, Task

STARTS_PER_SOURCE = 6


@dataclass(frozen=True, eq=False)
class Source:
    points: Any  # float64, dense or CSR
    labels: np.ndarray  # UNKNOWN where the model has not been asked


def nearest_starts(task: Task, sources: list[Source]) -> np.ndarray:
    """Return (rows, starts, width), with NaN where a source has too few."""
    found = []
    for source in sources:
        wanted = source.labels != task.labels[:, None]
        if task.target != UNKNOWN:
            wanted &= np.isin(source.labels, [task.target, UNKNOWN])
        distances = np.where(wanted, euclidean_distances(task.rows, source.points), np.inf)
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
