"""Checks on the numbers that callers pass as options."""

import math
from numbers import Integral, Real
from typing import Any

from standoff._core.errors import StandoffError


def checked_size(name: str, value: Any) -> float:
    """Return a finite number that is at least zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise StandoffError(f"{name} must be a finite number, 0 or more, not {value!r}.")
    return float(value)


def checked_count(name: str, value: Any, least: int) -> int:
    """Return a whole number that is at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise StandoffError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)
