"""The neighbourhood that is being tried: who has a seat, who is out, and who may keep one."""

from standoff._core.jit import kernel
from standoff._families.neighbors.solve.state import OPEN, OUT, SEATED, Search
from standoff._families.neighbors.vote import add_votes, is_same_class, spare_votes_after


@kernel
def open_rows(s: Search, radius: float) -> None:
    """Start from no decisions, but that the rows whose reach is at least the radius are out."""
    vote = s.vote
    for c in range(len(vote.inside)):
        vote.inside[c] = vote.available[c] = 0
    for t in range(s.pool_size):
        entry = s.pool[t]
        entry.state = OPEN if entry.reach < radius else OUT
        vote.available[entry.label] += entry.reach < radius
    s.seated_count = s.trail_size = 0
    s.program.work += 2 * s.pool_size
    excuse_nobody(s)
    forget_spares(s)


@kernel
def seat(s: Search, t: int) -> None:
    entry = s.pool[t]
    entry.state = SEATED
    s.seated[s.seated_count] = t
    s.seated_count += 1
    add_votes(s.vote, entry.label, 1)
    forget_spares(s)


@kernel
def unseat_last(s: Search) -> int:
    s.seated_count -= 1
    t = s.seated[s.seated_count]
    entry = s.pool[t]
    entry.state = OPEN
    add_votes(s.vote, entry.label, -1)
    forget_spares(s)
    return t


@kernel
def put_out(s: Search, t: int) -> None:
    entry = s.pool[t]
    entry.state = OUT
    s.trail[s.trail_size] = t
    s.trail_size += 1
    s.vote.available[entry.label] -= 1
    forget_spares(s)


@kernel
def reopen(s: Search, trail_size: int) -> None:
    """Undo `put_out`, back to an earlier size of the trail."""
    while s.trail_size > trail_size:
        s.trail_size -= 1
        entry = s.pool[s.trail[s.trail_size]]
        entry.state = OPEN
        s.vote.available[entry.label] += 1
    forget_spares(s)


@kernel
def excuse(s: Search, t: int) -> None:
    s.pool[t].excused = True
    s.excused[s.excused_count] = t
    s.excused_count += 1


@kernel
def excuse_nobody(s: Search) -> None:
    for at in range(s.excused_count):
        s.pool[s.excused[at]].excused = False
    s.excused_count = 0


@kernel
def forget_spares(s: Search) -> None:
    spares = s.class_spare
    for c in range(len(spares)):
        spares[c] = -2


@kernel
def spare_with(s: Search, label: int) -> int:
    """Return the seats left for defenders once a row of this class is seated; -1 bars the class."""
    if s.class_spare[label] == -2:
        full = s.seated_count == s.vote.n_neighbors
        s.class_spare[label] = -1 if full else spare_votes_after(s.vote, label)
        s.program.work += 10 + 2 * len(s.class_spare)
    return s.class_spare[label]


@kernel
def is_undecided(s: Search, t: int) -> bool:
    entry = s.pool[t]
    return entry.state == OPEN and spare_with(s, entry.label) >= 0


@kernel
def must_trail(s: Search, t: int) -> bool:
    """Say whether this row must stay behind the seated ones: it is out, or a defender unexcused."""
    entry = s.pool[t]
    if entry.state != OPEN:
        return entry.state == OUT
    if is_same_class(s.vote, entry.label) and not entry.excused:
        return True
    return spare_with(s, entry.label) < 0
