"""`forms.Affine`: a step of a pipeline, as a reader describes it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import StandoffError
from standoff._preprocess.features import Features


@dataclass(frozen=True, eq=False)
class Affine:
    """The step gives `(x - center) @ matrix + offset`.

    matrix: (features in, features out), dense or sparse; or a vector, with a factor for each.
    offset, center: a number, or one for each feature out, and in. Give a `center` that the step
        subtracts as such, since its rounding error follows the size of the terms.
    """

    matrix: Any
    offset: Any = None
    center: Any = None

    def compose(self, features: Features) -> Features:
        matrix = self.matrix if sparse.issparse(self.matrix) else np.asarray(self.matrix)
        if matrix.ndim not in (1, 2) or matrix.shape[0] != features.count:
            raise StandoffError(
                f"Affine has a matrix of the shape {matrix.shape}, but the step gets "
                f"{features.count} features. Give it a row for each."
            )
        for name, count in (("center", matrix.shape[0]), ("offset", matrix.shape[-1])):
            if np.shape(getattr(self, name)) not in ((), (1,), (count,)):
                raise StandoffError(f"Affine's {name} must be one number, or {count} of them.")
        if self.center is not None:
            features = features.plus(-1.0 * np.asarray(self.center))
        features = features.times(matrix)
        return features if self.offset is None else features.plus(np.asarray(self.offset))
