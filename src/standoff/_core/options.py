"""Checks on the numbers that callers pass as options."""

import sys
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

from standoff._core.errors import StandoffError


def parsed_number(text: str) -> float | None:
    """Read a float, or a fraction such as 8/255. Return None if the text is neither."""
    try:
        return float(Fraction(text) if "/" in text else text)
    except (ValueError, ArithmeticError):
        return None


def checked_size(name: str, value: Any) -> float:
    """Return a finite number that is at least zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not _is_size(value):
        raise StandoffError(f"{name} must be a finite number, 0 or more, not {value!r}.")
    return float(value)


def _is_size(value: Any) -> bool:
    # A whole number can be too large for `float`.
    return 0 <= (int(value) if isinstance(value, Integral) else float(value)) <= sys.float_info.max


def checked_allowance(name: str, value: Any) -> int:
    """Return a limit on a count. One that no run could reach is lowered to fit in 64 bits."""
    return min(checked_count(name, value, 1), 1 << 62)


def checked_count(name: str, value: Any, least: int) -> int:
    """Return a whole number that is at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise StandoffError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def checked_share(name: str, value: Any) -> float:
    """Return a number from 0 to 1."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise StandoffError(f"{name} must be from 0 to 1, such as 0.03 for 3%, not {value!r}.")
    return float(value)


ARITHMETICS = ("model", "real")


def checked_arithmetic(name: Any) -> str:
    if not isinstance(name, str) or name not in ARITHMETICS:
        raise StandoffError(f"There is no arithmetic {name!r}. Choose 'model' or 'real'.")
    return name
