"""From a change that reaches a tie to one that the model itself will flip on."""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.neighbors.solve.ascent import SETTLED
from standoff._families.neighbors.solve.pool import value, visit
from standoff._families.neighbors.solve.program import clear
from standoff._families.neighbors.solve.seating import seat, unseat_last
from standoff._families.neighbors.solve.state import SEATED, Search
from standoff._families.neighbors.solve.walls import EVERYONE, press, tolerance
from standoff._families.neighbors.vote import is_same_class, winner
from standoff._search.task import UNKNOWN


@kernel
def try_witness(s: Search) -> bool:
    """Say whether the program's change flips the vote. If so, keep it and lower the cutoff."""
    size = s.program.size
    if not _flips(s):
        return False
    if size < s.upper * (1 - 2e-5):
        _step_past_ties(s)
    # The cutoff stays close enough to the witness for the bracket to count as closed.
    cutoff = max(min(size, s.upper) * (1 - 1e-7), s.upper * (1 - 5e-5) - 5e-7)
    s.cutoff = min(s.cutoff, cutoff)
    s.radius = min(s.radius, cutoff)
    return True


@kernel
def _flips(s: Search) -> bool:
    """Fill `top` with the rows that vote after the change, with ties going the attacker's way."""
    p, vote, pool, top = s.program, s.vote, s.pool, s.top
    visit(s)
    found, cut, tie = 0, -np.inf, 3 * tolerance(s)
    for order in range(-s.seated_count, s.pool_size):  # the seated first, for an early cut
        t = s.seated[order + s.seated_count] if order < 0 else order
        entry = pool[t]
        if order >= 0 and (entry.state == SEATED or entry.reach > p.size * (1 + 1e-6)):
            continue
        favour = tie * (2 if order < 0 else 0 if is_same_class(vote, entry.label) else 1)
        entry.key = value(s, t, cut - favour) + favour
        if found < vote.n_neighbors or entry.key > cut:
            found = min(found + 1, vote.n_neighbors)
            at = found - 1
            while at > 0 and pool[top[at - 1]].key < entry.key:
                top[at] = top[at - 1]
                at -= 1
            top[at] = t
            cut = pool[top[found - 1]].key if found == vote.n_neighbors else cut
    p.work += 4 * s.pool_size
    if found < vote.n_neighbors:
        return False
    for c in range(len(s.counts)):
        s.counts[c] = 0
    for at in range(found):
        s.counts[pool[top[at]].label] += 1
    label = winner(vote, s.counts)
    if s.cautious and not vote.ties_to_first:  # the model refused a witness, maybe for a tie
        for c in range(label + 1, len(s.counts)):
            if s.counts[c] == s.counts[label]:
                return False
    return label != vote.label if vote.target == UNKNOWN else label == vote.target


@kernel
def _step_past_ties(s: Search) -> None:
    """Solve again with the rows of `top` seated, and a margin on every wall between two classes."""
    p, n_neighbors, seated = s.program, s.vote.n_neighbors, s.seated_count
    for at in range(seated - 1, -1, -1):
        s.saved[at] = unseat_last(s)
    for at in range(n_neighbors):
        s.saved[n_neighbors + at] = s.pool[s.top[at]].state
        seat(s, s.top[at])
    s.strict = True
    if press(s, min(s.upper, s.trust), EVERYONE) == SETTLED:
        s.upper = p.size
        for k in range(len(p.change)):
            s.best_change[k] = p.change[k]
        for at in range(n_neighbors):
            s.best_seated[at] = s.top[at]
    else:
        clear(p)  # walls that only the margins set at odds leave weights too large to start from
    s.strict = False
    for at in range(n_neighbors - 1, -1, -1):
        s.pool[unseat_last(s)].state = s.saved[n_neighbors + at]
    for at in range(seated):
        seat(s, s.saved[at])
