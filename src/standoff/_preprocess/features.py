"""The features part-way through a pipeline, as affine functions of a row's coordinates."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._core.roundoff import SINGLE
from standoff._domains.space import Space
from standoff._preprocess.inputs import InputMap


class Lookup(NamedTuple):
    """A feature that is one value, perhaps text, for each category of a column."""

    name: Any
    coordinates: np.ndarray
    values: np.ndarray | None  # None for a column of text that no encoder reads


class MonotoneStep(NamedTuple):
    """A monotone step that is not affine. Behind it, a map only says which feature follows what."""

    name: str
    numbers: np.ndarray  # the coordinates that it is not defined for at or below `edge`
    edge: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Features:
    """Column `j` of `matrix` gives feature `j` from the coordinates and, in the last row, a 1.

    NaN marks a flag or a category at which the feature is missing. `sizes` is the same map with no
    cancellation, so that `roundings` steps leave an error in proportion to it.
    """

    matrix: Any  # CSC
    sizes: Any
    lookups: dict[int, Lookup]  # features that are not yet in the matrix
    ends: np.ndarray  # (2, coordinates): where a scaler has clipped them
    numbers_count: int  # the coordinates that are numbers come first
    narrow: bool  # some column of the table has fewer than 64 bits
    roundings: int = 0
    single: bool = False
    monotone_steps: tuple[MonotoneStep, ...] = ()

    @classmethod
    def of(cls, space: Space) -> "Features":
        """Return the table's own columns."""
        table = space.table
        rows = np.append(np.arange(table.width), space.flags)
        columns = np.append(table.numeric, table.numeric[space.nullable])
        entries = np.append(np.ones(table.width), np.full(len(space.nullable), np.nan))
        shape = (space.width + 1, len(table.all_columns))
        matrix = sparse.csc_array((entries, (rows, columns)), shape)
        text = np.setdiff1d(np.arange(shape[1]), table.numeric).tolist()
        lookups = {k: Lookup(table.all_columns[k], np.empty(0, int), None) for k in text}
        for choice in space.choices:
            name = table.all_columns[choice.position]
            lookups[choice.position] = Lookup(name, choice.coordinates, choice.values)
        ends = np.tile([[-np.inf], [np.inf]], space.width)
        return cls(
            matrix=matrix,
            sizes=matrix,
            lookups=lookups,
            ends=ends,
            numbers_count=table.width,
            narrow=table.has_narrow,
            single=table.has_single,
        )

    @property
    def count(self) -> int:
        return int(self.matrix.shape[1])

    def take(self, columns: Any) -> "Features":
        columns = np.arange(self.count)[columns]
        places = enumerate(columns.tolist() if self.lookups else [])
        lookups = {new: self.lookups[old] for new, old in places if old in self.lookups}
        matrix, sizes = self.matrix[:, columns], self.sizes[:, columns]
        return replace(self, matrix=matrix, sizes=sizes, lookups=lookups)

    def holding(self, matrix: Any, lookups: dict[int, Lookup] | None = None) -> "Features":
        """Return new features that involve no rounding."""
        matrix = sparse.csc_array(matrix)
        return replace(self, matrix=matrix, sizes=abs(matrix), lookups=lookups or {})

    def numbers(self) -> "Features":
        """Move every lookup into the matrix."""
        if not self.lookups:
            return self
        entries: list[float] = []
        rows: list[int] = []
        columns: list[int] = []
        for j, (name, coordinates, values) in self.lookups.items():
            if values is None or any(isinstance(value, str) for value in values):
                raise Unsupported(f"the column {name!r}, which is not numbers but is read as them")
            entries += [value if isinstance(value, int | float) else np.nan for value in values]
            rows, columns = rows + coordinates.tolist(), columns + [j] * len(values)
        added = sparse.csc_array((np.array(entries, float), (rows, columns)), self.matrix.shape)
        return replace(self, matrix=self.matrix + added, sizes=self.sizes + abs(added), lookups={})

    def plus(self, offset: Any) -> "Features":
        own, offset = self.numbers(), np.broadcast_to(offset, self.count)
        where = np.full(self.count, own.matrix.shape[0] - 1), np.arange(self.count)
        added = sparse.csc_array((offset.astype(float), where), own.matrix.shape)
        return own._rounded(own.matrix + added, own.sizes + abs(added), 2, offset.dtype)

    def times(self, factor: Any) -> "Features":
        """Multiply by a matrix, or by one number per feature."""
        own, dtype = self.numbers(), factor.dtype
        if factor.ndim == 1:
            factor = sparse.diags_array(factor.astype(float))
        factor = sparse.csc_array(factor, dtype=float)
        terms = int(np.diff(factor.indptr).max(initial=0))
        if own.monotone_steps and terms > 1:
            raise Unsupported(
                f"{own.monotone_steps[0].name}, followed by a step that mixes features"
            )
        return own._rounded(own.matrix @ factor, own.sizes @ abs(factor), terms + 3, dtype)

    def through_monotone(self, name: str, edge: float = -np.inf) -> "Features":
        """Apply a monotone function to each feature. It may be defined only above an edge."""
        own = self.numbers()
        if edge > -np.inf and (own.roundings or own.monotone_steps):
            raise Unsupported(f"{name}, after another step has changed the numbers")
        numbers = np.unique(own.matrix.indices[own.matrix.indices < own.numbers_count])
        return replace(own, monotone_steps=(*own.monotone_steps, MonotoneStep(name, numbers, edge)))

    def _rounded(self, matrix: Any, sizes: Any, roundings: int, dtype: np.dtype) -> "Features":
        return replace(
            self,
            matrix=sparse.csc_array(matrix),
            sizes=sparse.csc_array(sizes),
            roundings=self.roundings + roundings,
            single=self.single or (dtype.kind == "f" and dtype.itemsize < 8),
        )

    def finished(self, dtype: np.dtype, is_sparse: bool) -> InputMap:
        """Return the map, given the kind of matrix that the real steps hand on."""
        own = self.numbers()
        matrix, sizes = own.matrix.tocsr(copy=True), own.sizes.tocsr(copy=True)
        unreadable = np.isnan(matrix @ np.ones(own.count))[:-1]
        for part in (matrix, sizes):
            part.data[np.isnan(part.data)] = 0
        if not np.isfinite(sizes.data).all():
            raise Unsupported("a step with an infinite parameter")
        single = own.single or dtype == np.float32
        # Our own products round as often as the pipeline's, in float64. A cast is one more.
        errors = sizes * (own.roundings * (SINGLE * single + 2.0**-51) * 1.01)
        errors = errors + sizes * (SINGLE * (single and not _fits_single(own, matrix)))
        errors.eliminate_zeros()
        square = matrix.shape[0] - 1 == own.count
        same = square and (matrix != sparse.eye_array(*matrix.shape)).nnz == 0
        return InputMap(
            matrix=matrix[:-1],
            offset=matrix[-1:].toarray()[0],
            errors=errors[:-1],
            error_offset=errors[-1:].toarray()[0],
            floor=own.ends[0],
            ceiling=own.ends[1],
            unreadable=unreadable,
            dtype=np.dtype(np.float32 if single else np.float64),
            is_sparse=is_sparse,
            is_identity=same and errors.nnz == 0,
        )


