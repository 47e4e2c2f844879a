"""Checks on the options that only studies take."""

from numbers import Real
from typing import Any

from standoff._core.errors import StandoffError


def checked_share(name: str, value: Any) -> float:
    """Return a number from 0 to 1."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise StandoffError(f"{name} must be from 0 to 1, such as 0.03 for 3%, not {value!r}.")
    return float(value)
