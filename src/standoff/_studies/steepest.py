"""The allowed point, within a budget, at which a linear function is greatest."""

import numpy as np

from standoff._domains.rules import Rules


def steepest(
    rules: Rules, rows: np.ndarray, slopes: np.ndarray, budget: float, box: np.ndarray
) -> np.ndarray:
    """Move each row to raise `slopes @ x`. It is exact but for the rounding of whole numbers.

    box: (2, width), the range of the training rows. It ends any move that the threat does not.
    """
    low, high = rules.limits(rows)
    ends = np.where(slopes > 0, high, low)
    if rules.norm == "l0" or budget == np.inf:
        ends = np.where(np.isfinite(ends), ends, np.where(slopes > 0, box[1], box[0]))
    rooms = ((ends - rows) * np.sign(slopes + (slopes == 0)) / rules.scale).clip(0) * (slopes != 0)
    gains, swaps = abs(slopes) * rules.scale, []
    # A change of category is one move of size 1, booked on the new category.
    for members, _ in rules.groups:
        own = rows[:, members]
        rise = slopes[:, members] - (own * slopes[:, members]).sum(axis=1, keepdims=True)
        rise = np.where(high[:, members] > 0, rise, 0.0)
        best = (np.arange(len(members)) == rise.argmax(axis=1)[:, None]) & (rise > 0)
        gains[:, members], rooms[:, members] = rise * best, best * (budget >= 1)
        swaps.append(members)
    if budget == np.inf:
        moves = rooms
    else:
        moves = _spent(rules.norm, gains, rooms, np.full((len(rows), 1), budget))
    if rules.integer.any():
        moves = _in_whole_steps(rules, gains, rooms, moves, budget)
    points = rows + np.sign(slopes) * moves * rules.scale
    for members in swaps:
        moved = moves[:, members] > 0
        points[:, members] = np.where(moved.any(axis=1, keepdims=True), moved, rows[:, members])
    return rules.allowed(points, low, high)


def _spent(norm: str, gains: np.ndarray, rooms: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    """Return the size of each coordinate's move."""
    if norm == "linf":
        return np.minimum(rooms, budgets)
    if norm == "l2":
        return _filled(gains * (rooms > 0), rooms, budgets)
    rooms = rooms if norm == "l0" else np.minimum(rooms, budgets)
    order = np.argsort(-gains * (rooms if norm == "l0" else rooms > 0), axis=1, kind="stable")
    moves, ranked = np.empty_like(rooms), np.take_along_axis(rooms, order, axis=1)
    if norm == "l0":
        ranked = ranked * (np.arange(1, rooms.shape[1] + 1) <= budgets)
    else:
        ranked = np.diff(np.minimum(ranked.cumsum(axis=1), budgets), axis=1, prepend=0)
    np.put_along_axis(moves, order, ranked, axis=1)
    return moves


def _filled(gains: np.ndarray, rooms: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    """Move in proportion to the gains. What a full coordinate cannot take goes to the others."""
    gains = gains / gains.max(axis=1, keepdims=True).clip(1e-300)
    full = np.zeros(gains.shape, bool)
    for _ in range(8):
        left = budgets**2 - (np.where(full, rooms, 0) ** 2).sum(axis=1, keepdims=True)
        rest = ((gains * ~full) ** 2).sum(axis=1, keepdims=True).clip(1e-200)
        moves = np.where(full, rooms, gains * np.sqrt(left.clip(0) / rest))
        if not (moves > rooms).any():
            break
        full |= moves > rooms
    return np.minimum(moves, rooms)


def _in_whole_steps(
    rules: Rules, gains: np.ndarray, rooms: np.ndarray, moves: np.ndarray, budget: float
) -> np.ndarray:
    """Round the whole coordinates, up where that fits. The others get what is left."""
    steps = moves * rules.scale * rules.integer
    down, nearest = np.floor(steps + 1e-9) / rules.scale, np.rint(steps) / rules.scale
    if rules.norm not in ("l1", "l2") or budget == np.inf:
        return np.where(rules.integer, down, moves)
    power = int(rules.norm[1])
    fits = (nearest**power).sum(axis=1, keepdims=True) <= budget**power
    whole = np.where(fits, nearest, down)
    left = (budget**power - (whole**power).sum(axis=1, keepdims=True)).clip(0) ** (1 / power)
    return whole + _spent(rules.norm, gains, np.where(rules.integer, 0, rooms), left)
