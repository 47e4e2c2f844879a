"""What every domain (tables, images, texts) gives a run.

Solvers work on *points*: an array with one entry per input. For a table or an image that entry is
a vector of float64 coordinates, and for a text it is a `Text`.
"""

from typing import Any, Protocol

import numpy as np


class Encoding(Protocol):
    """From the caller's container to points, and back. `Space` and `Texts` are the two."""

    @property
    def given(self) -> Any:
        """The caller's own rows."""

    @property
    def width(self) -> int:
        """About how many numbers a point takes, by which batches are sized."""

    @property
    def dtype(self) -> np.dtype:
        """The narrowest dtype that holds a witness."""

    def __len__(self) -> int: ...

    def values(self, index: np.ndarray, other: Any = None, /) -> np.ndarray:
        """Encode these rows of `given`, or of other rows with its columns. Do not write to them."""

    def rebuild(self, points: np.ndarray, index: np.ndarray) -> Any:
        """Decode perturbed versions of the rows `index` into the caller's kind of container."""


class Constraints(Protocol):
    """A threat over points. `Rules`, for tables and images, and `WordRules` are the two."""

    @property
    def norm(self) -> str: ...

    def sizes(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the distance from each row to its point."""