def _fits_single(features: Features, matrix: Any) -> bool:
    """Say whether the features are plain copies and float32 constants, so a cast loses nothing."""
    return features.roundings == 0 and bool((matrix.data.astype(np.float32) == matrix.data).all())


def side_by_side(parts: list[Features]) -> Features:
    lookups: dict[int, Lookup] = {}
    ends, start = parts[0].ends.copy(), 0
    ends[:], seen = [[-np.inf], [np.inf]], np.zeros(ends.shape[1], bool)
    for part in parts:
        used = np.diff(part.sizes.tocsr().indptr)[:-1] > 0
        if (ends != part.ends)[:, used & seen].any():
            raise Unsupported("a column that is clipped in one branch and not in another")
        ends[:, used], seen = part.ends[:, used], seen | used
        lookups |= {start + j: lookup for j, lookup in part.lookups.items()}
        start += part.count
    return Features(
        matrix=sparse.hstack([part.matrix for part in parts], "csc"),
        sizes=sparse.hstack([part.sizes for part in parts], "csc"),
        lookups=lookups,
        ends=ends,
        numbers_count=parts[0].numbers_count,
        narrow=parts[0].narrow,
        roundings=max(part.roundings for part in parts),
        single=any(part.single for part in parts),
        monotone_steps=tuple(bend for part in parts for bend in part.monotone_steps),
    )
