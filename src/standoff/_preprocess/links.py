"""Monotone functions of a regressor's score, as `outputs.Step`s.

Each maps a range of outputs back to a range of inputs, and widens it by the library's rounding and
by our own. `unit` is the unit roundoff of the library's dtype.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE, SINGLE

Range = tuple[np.ndarray, np.ndarray]
_ROUNDINGS = 16  # allowed to one function of a maths library, and to our inverse of it


def _widened(low: np.ndarray, high: np.ndarray, relative: float, absolute: float) -> Range:
    return (
        low * (1 - relative * np.sign(low)) - absolute,
        high * (1 + relative * np.sign(high)) + absolute,
    )


def _unrounded(low: np.ndarray, high: np.ndarray, unit: float, beside: float = 0.0) -> Range:
    """Return the exact results that may be computed as these: overflow and underflow included."""
    underflow = float(np.finfo(np.float32 if unit >= SINGLE else np.float64).tiny)
    ends = Overflow(unit).preimage(low, high)
    return _widened(*ends, _ROUNDINGS * unit, _ROUNDINGS * (unit * beside + underflow))


@dataclass(frozen=True)
class Overflow:
    """Leaves a value as it is, unless it is too large for the dtype: then it is infinite."""

    unit: float
    rises: ClassVar = True

    def preimage(self, low: np.ndarray, high: np.ndarray) -> Range:
        largest = float(np.finfo(np.float32 if self.unit >= SINGLE else np.float64).max)
        return low.clip(max=largest), high.clip(-largest)


@dataclass(frozen=True)
class Affine:
    """`scale * x + shift`."""

    scale: float = 1.0
    shift: float = 0.0
    unit: float = DOUBLE

    @property
    def rises(self) -> bool:
        return self.scale > 0

    def preimage(self, low: np.ndarray, high: np.ndarray) -> Range:
        ends = _unrounded(low, high, self.unit, abs(self.shift))
        low, high = ((end - self.shift) / self.scale for end in ends)
        return (low, high) if self.rises else (high, low)


class _Rising(NamedTuple):
    inverse: Callable[[np.ndarray], Any]
    least: float = -np.inf  # of its values
    greatest: float = np.inf


FUNCTIONS = {
    "exp": _Rising(np.log, 0.0),
    "exp2": _Rising(np.log2, 0.0),
    "expm1": _Rising(np.log1p, -1.0),
    "log": _Rising(np.exp),
    "log1p": _Rising(np.expm1),
    "sqrt": _Rising(np.square, 0.0),
    "cbrt": _Rising(lambda v: v**3),
    "sinh": _Rising(np.arcsinh),
    "tanh": _Rising(np.arctanh, -1.0, 1.0),
    "expit": _Rising(special.logit, 0.0, 1.0),
    "ndtr": _Rising(special.ndtri, 0.0, 1.0),
    "signed_square": _Rising(lambda v: np.sign(v) * np.sqrt(abs(v))),
}


@dataclass(frozen=True)
class Function:
    """One of `FUNCTIONS`. Outside its domain it is NaN, which is no flip."""

    name: str
    unit: float = DOUBLE
    rises: ClassVar = True

    def preimage(self, low: np.ndarray, high: np.ndarray) -> Range:
        inverse, least, greatest = FUNCTIONS[self.name]
        low, high = (inverse(end.clip(least, greatest)) for end in _unrounded(low, high, self.unit))
        return _widened(low, high, _ROUNDINGS * self.unit, 0.0)


@dataclass(frozen=True)
class Power:
    """The inverse of Box and Cox's transform, or of Yeo and Johnson's."""

    exponent: float
    is_box_cox: bool
    unit: float = DOUBLE
    rises: ClassVar = True

    def preimage(self, low: np.ndarray, high: np.ndarray) -> Range:
        # It takes a root of `1 + exponent * x`, or of the like for a negative `x`.
        roots = np.array([self.exponent, 1.0 if self.is_box_cox else 2 - self.exponent])
        cancelled = 1 / abs(roots[abs(roots) >= 2.0**-52]).min(initial=1.0)
        unit = _ROUNDINGS * self.unit * (1 + abs(roots).max())
        ends = _widened(*_unrounded(low, high, self.unit), 64 * unit, unit * (not self.is_box_cox))
        if self.is_box_cox:
            low, high = (special.boxcox(end.clip(0), self.exponent) for end in ends)
        else:
            from scipy import stats  # which is slow to import

            low, high = (stats.yeojohnson(end.clip(-1e300, 1e300), self.exponent) for end in ends)
        return _widened(low, high, unit, unit * cancelled)


@dataclass(frozen=True, eq=False)
class Polyline:
    """Rises through some points, and is flat beyond them. Its input may be off by `error`."""

    inputs: np.ndarray
    outputs: np.ndarray
    error: float
    unit: float = DOUBLE
    rises: ClassVar = True

    def preimage(self, low: np.ndarray, high: np.ndarray) -> Range:
        low, high = map(self._first_to_reach, _unrounded(low, high, self.unit))
        return low - self.error, high + self.error

    def _first_to_reach(self, values: np.ndarray) -> np.ndarray:
        x, y = self.inputs, self.outputs
        end = y.searchsorted(values).clip(1, len(y) - 1)
        within = x[end] - (y[end] - values) / (y[end] - y[end - 1]) * (x[end] - x[end - 1])
        return np.where(values <= y[0], -np.inf, np.where(values > y[-1], np.inf, within))


@dataclass(frozen=True)
class Clip:
    """Keeps a value between two limits, which the library's dtype holds exactly."""

    least: float = -np.inf
    greatest: float = np.inf
    rises: ClassVar = True

    def preimage(self, low: np.ndarray, high: np.ndarray) -> Range:
        low, high = (
            np.where(end <= self.least, -np.inf, np.where(end > self.greatest, np.inf, end))
            for end in (low, high)
        )
        return low, high


# The last two take whole numbers, and are exact. They cut halfway between two, so no tie is left.


@dataclass(frozen=True, eq=False)
class Levels:
    """`values[k]`, for rising values."""

    values: np.ndarray
    rises: ClassVar = True

    def preimage(self, low: np.ndarray, high: np.ndarray) -> Range:
        known = np.nan_to_num(low, nan=-np.inf, neginf=-np.inf, posinf=np.inf)
        return self.values.searchsorted(known) - 0.5, self.values.searchsorted(high) - 0.5


@dataclass(frozen=True)
class Mean:
    """`(k * step + count * centre) / count`, in float64, in which only the division rounds."""

    step: float
    centre: float
    count: int
    rises: ClassVar = True

    def preimage(self, low: np.ndarray, high: np.ndarray) -> Range:
        return self._first_to_reach(low) - 0.5, self._first_to_reach(high) - 0.5

    def _first_to_reach(self, values: np.ndarray) -> np.ndarray:
        near = np.floor((values - self.centre) / self.step * self.count)
        tried = near[..., None] + np.arange(-2, 3)
        means = (tried * self.step + self.count * self.centre) / self.count
        return np.asarray(near - 2 + (means < values[..., None]).sum(axis=-1))


def link_of(loss: Any, unit: float) -> tuple[Function, ...]:
    """Return the inverse link of one of scikit-learn's losses."""
    if (name := type(loss.link).__name__) not in ("IdentityLink", "LogLink"):
        raise Unsupported(f"the link {name}")
    return (Function("exp", unit),) * (name == "LogLink")
