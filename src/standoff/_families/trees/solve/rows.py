"""The compiled entry. It takes several rows, since a call costs as much as an easy one."""

import numpy as np

from standoff._core.jit import entry, now
from standoff._core.structs import pointer_to, struct
from standoff._families.trees.solve.ladder import solve_row
from standoff._families.trees.solve.state import Search

_SECONDS_PER_CALL = 0.05  # after which other threads get a chance at the rows that are left


@struct
class Rows:
    """A task, and its answers. The box has one line for each row, or one for all."""

    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    labels: np.ndarray
    goal: float
    timeout: float
    ended: np.ndarray
    proven: np.ndarray  # a cost under which nothing flips
    found: np.ndarray
    cells: np.ndarray  # of the nearest flip
    units: np.ndarray  # by class, as are the spans
    proof_spans: np.ndarray  # in the search's `proof`, until the next call; -1 past the cap
    seconds: np.ndarray


@entry
def solve_rows(search: Search, rows: Rows, first: int, end: int) -> int:
    """Solve at least one of these rows. Return the first that is left."""
    s, called = pointer_to(search), now()
    for i in range(first, end):
        started, box = now(), i if len(rows.low) > 1 else 0
        if i > first and (started > called + _SECONDS_PER_CALL or s.written > s.proof_room):
            return i
        s.label, s.deadline = rows.labels[i], started + rows.timeout
        # Earlier, weaker proofs stay in the buffer, so a row gets twice the cap.
        s.proof_end = s.written + 2 * s.proof_room
        rows.ended[i] = solve_row(s, rows.values[i], rows.low[box], rows.high[box], rows.goal)
        rows.proven[i], rows.found[i] = np.inf, s.upper < np.inf
        for k in range(len(s.best)):
            rows.cells[i, k] = s.best[k]
        for c in range(len(s.proven)):
            rows.proven[i], rows.units[i, c] = min(rows.proven[i], s.proven[c]), s.units[c]
            rows.proof_spans[i, c, 0] = s.proof_spans[c, 0]
            fits = s.proof_spans[c, 1] < s.proof_end
            rows.proof_spans[i, c, 1] = s.proof_spans[c, 1] if fits else -1
        rows.seconds[i] = now() - started
    return end
