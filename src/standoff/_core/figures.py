"""Numbers as people read them. A claim is always rounded toward caution."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

_DIGITS = 4


def at_least(size: float) -> str:
    """Spell a proven bound, rounded down."""
    return _spelled(size, Context(_DIGITS, ROUND_FLOOR))


def at_most(size: float) -> str:
    """Spell the size of a witness, rounded up."""
    return _spelled(size, Context(_DIGITS, ROUND_CEILING))


def in_full(size: float) -> str:
    """Spell a budget or a rule, which rounding would turn into another."""
    return _spelled(size, Context(17))


def about(value: float, digits: int = _DIGITS) -> str:
    """Spell a figure on which no claim rests."""
    return "n/a" if math.isnan(value) else _spelled(value, Context(digits))


def _spelled(value: float, context: Context) -> str:
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    rounded = Decimal(repr(float(value) + 0.0)).normalize(context)
    return f"{rounded:,f}" if -5 < rounded.adjusted() < 9 else f"{rounded:e}"


def share_down(count: int, total: int) -> str:
    return _tenths(1000 * int(count) // int(total))


def share_up(count: int, total: int) -> str:
    return _tenths(-(-1000 * int(count) // int(total)))


def interval_in_words(low: Any, high: Any) -> str:
    return f"{_tenths(math.floor(1000 * low))} to {_tenths(math.ceil(1000 * high))}"


def percent(share: float) -> str:
    """Spell a share that a user set."""
    return f"{100 * share:.10g}%"


def _tenths(tenths: int) -> str:
    return f"{tenths / 10:.{0 if tenths in (0, 1000) else 1}f}%"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Say `1 row` or `2,000 rows`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
