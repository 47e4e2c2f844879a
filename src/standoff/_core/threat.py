"""Which changes an attacker may make, and how their size is measured."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, plain, suggestion

NORM_ORDERS = {"l2": 2.0, "l1": 1.0, "linf": np.inf, "l0": 0.0}

_Limit = float | tuple[float, ...]


@dataclass(frozen=True)
class Threat:
    """The changes that count.

    norm: "l2", "l1", "linf", or "l0" (the number of columns changed).
    bounds: `(low, high)`, each a number or one number per column, or a dict from column (name or
        position) to a pair of numbers. `None` leaves a side open.
    target: count only flips to this label.
    """

    norm: str = "l2"
    _: KW_ONLY
    bounds: Any = None
    target: Any = None

    def __post_init__(self) -> None:
        norm = self.norm.lower() if isinstance(self.norm, str) else None
        if norm not in NORM_ORDERS:
            raise StandoffError(
                f"There is no norm {self.norm!r}. {suggestion(self.norm, NORM_ORDERS)}"
            )
        if np.ndim(self.target) != 0:
            raise StandoffError(f"target must be one label, not {self.target!r}.")
        # Plain, copied values: a threat then compares and saves, whatever the caller edits.
        object.__setattr__(self, "norm", norm)
        object.__setattr__(self, "target", plain(self.target))
        object.__setattr__(self, "bounds", _plain_bounds(self.bounds))


def describe(threat: Threat) -> str:
    """Say the threat in a few words."""
    words = {"linf": "L-infinity"}.get(threat.norm, threat.norm.upper()) + " changes"
    if isinstance(threat.bounds, tuple) and all(np.isscalar(side) for side in threat.bounds):
        words += " within [{:g}, {:g}]".format(*threat.bounds)
    elif threat.bounds is not None:
        words += " within per-column bounds"
    return words if threat.target is None else f"{words}, to the label {threat.target!r}"


def column_limits(threat: Threat, columns: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and greatest allowed value of each column."""
    limits = np.tile([[-np.inf], [np.inf]], len(columns))
    if isinstance(threat.bounds, dict):
        positions = {column: position for position, column in enumerate(columns)}
        for column, pair in threat.bounds.items():
            limits[:, _position(column, positions)] = pair
    elif threat.bounds is not None:
        for limit, side in zip(limits, threat.bounds, strict=True):
            if np.ndim(side) and len(side) != len(columns):
                raise StandoffError(
                    f"bounds has {len(side)} values, but X has {len(columns)} columns. "
                    "Give one number, or one for each column."
                )
            limit[:] = side
    return limits[0], limits[1]


def _position(column: Hashable, positions: dict[Hashable, int]) -> int:
    if column in positions:
        return positions[column]
    if isinstance(column, Integral) and 0 <= int(column) < len(positions):
        return int(column)
    raise StandoffError(
        f"bounds names the column {column!r}, which X does not have. "
        + suggestion(column, positions)
    )


def _plain_bounds(bounds: Any) -> Any:
    if bounds is None:
        return None
    if not isinstance(bounds, Mapping):
        return _plain_pair(bounds, "bounds")
    pairs = {
        plain(column): _plain_pair(pair, f"bounds[{plain(column)!r}]")
        for column, pair in bounds.items()
    }
    for column, pair in pairs.items():
        if not all(np.isscalar(side) for side in pair):
            raise StandoffError(f"bounds[{column!r}] must be two numbers, such as (0, 1).")
    return pairs


def _plain_pair(pair: Any, name: str) -> tuple[_Limit, _Limit]:
    try:
        given_low, given_high = pair
        low, high = _plain_side(given_low, -np.inf), _plain_side(given_high, np.inf)
        in_order = np.less_equal(low, high)
    except (TypeError, ValueError):
        raise StandoffError(
            f"{name} must be a pair (low, high) of numbers, or of arrays with one number per "
            "column, such as (0, 1)."
        ) from None
    if not in_order.all():
        where = f" in column {in_order.argmin()}" if in_order.ndim else ""
        raise StandoffError(
            f"{name} allows no value{where}: low must be at most high, and neither can be NaN. "
            "Use None for an open side."
        )
    return low, high


def _plain_side(side: Any, open_end: float) -> _Limit:
    values = np.asarray(open_end if side is None else side, dtype=np.float64)
    return tuple(values.ravel().tolist()) if values.ndim else float(values)
