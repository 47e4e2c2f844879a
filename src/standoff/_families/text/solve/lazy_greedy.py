"""A witness where edits overlap, by the lazy greedy algorithm (Minoux, 1978).

Each step takes the option that raises the true margin most for its cost. An option's last known
gain stands for its gain now until it comes first, so that a step tries few texts.
"""

import heapq
from collections import Counter
from collections.abc import Callable

import numpy as np

from standoff._core.clock import clock
from standoff._families.text.effects import Program
from standoff._families.text.solve.spelling import Perturbation

_OPTIONS_TRIED = 5  # of each group


def lazy_greedy(
    program: Program, gains: np.ndarray, margin_of: Callable[[Perturbation], float], deadline: float
) -> Perturbation | None:
    """Return uses with a margin of 0 or more. `gains` estimate what each variable adds alone."""
    order = np.lexsort((-gains, program.groups))
    ranks = np.arange(len(order)) - np.searchsorted(program.groups, program.groups)
    best = order[(ranks < _OPTIONS_TRIED) & (gains[order] > 0)].tolist()
    heap = sorted((-gains[v] / program.costs[v], v) for v in best)
    uses, room, margin = Counter[int](), program.capacities.copy(), margin_of({})
    while heap and margin < 0 and clock() < deadline:
        v = heapq.heappop(heap)[1]
        if room[program.groups[v]] == 0 or uses[v] == program.high[v]:
            continue
        tried = margin_of(uses + Counter([v]))
        if (rate := (tried - margin) / program.costs[v]) <= 0:
            continue
        if tried >= 0 or not heap or -rate <= heap[0][0]:
            uses[v], margin = uses[v] + 1, tried
            room[program.groups[v]] -= 1
        heapq.heappush(heap, (-rate, v))
    if margin < 0 or not uses:
        return None
    for v in [*uses.elements()][::-1]:
        if (fewer := uses - Counter([v])) and clock() < deadline and margin_of(fewer) >= 0:
            uses = fewer
    return uses
