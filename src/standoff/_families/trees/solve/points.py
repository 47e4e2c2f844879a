"""Single points: what they gain, and keeping the nearest that flips."""

from numba import int64, uint32

from standoff._core.jit import kernel
from standoff._domains.rules import LINF
from standoff._families.trees.form import EVERY_CLASS
from standoff._families.trees.grid import budget_under, gain_needed, steps_of
from standoff._families.trees.solve.state import Level, Search


@kernel
def edge_taken(level: Level, node: int, cell: int) -> int:
    split = uint32(node)
    right = cell >= level.cut[split]
    for j in range(level.more[split], level.more[split + 1]):
        right ^= cell >= level.extra_cut[j]
    return uint32(2 * node + right)


@kernel
def gain_in_tree(s: Search, level: Level, tree: int) -> int:
    slot = uint32(level.rooted + tree)
    while level.child[slot] >= 0:
        node = level.child[slot]
        slot = edge_taken(level, node, s.at[level.column[uint32(node)]])
    return int64(level.value[slot])


@kernel
def gain_of(s: Search, level: Level) -> int:
    """Return the gain at the level's cells `s.at`. It is the true one if they are in budget."""
    total = s.frames.constant[level.depth]
    for t in range(level.trees):
        total += gain_in_tree(s, level, t)
    return total


@kernel
def tally(s: Search) -> int:
    """Add up every class's leaves at `s.point`, in the whole model. Return their doubt."""
    grid, whole, totals, doubt = s.grid, s.whole, s.totals, 0
    for c in range(len(totals)):
        totals[c] = 0
    for t in range(whole.trees):
        node = grid.roots[t]
        while node >= 0:
            k = grid.column[node]
            if s.missing[k]:
                node = whole.child[2 * node + grid.missing_right[node]]
            else:
                node = whole.child[edge_taken(whole, node, s.point[k])]
        output = grid.outputs[t]
        for c in range(grid.values.shape[1]):
            totals[c if output == EVERY_CLASS else output] += grid.values[~node, c]
        doubt += grid.doubt[~node]
    s.work += 20 * whole.trees
    return doubt


@kernel
def surplus(s: Search, rival: int, holder: int, doubt: int) -> int:
    """After a tally, return by how much the rival beats the holder. Zero is enough."""
    gain = s.totals[rival] - s.totals[holder] + s.hope * (doubt + s.grid.slack)
    return gain - gain_needed(s.grid, rival, holder)


@kernel
def toughest_holder(s: Search) -> tuple[int, int]:
    """Return the class that the rival is furthest from beating at `s.point`, and the surplus."""
    doubt, toughest = tally(s), s.label
    for holder in range(len(s.totals) if s.contested else 0):
        tougher = surplus(s, s.rival, holder, doubt) < surplus(s, s.rival, toughest, doubt)
        toughest = holder if tougher and holder != s.rival else toughest
    return toughest, surplus(s, s.rival, toughest, doubt)


@kernel
def place_point(s: Search, level: Level) -> None:
    for j in range(level.columns):
        s.point[level.name[j]] = level.cheapest[s.at[level.name[j]]]


@kernel
def offer_level_point(s: Search, level: Level) -> None:
    """If the cells `s.at` flip the row, keep them, and search only for cheaper ones from now on."""
    place_point(s, level)
    cost, steps, adds = 0.0, 0, s.grid.norm != LINF
    for k in range(len(s.point)):
        own = s.costs[s.point[k]]
        cost = cost + own if adds else max(cost, own)
        more = steps_of(own, s.unit, s.radius)
        steps = steps + more if adds else max(steps, more)
    if (cost >= s.upper and steps > s.budget) or toughest_holder(s)[1] < 0:
        return
    if cost < s.upper:
        s.upper = cost
        for k in range(len(s.point)):
            s.best[k] = s.point[k]
    if steps <= s.budget:
        s.radius = steps * s.unit if steps else 0.0
        s.budget = budget_under(s.radius, s.unit, s.bits) if steps else -1
