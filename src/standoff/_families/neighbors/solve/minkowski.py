"""The largest size at which `MinkowskiModel` rules out a flip, by bisection."""

import numpy as np

from standoff._core.clock import clock
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.neighbors.headroom import Headroom, covered
from standoff._families.neighbors.minkowski import MinkowskiModel, Surroundings, may_flip
from standoff._preprocess.jacobian import Jacobian
from standoff._search.task import Brackets, Stop, Task


class MinkowskiSolver:
    """Lower bounds only, for rows whose labels are known."""

    def __init__(self, form: MinkowskiModel, rules: Rules, workers: Workers) -> None:
        self.form, self.workers, self.jacobian = form, workers, Jacobian(form.inputs, rules)
        self.speed, self.headroom = form.speed(self.jacobian), Headroom(form.limit, self.jacobian)

    def solve(self, task: Task) -> Brackets:
        found, room = task.no_brackets(), self.headroom.sizes(task.rows) * (1 - 1e-6)

        def bound(row: int) -> None:
            started = clock()
            around = self.form.around(
                task.rows[row], task.labels[row], task.target, self.jacobian, self.speed
            )
            found.lower[row] = _largest_safe_size(around)
            found.seconds[row] = clock() - started

        self.workers.map(bound, np.flatnonzero(room > 0).tolist())
        cut = (room == 0) | ~covered(found.lower, room)
        found.lower[cut], found.stop[cut] = room[cut], Stop.RANGE
        found.lower[task.labels == task.target] = np.inf
        found.lower = np.minimum(found.lower, self.jacobian.swap_costs(task))
        return found


def _largest_safe_size(around: Surroundings) -> float:
    if not may_flip(around, np.inf):
        return np.inf
    # The checker's distances may round another way, so allow for more than it does.
    around = around._replace(precision=2 * around.precision)  # type: ignore[attr-defined]
    safe, unsafe = -400.0, 400.0  # powers of two
    while unsafe - safe > 1e-8:
        middle = (safe + unsafe) / 2
        safe, unsafe = (safe, middle) if may_flip(around, 2**middle) else (middle, unsafe)
    return 2**safe * (1 - 1e-9) if safe > -400 else 0.0
