"""Finding where paths cross the decision boundary."""

from collections.abc import Callable

import numpy as np

from standoff._families.blackbox.balls import Path, sizes
from standoff._families.blackbox.trials import Flips, Trials

Test = Callable[[np.ndarray, np.ndarray], np.ndarray]  # which of these paths flip, at these levels


def crossing(
    test: Test,
    stride: np.ndarray,
    tolerance: np.ndarray,
    rounds: int,
    ways: int,
    flips_at_zero: bool = False,
    ceiling: np.ndarray | float = np.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each path a level that does not flip, and one that does; infinite for none.

    Levels start at 0, gallop by growing strides until the answer changes, and then bisect. Asking
    about several `ways` at once, the highest first, spends queries to save calls.
    """
    count, stride, fan = len(stride), stride.astype(float), np.arange(ways, 0, -1)
    below, above = np.full(count, -np.inf), np.full(count, 0.0 if flips_at_zero else np.inf)
    for _ in range(-(-rounds // ways.bit_length())):
        going = np.flatnonzero((above - below > tolerance) & (below < ceiling))
        if len(going) == 0:
            break
        low, high, step = below[going, None], above[going, None], stride[going, None]
        has_low, has_high = low > -np.inf, high < np.inf
        levels = np.where(
            has_low,
            low + np.where(has_high, (high - low) * fan / (ways + 1), step * fan**2),
            np.where(has_high, high - step * fan[::-1] ** 2, step * (fan - (ways + 1) / 2)),
        )
        stride[going] *= np.where(has_low | has_high, 2 * ways + 1, ways)[:, 0]
        flipped = test(np.repeat(going, ways), levels.ravel()).reshape(-1, ways)
        high = np.where(flipped, levels, high).min(axis=1, keepdims=True)
        above[going], below[going] = high[:, 0], np.where(levels < high, levels, low).max(axis=1)
    return below, above


def follow(
    trials: Trials,
    base: Flips,
    aims: np.ndarray | None,
    stride: np.ndarray | float,
    tolerance: np.ndarray | float,
    rounds: int,
    ceiling: float = np.inf,
) -> Flips:
    """Return the smallest flip seen on the path toward each aim, with the categories of `base`.

    Levels are logarithms of the size, counted from that of `base`. With no aims, `base` itself
    flips and is shortened.
    """
    rows, numbers = base.row, trials.numbers
    norm = "l2" if trials.task.norm == "l0" else trials.task.norm
    sliding, fixed = base.change * numbers, base.change * ~numbers
    start, found = sizes(sliding, norm), base.part(np.arange(len(base)))
    path = None if aims is None else Path(aims * numbers, trials.low[rows], trials.high[rows], norm)
    if path is not None:
        found.size[:] = np.inf

    def test(places: np.ndarray, levels: np.ndarray) -> np.ndarray:
        factors = np.exp(levels.clip(-40, 40))
        if path is None:
            changes = sliding[places] * factors[:, None]
        else:
            changes = path.at(places, start[places] * factors)
        tried = trials.attempt(rows[places], changes + fixed[places])
        flipped = np.isfinite(tried.size)
        found.put(places[flipped], tried.part(flipped))
        return flipped

    stride, tolerance = (np.broadcast_to(value, len(base)) for value in (stride, tolerance))
    crossing(
        test,
        stride,
        tolerance,
        rounds,
        trials.ways,
        path is None,
        np.where(start > 0, ceiling, -np.inf),
    )
    return found
