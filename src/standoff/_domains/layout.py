"""The rows of a network with several inputs: a tuple or a dict of arrays, laid end to end."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, listing
from standoff._domains.table import from_tensor, is_tensor, like_given


def has_parts(X: Any) -> bool:
    """Say whether `X` may hold several inputs. A tuple of arrays may also be a tuple of rows."""
    is_arrays = isinstance(X, tuple) and all(isinstance(p, np.ndarray) or is_tensor(p) for p in X)
    return isinstance(X, Mapping) or (is_arrays and len(X) > 0)


@dataclass(frozen=True)
class Layout:
    """Where each input lies in a flat row."""

    keys: tuple[str | int, ...]  # the names in a dict, or the positions in a tuple
    shapes: tuple[tuple[int, ...], ...]  # of one row

    @classmethod
    def of(cls, X: Any, name: str = "X") -> "Layout":
        parts = _parts(X)
        if not parts or not (isinstance(X, tuple) or all(isinstance(key, str) for key in parts)):
            raise StandoffError(f"{name} must map the name of each input to an array or a tensor.")
        for key, part in parts.items():
            if not isinstance(part, np.ndarray) or part.ndim == 0:
                raise StandoffError(
                    f"{name}[{key!r}] must be an array or a tensor, with one entry for each row."
                )
            if part.dtype.kind != "f":
                raise StandoffError(
                    f"{name}[{key!r}] holds {part.dtype}, but every input must be floats, since "
                    "each can change. Cast it; or, for ids and masks, fix them inside the model."
                )
        for what, values, advice in (
            ("lengths", [len(p) for p in parts.values()], "Give each one entry for each row."),
            ("dtypes", [str(p.dtype) for p in parts.values()], "Cast them to one."),
        ):
            if len(set(values)) > 1:
                raise StandoffError(
                    f"The inputs {listing(parts)} of {name} have the {what} "
                    f"{', '.join(map(str, values))}. {advice}"
                )
        return cls(tuple(parts), tuple(part.shape[1:] for part in parts.values()))

    @property
    def is_named(self) -> bool:
        return isinstance(self.keys[0], str)

    def __str__(self) -> str:
        pairs = zip(self.keys, self.shapes, strict=True)
        return ", ".join(f"{key!r} with rows of the shape {shape}" for key, shape in pairs)

    def joined(self, X: Any, name: str = "X") -> np.ndarray:
        """Return flat rows. A dict may have its names in any order."""
        parts = _parts(X) if has_parts(X) and Layout.of(X, name) else {}
        shapes = {key: part.shape[1:] for key, part in parts.items()}
        if shapes != dict(zip(self.keys, self.shapes, strict=True)):
            raise StandoffError(f"{name} must hold the same inputs as X: {self}.")
        return np.hstack([parts[k].reshape(len(parts[k]), prod(shapes[k])) for k in self.keys])

    def cut(self, rows: Any) -> list[Any]:
        """Return each input's part of these flat rows, which are an array or a tensor."""
        ends = pairwise(accumulate(map(prod, self.shapes), initial=0))
        pairs = zip(ends, self.shapes, strict=True)
        return [rows[:, start:end].reshape(len(rows), *shape) for (start, end), shape in pairs]

    def split(self, rows: np.ndarray, like: Any = None) -> Any:
        """Undo `joined`. Each part is a tensor where that of `like` is one."""
        pairs = zip(self.keys, map(np.ascontiguousarray, self.cut(rows)), strict=True)
        parts = {key: like_given(part, like and like[key]) for key, part in pairs}
        if self.is_named:
            return parts
        return getattr(like, "_make", tuple)(parts.values())  # a named tuple stays one


def _parts(X: Any) -> dict[Any, Any]:
    pairs = X.items() if isinstance(X, Mapping) else enumerate(X)
    return {key: from_tensor(part) for key, part in pairs}
