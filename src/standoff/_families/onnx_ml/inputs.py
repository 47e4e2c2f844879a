"""Which columns of a table go to each input of a graph, and in what dtype."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, listing
from standoff._domains.frames import as_pandas
from standoff._domains.layout import Layout
from standoff._domains.table import dense

_CELLS_PER_CALL, _MOST_COLUMNS = 1 << 19, 1 << 21


class Input(NamedTuple):
    name: str
    dtype: np.dtype  # object, for text
    sides: tuple[int, ...]  # after the batch's: none, or the number of columns, with 0 for any
    batch: int  # the only size that it takes, or 0


@dataclass(frozen=True)
class Inputs:
    """The inputs in the order of their columns."""

    parts: tuple[Input, ...]

    @classmethod
    def of(cls, values: Sequence[Any]) -> "Inputs":
        from onnx.helper import tensor_dtype_to_np_dtype

        parts = []
        for value in values:
            tensor = value.type.tensor_type
            dtype = tensor_dtype_to_np_dtype(tensor.elem_type)
            batch, *sides = (max(side.dim_value, 0) for side in tensor.shape.dim)
            if (
                dtype.kind not in "biufO"
                or dtype == np.float16
                or (sides == [0] and len(values) > 1)
            ):
                raise StandoffError(
                    f"The ONNX input {value.name!r} must hold text, integers, float32 or float64, "
                    "in a stated number of columns. Export the model again."
                )
            parts.append(Input(value.name, dtype, tuple(sides), batch))
        if (inputs := cls(tuple(parts))).width > _MOST_COLUMNS:
            raise StandoffError(f"The ONNX model takes more than {_MOST_COLUMNS:,} columns.")
        return inputs

    @property
    def widths(self) -> list[int]:
        return [part.sides[0] if part.sides else 1 for part in self.parts]

    @property
    def width(self) -> int:
        """The number of columns, or 0 if the model does not state it."""
        return sum(self.widths)

    @property
    def names(self) -> list[str] | None:
        """The names of the columns, if each has an input of its own."""
        is_by_column = len(self.parts) > 1 and set(self.widths) == {1}
        return [part.name for part in self.parts] if is_by_column else None

    @property
    def dtypes(self) -> list[np.dtype]:
        """By column."""
        pairs = zip(self.parts, self.widths, strict=True)
        return [part.dtype for part, width in pairs for _ in range(width)]

    def for_rows(self, width: int, layout: Layout | None) -> "Inputs":
        """Settle a width that is not stated. The arrays of a dict lie in its own order."""
        parts = self.parts if self.width else (self.parts[0]._replace(sides=(width,)),)
        if layout is None:
            return replace(self, parts=parts)
        by_name = {part.name: part for part in parts}
        keys = layout.keys if layout.is_named else tuple(by_name)
        if sorted(keys) != sorted(by_name) or layout.shapes != tuple(
            by_name[str(key)].sides for key in keys
        ):
            raise StandoffError(
                f"X holds {layout}, but the ONNX model has the inputs {listing(by_name)}, with the "
                f"shapes {[part.sides for part in parts]}. Give an array for each, or a DataFrame."
            )
        return replace(self, parts=tuple(by_name[str(key)] for key in keys))

    def answers(
        self, run: Callable[[dict[str, np.ndarray]], Any], rows: Any, rounds: bool = False
    ) -> np.ndarray:
        """Return what `run` makes of some rows, with one line for each."""
        rows = as_pandas(rows)
        cells = rows.iloc if isinstance(rows, pd.DataFrame) else dense(rows)
        count, ends, feeds = rows.shape[0], np.cumsum(self.widths).tolist(), {}
        for part, width, end in zip(self.parts, self.widths, ends, strict=True):
            own = fed(np.asarray(cells[:, end - width : end]), part.dtype, rounds)
            feeds[part.name] = own.reshape(count, *part.sides)
        batch = max(part.batch for part in self.parts)
        size, answers = batch or max(1, _CELLS_PER_CALL // self.width), []
        for start in range(0, count, size):
            some = np.arange(start, min(start + size, count))
            given = np.resize(some, batch or len(some))
            answer = run({name: values[given] for name, values in feeds.items()})
            answers.append(answer.reshape(len(given), -1)[: len(some)])
        return np.concatenate(answers)


def fed(cells: np.ndarray, dtype: np.dtype, rounds: bool = False) -> np.ndarray:
    """Return cells in an input's dtype. A fraction is refused for integers, unless it `rounds`."""
    if dtype.kind == "O":  # onnxruntime does the same, so that a blank is "nan" or "None"
        return np.array([str(cell) for cell in cells.flat], object).reshape(cells.shape)
    if cells.dtype == object:
        cells = np.array(np.where(pd.isna(cells), np.nan, cells).tolist())
        cells = cells if cells.dtype.kind in "biu" else cells.astype(float)
    if dtype.kind != "f" and cells.dtype != dtype:
        whole = cells if cells.dtype.kind in "biu" else np.rint(cells)
        ends = whole_range(dtype)
        whole = whole if ((whole >= ends[0]) & (whole <= ends[1])).all() else whole.clip(*ends)
        if np.isnan(whole).any() or not (rounds or (whole == cells).all()):
            raise ValueError(f"an input of the dtype {dtype} is given a number that it cannot hold")
        cells = whole
    with np.errstate(over="ignore"):
        return cells.astype(dtype)


def whole_range(dtype: np.dtype) -> tuple[float, float]:
    """Return the least and the greatest float that a dtype of whole numbers holds."""
    if dtype.kind == "b":
        return 0.0, 1.0
    limits = np.iinfo(dtype)
    return float(limits.min), float(np.floor(np.nextafter(limits.max + 1.0, 0)))
