"""From any point to a near one that a threat allows, under its rules between columns too."""

import numpy as np

from standoff._core.roundoff import inward
from standoff._domains.relations import Relations
from standoff._domains.rules import Rules

_SWEEPS = 8
_ROUNDING = 1e-5  # of a rule's terms: a point that is off by less is nudged, and gains no change


def projected(
    rules: Rules, rows: np.ndarray, points: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Return a point for each row, given its box. One that is allowed stays as it is.

    Changes beyond `max_changes` are undone, the smallest first. A broken rule is repaired by moving
    one of its numbers. That is a heuristic; where it fails, the row itself is returned.
    """
    points = rules.allowed(points, low, high)
    if rules.max_changes is not None:
        points = _with_few_changes(rules, rows, points, rules.max_changes)
    if (relations := rules.relations) is None:
        return points
    limits = relations.limits(rows)
    if len(broken := np.flatnonzero(relations.excess(points, limits).any(axis=1))):
        box = (np.broadcast_to(side, points.shape)[broken] for side in (low, high))
        points = points.copy()
        points[broken] = _repaired(rules, relations, rows[broken], points[broken], *box)
    return np.where(obeys(rules, rows, points)[:, None], points, rows)


def obeys(rules: Rules, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Mark the points that keep to `max_changes` and to the rules between columns."""
    fits = rules.changed(rows, points).sum(axis=1) <= (rules.max_changes or np.inf)
    if (relations := rules.relations) is not None:
        fits &= ~relations.excess(points, relations.limits(rows)).any(axis=1)
        fits &= ~relations.undefined(points)
    return fits


def _with_few_changes(rules: Rules, rows: np.ndarray, points: np.ndarray, most: int) -> np.ndarray:
    changed = rules.changed(rows, points)
    if len(over := np.flatnonzero(changed.sum(axis=1) > most)) == 0:
        return points
    sizes = np.where(changed[over], abs(points[over] - rows[over]) / rules.scale, -1.0)
    kept = np.zeros(sizes.shape, bool)
    largest = np.argpartition(-sizes, most, axis=1)[:, :most]
    np.put_along_axis(kept, rules.column[largest], True, axis=1)
    points = points.copy()
    points[over] = np.where(kept[:, rules.column], points[over], rows[over])
    return points


def _repaired(
    rules: Rules,
    relations: Relations,
    rows: np.ndarray,
    points: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> np.ndarray:
    """Sweep over the broken rules. Each moves its cheapest number that earlier ones have not."""
    low, high = rules.box_around(points, low, high)
    low, high = inward(low, high, rules.dtype)
    limits, uses = relations.limits(rows), np.zeros(points.shape)
    for _ in range(_SWEEPS):
        for rule in np.flatnonzero(relations.excess(points, limits).any(axis=0)).tolist():
            excess = relations.excess(points, limits)[:, rule]
            columns = np.flatnonzero(relations.matrix[rule] * ~rules.grouped)
            if len(at := np.flatnonzero(excess > 0)) == 0 or len(columns) == 0:
                continue
            cells, slopes = np.ix_(at, columns), relations.matrix[rule, columns]
            values, whole = points[cells], rules.integer[columns]
            wanted = values - excess[at, None] / slopes
            up, down = np.where(whole, [np.ceil(wanted), np.floor(wanted)], wanted)
            up, down = inward(up, down, rules.dtype)
            moved = np.clip(np.where(slopes > 0, down, up), low[cells], high[cells])
            # A number that has not changed yet keeps the point's other changes whole.
            is_new = values == rows[cells]
            is_near = excess[at] <= _ROUNDING * (abs(values) @ abs(slopes))
            is_full = rules.changed(rows[at], points[at]).sum(axis=1) >= (
                rules.max_changes or np.inf
            )
            is_second = is_new == (is_near | is_full)[:, None]
            rate = abs(slopes) * rules.scale[columns]
            rank = (
                uses[cells]
                + is_second * (0.5 + _SWEEPS * is_full[:, None])
                + whole * is_near[:, None]
            )
            rank = np.where(moved == values, np.inf, rank - 0.1 * rate / rate.max())
            pick = rank.argmin(axis=1)
            points[at, columns[pick]] = moved[np.arange(len(at)), pick]
            uses[at, columns[pick]] += 1
    return points
