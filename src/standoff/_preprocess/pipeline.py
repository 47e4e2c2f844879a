"""Reading the steps in front of a classifier, and comparing that reading with the real steps."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._domains.space import Space
from standoff._domains.table import dense
from standoff._preprocess.features import Features
from standoff._preprocess.inputs import InputMap
from standoff._preprocess.steps import flattened
from standoff._preprocess.transformers import through

MISTRANSFORMED = "a pipeline that does not transform as its stored parameters say"
_PROBES = 16


class Preprocessing:
    """The steps in front of a classifier, for the rows of one space."""

    stores_zeros = False  # whether a sparse row can hold a zero in two ways, stored or left out

    def __init__(self, steps: list[Any], space: Space, as_given: Callable[..., Any]) -> None:
        self.steps, self.space, self._as_given = list(flattened(steps)), space, as_given

    def then(self, steps: list[Any]) -> "Preprocessing":
        return type(self)([*self.steps, *steps], self.space, self._as_given) if steps else self

    def given(self, change: Callable[[Any], Any]) -> "Preprocessing":
        """Return the same steps, for rows whose container is first changed."""
        return Preprocessing(self.steps, self.space, lambda *rows: change(self._as_given(*rows)))

    def real_features(self, points: np.ndarray) -> Any:
        """Run the real steps. Return an array or a sparse matrix."""
        rows = self.transformed(points)
        return rows if sparse.issparse(rows) else np.asarray(rows)

    def rows(self, points: np.ndarray) -> Any:
        """Return points in the container that the first step is given."""
        return self._as_given(points.copy(), np.zeros(len(points), int))

    def own_rows(self, index: np.ndarray) -> Any:
        """Return some of the caller's rows, in their own dtypes."""
        return self._as_given(np.empty((len(index), 0)), index)

    def transformed(self, points: np.ndarray) -> Any:
        rows = self.rows(points)
        try:
            with warnings.catch_warnings(action="ignore"):
                for step in self.steps:
                    rows = step.transform(rows)
        except Exception as error:
            raise Unsupported(f"a pipeline that raised {error!r} on rows like these") from None
        return rows

    @cached_property
    def features(self) -> Features:
        return through(self.steps, Features.of(self.space))

    @cached_property
    def inputs(self) -> InputMap:
        table, features = self.space.table, self.features
        if features.monotone_steps:
            raise Unsupported(features.monotone_steps[0].name)
        inputs = features.finished(table.dtype, table.is_sparse)
        if not self.steps:
            return inputs
        if table.has_half and features.roundings:
            raise Unsupported("steps that may compute in float16 (pass X as float64)")
        points = self.probes(inputs.unreadable)
        real = self.real_features(points)
        inputs = features.finished(real.dtype, sparse.issparse(real))
        real = dense(real).astype(float)
        points = inputs.clip(points, self.space.nullable, self.space.flags)
        ours, allowed = inputs.features(points), abs(points) @ inputs.errors + inputs.error_offset
        if real.shape != ours.shape or not (abs(real - ours) <= allowed).all():
            raise Unsupported(MISTRANSFORMED)
        return inputs

    @cached_property
    def probed(self) -> tuple[np.ndarray, Any]:
        """Some probe rows that the classifier can take, and their real features."""
        points = self.probes(self.inputs.unreadable)
        return points, self.real_features(points)

    def probes(self, unreadable: np.ndarray) -> np.ndarray:
        """Make rows near the table's own, which between them have every category and gap."""
        space, random = self.space, np.random.default_rng(0)
        count = max([_PROBES, *(min(len(choice.values), 1000) for choice in space.choices)])
        own = space.values(np.arange(min(len(space), _PROBES)))
        points = np.resize(np.where(abs(own) < 1e30, own, 0.0), (count, space.width))
        numbers = points[:, : space.table.width]
        numbers += random.normal(size=numbers.shape) * (abs(numbers).max(axis=0) + 1) / 4
        numbers[:] = numbers.astype(space.table.dtype)
        missing = (random.random((count, len(space.nullable))) < 0.5) & ~unreadable[space.flags]
        points[:, space.flags], points[:, space.nullable] = (
            missing,
            points[:, space.nullable] * ~missing,
        )
        for choice in space.choices:
            points[:, choice.coordinates] = 0
            usable = choice.coordinates[~unreadable[choice.coordinates]]
            points[np.arange(count), np.resize(usable, count)] = 1
        return points
