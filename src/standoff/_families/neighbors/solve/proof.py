"""Writing a proof, in the layout that `_families/neighbors/form.py` gives."""

from standoff._core.jit import kernel
from standoff._families.neighbors.solve.ascent import combine
from standoff._families.neighbors.solve.pool import shared_slack
from standoff._families.neighbors.solve.sketch import SAFETY
from standoff._families.neighbors.solve.state import Search
from standoff._search.halfspace import least_change
from standoff._search.proof_buffer import keep, write, write_weight


@kernel
def begin(s: Search, radius: float) -> None:
    """Start a new draft, for this radius."""
    draft = s.draft
    draft.step_count = draft.weight_count = 0
    draft.weakest = s.radius = radius
    write(draft, len(s.anchors))
    for a in range(len(s.anchors)):
        write(draft, s.anchors[a])


@kernel
def write_pair(s: Search, above: int, below: int) -> None:
    write(s.draft, s.pool[above].row)
    write(s.draft, s.pool[below].row)


@kernel
def write_core(s: Search) -> float:
    """Write the program's weighted walls. Return a size below which no change crosses them all."""
    p, draft = s.program, s.draft
    total, count = 0.0, 0
    for wall in range(p.walls):
        total += p.weights[wall]
        count += p.weights[wall] > 0
    write(draft, count)
    need = -SAFETY * shared_slack(s, s.radius)
    for wall in range(p.walls):
        weight = p.direction[wall] = p.weights[wall] / total
        if p.weights[wall] > 0:
            above, below = s.pool[p.above[wall]], s.pool[p.below[wall]]
            need += weight * (below.score - above.score - SAFETY * (below.error + above.error))
            write_pair(s, p.above[wall], p.below[wall])
            if count > 1:
                write_weight(draft, weight)
    combine(p, p.direction, p.scratch)
    bound = least_change(p.scratch, need, p.norm, p.low, p.high, s.spare_change)
    return bound if count > 0 and bound > 0 else 0.0


@kernel
def keep_if_better(s: Search, step_start: int, weight_start: int) -> None:
    """Take the finished draft as the row's proof, and store it from these places in `kept`."""
    lower = min(s.draft.weakest, s.radius) * (1 - 1e-9)
    if lower > s.lower:
        s.lower = lower
        keep(s.draft, s.kept, step_start, weight_start)
