"""What a result file of `poison` holds beyond one of `measure`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from standoff._result.poisoning import Poisoning
from standoff._result.result import Result


def kind_of(stored: dict[str, Any]) -> type[Result]:
    return Poisoning if "planted_label" in stored else Result


def row_shaped_witness(result: Result, require: Callable[[Any, str], None]) -> Any:
    """Return what must have the shape of `X`. Added rows do not, so they are checked here."""
    if not isinstance(result, Poisoning):
        return result.witness
    pairs = result.witness
    require(isinstance(pairs, list) and len(pairs) == len(result.lower), "witness does not match X")
    for pair in pairs:
        sound = isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[1], np.ndarray)
        require(sound and pair[1].ndim == 1, "a witness is not rows and their labels")
    require(isinstance(result.seed, int), "seed is not a whole number")
    require(isinstance(result.length, int | float | None), "length is not a number")
    return result.X
