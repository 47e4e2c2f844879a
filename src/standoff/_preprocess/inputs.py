"""What a pipeline does to a row before its classifier sees it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._search.task import Task


@dataclass(frozen=True, eq=False, kw_only=True)
class InputMap:
    """`features = clip(x, floor, ceiling) @ matrix + offset`, for coordinates `x` (see `Space`).

    As the pipeline computes them, they are off by at most `|x| @ errors + error_offset`.
    """

    matrix: Any  # (width, features) CSR
    offset: np.ndarray
    errors: Any
    error_offset: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    unreadable: np.ndarray  # flags and categories on which the model raises
    dtype: np.dtype  # float32 if the classifier may be given that
    is_sparse: bool  # if the classifier may be given a sparse matrix
    is_identity: bool

    @classmethod
    def identity(cls, unreadable: np.ndarray, dtype: np.dtype, is_sparse: bool) -> "InputMap":
        width = len(unreadable)
        return cls(
            matrix=sparse.eye_array(width, format="csr"),
            offset=np.zeros(width),
            errors=sparse.csr_array((width, width)),
            error_offset=np.zeros(width),
            floor=np.full(width, -np.inf),
            ceiling=np.full(width, np.inf),
            unreadable=unreadable,
            dtype=dtype,
            is_sparse=is_sparse,
            is_identity=True,
        )

    @property
    def is_exact(self) -> bool:
        return self.errors.nnz == 0 and not self.error_offset.any()

    def features(self, points: np.ndarray) -> np.ndarray:
        return points if self.is_identity else points @ self.matrix + self.offset

    def preimages(self, features: Any) -> np.ndarray | None:
        """Return coordinates that come near these features, unless the map is too large."""
        from standoff._domains.table import dense  # with pandas, which `verify` does without

        if max(self.matrix.shape) > 3000:
            return None
        return (dense(features) - self.offset) @ np.linalg.pinv(self.matrix.toarray())

    @property
    def clips(self) -> bool:
        return bool(np.isfinite(self.floor).any() or np.isfinite(self.ceiling).any())

    def clip(self, points: np.ndarray, gaps: np.ndarray, flags: np.ndarray) -> np.ndarray:
        """Clip the numbers that are present. A missing one stays at 0."""
        points = points.clip(self.floor, self.ceiling)
        points[:, gaps] *= points[:, flags] == 0
        return points

    def clipped(self, task: Task) -> Task:
        """Return the task for the clipped rows.

        Clipping brings no two rows further apart, so a bound for that task holds for this one.
        """
        if not self.clips:
            return task
        ends = np.stack([self.floor, self.ceiling])
        if (task.rules.integer & (ends != np.rint(ends))).any():
            raise Unsupported("a scaler that clips a whole column at a fraction")
        low, high = (np.clip(side, *ends) for side in (task.rules.low, task.rules.high))
        rules = replace(task.rules, low=low, high=high)
        return replace(task, rows=self.clip(task.rows, rules.nullable, rules.flags), rules=rules)
