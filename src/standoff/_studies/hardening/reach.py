"""How far each coordinate of a row can move, if the whole budget is spent on it."""

import numpy as np

from standoff._domains.followers import SpaceWithFollowers
from standoff._domains.rules import Rules
from standoff._run.subject import AnySubject


def has_boxes(subject: AnySubject) -> bool:
    """A column that follows others has no coordinate of its own to put in a box."""
    is_plain = not isinstance(subject.space, SpaceWithFollowers)
    return is_plain and subject.threat.norm in ("l2", "l1", "linf")


def box_around(rules: Rules, rows: np.ndarray, budget: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounding box of each row's changes. Blanks are neither filled nor made."""
    reach = budget * (1 + 1e-9) * rules.scales(rows)
    reach = np.where(rules.integer, np.floor(reach), reach)
    if rules.groups:
        reach = np.where(rules.grouped, rules.swap_costs(rows) <= budget, reach)
    low, high = rules.limits(rows)
    # A row outside the threat's bounds can still be learned from.
    return np.clip(low, rows - reach, rows), np.clip(high, rows, rows + reach)
