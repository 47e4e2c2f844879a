"""Writing the certificate, as the search goes."""

from numba import int64

from standoff._core.jit import kernel
from standoff._families.trees.grid import RATE_BITS, SPLIT
from standoff._families.trees.solve.state import Level, Search


@kernel
def _write(s: Search, step: int) -> None:
    """Add to the certificate. One that outgrows its room is only counted."""
    s.proof[min(s.written, s.proof_end)] = step
    s.written += 1


@kernel
def write_branch(s: Search, level: Level) -> None:
    frames, depth = s.frames, level.depth
    place, high = frames.place[depth], frames.high[depth]
    k, to_end = level.name[place], high == level.starts[place + 1]
    _write(s, SPLIT)
    _write(s, k)
    _write(s, level.earliest[frames.low[depth]])
    _write(s, s.grid.cell_starts[k + 1] if to_end else int64(level.earliest[high]))
    _write(s, frames.inside[depth])


@kernel
def write_bound(s: Search, kind: int, splits: int, rate: int) -> None:
    level, count_at = s.level, s.written + 4
    _write(s, kind)
    _write(s, s.frames.holder[level.depth] if splits else s.holder)
    _write(s, rate >> RATE_BITS)
    _write(s, rate & ((1 << RATE_BITS) - 1))
    _write(s, 0)
    if s.written + 4 * splits >= s.proof_end:
        s.written += s.proof_end
        return
    proof, at = s.proof, s.written
    for e in range(2 * splits):
        proof[at], proof[at + 1] = 2 * level.origin[e >> 1] + (e & 1), level.toll[e]
        at += 2 * (level.toll[e] != 0)
    proof[count_at], s.written = (at - s.written) // 2, at
