"""A search for witnesses that knows only the model's answers. It proves nothing.

All rows move in step, so that each call to the model is a large batch. A row first finds any flip,
then bisects to the boundary, then walks along it: random probes there estimate the normal, as in
HopSkipJump (Chen, Jordan and Wainwright, 2020), and the change turns toward that normal.
"""

import time
from collections.abc import Callable

import numpy as np

from standoff._core.task import Brackets, Stop, Task

# Takes changed rows and the task's row for each. Returns which flipped, and how many of the
# seconds that it took do not count against the timeout.
Ask = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, float]]

PROBES = 48  # changes per row in one call
_TURNS = (1.0, 0.5, 0.25, 0.1, 0.03, 0.01)
_PATIENCE = 8  # rounds without gain before a row gives up


def search(task: Task, ask: Ask, starts: np.ndarray, allowance: np.ndarray) -> Brackets:
    """Find small flips. `starts` is (rows, any number, width), best first, and NaN where absent."""
    walk = _Walk(task, ask, allowance)
    walk.begin(starts)
    idle = np.zeros(len(task.rows), int)
    while len(rows := walk.still_going(idle < _PATIENCE)):
        before = walk.size[rows]
        if task.norm != "l0":
            walk.turn(rows)
        if task.norm in ("l0", "l1") or task.rules.whole.any():
            walk.drop_columns(rows)
        idle[rows] = np.where(walk.size[rows] < before * (1 - 1e-4), 0, idle[rows] + 1)
    found = task.no_brackets()
    found.found, found.witness = np.isfinite(walk.size), walk.best
    found.stop[walk.left <= 0] = Stop.QUERIES
    found.stop[walk.out_of_time() & (idle < _PATIENCE)] = Stop.TIME
    return found


class _Walk:
    def __init__(self, task: Task, ask: Ask, allowance: np.ndarray) -> None:
        self.task, self._ask, self.left = task, ask, allowance.copy()
        self.best, self.size = task.rows.copy(), np.full(len(task.rows), np.inf)
        self.normal = np.zeros_like(task.rows)
        self.random = np.random.default_rng(task.seed)
        self.deadline = time.perf_counter() + task.timeout * len(task.rows)

    def out_of_time(self) -> bool:
        return time.perf_counter() > self.deadline

    def still_going(self, hopeful: np.ndarray) -> np.ndarray:
        enough = 0.0 if self.task.budget is None else self.task.budget
        enough = max(enough, 1.0) if self.task.norm == "l0" else enough
        going = hopeful & (self.left > 0) & (self.size > enough) & np.isfinite(self.size)
        return np.flatnonzero(going & (not self.out_of_time()))

    def tries(self, rows: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """Ask about (rows, count, width) changes, while queries last. Keep each row's best."""
        task, count = self.task, changes.shape[1]
        points = self._allowed(rows, changes)
        valid = np.isfinite(points).all(axis=2) & np.isfinite(changes).all(axis=2)
        valid &= valid.cumsum(axis=1) <= self.left[rows, None]
        self.left[rows] -= valid.sum(axis=1)
        flipped, sizes = np.zeros(valid.shape, bool), np.full(valid.shape, np.inf)
        owners = np.repeat(rows, count).reshape(valid.shape)
        if valid.any():
            flipped[valid], uncounted = self._ask(points[valid], owners[valid])
            self.deadline += uncounted
        sizes[flipped] = task.rules.sizes(task.rows[owners[flipped]], points[flipped])
        better = np.flatnonzero(sizes.min(axis=1) < self.size[rows])
        choice = sizes[better].argmin(axis=1)
        self.best[rows[better]] = points[better, choice]
        self.size[rows[better]] = sizes[better, choice]
        return flipped

    def begin(self, starts: np.ndarray) -> None:
        """Find first flips: toward the starts, along single columns, then at random."""
        task, everyone = self.task, np.arange(len(self.size))
        changes = self._change(everyone, starts)
        # The starts tell how far the data spread. Without any, go by the rows themselves.
        known = np.abs(np.nan_to_num(changes)).max(initial=0.0)
        if changes.shape[1]:
            changes[~self.tries(everyone, changes)] = np.nan
            self.shorten(everyone, changes, 6)
        spread = known or np.abs(task.rows / task.rules.scale).max() or 1.0
        width, movable = task.rows.shape[1], np.flatnonzero(task.rules.movable)
        for attempt, scale in enumerate(spread * 2.0 ** np.resize(np.arange(-2, 14), 48)):
            sparse = task.norm == "l0" and attempt < 8
            rows = np.flatnonzero((np.isinf(self.size) | sparse) & (self.left > 0))
            if len(rows) == 0 or len(movable) == 0 or self.out_of_time():
                break
            changes = scale * self.random.standard_normal((len(rows), 32, width))
            if sparse or attempt % 2:
                columns = movable[(np.arange(32) // 2 + 16 * attempt) % len(movable)]
                changes[:] = 0
                changes[:, np.arange(32), columns] = 4 * scale * (-1) ** np.arange(32)
            self.tries(rows, changes)
        rows = np.flatnonzero(np.isfinite(self.size))
        self.shorten(rows, self._change(rows, self.best[rows, None]), 20)

    def shorten(self, rows: np.ndarray, changes: np.ndarray, steps: int) -> None:
        """Bisect between each row and its flipping changes."""
        if self.task.norm == "l0":
            return
        near, far = np.zeros(changes.shape[:2]), np.ones(changes.shape[:2])
        for _ in range(steps):
            middle = (near + far) / 2
            flipped = self.tries(rows, changes * middle[..., None])
            near, far = np.where(flipped, near, middle), np.where(flipped, middle, far)

    def turn(self, rows: np.ndarray) -> None:
        """Probe around the boundary, lean each change toward its normal, and shorten it again."""
        task, width = self.task, self.task.rows.shape[1]
        change, size = self._change(rows, self.best[rows, None])[:, 0], self.size[rows]
        probes = self.random.standard_normal((len(rows), PROBES, width)) * task.rules.movable
        step = 0.02 * np.linalg.norm(change, axis=1) / np.sqrt(width)
        flipped = self.tries(rows, change[:, None] + step[:, None, None] * probes)
        votes = flipped - flipped.mean(axis=1, keepdims=True)
        self.normal[rows] = 0.7 * self.normal[rows] + np.einsum("rp,rpk->rk", votes, probes)
        heading = self._sized(_steepest(self.normal[rows], task.norm), size)
        leaning = np.stack([(1 - t) * change + t * heading for t in _TURNS], axis=1)
        leaning = self._change(rows, self._allowed(rows, leaning))
        leaning = self._sized(leaning, 0.999 * size[:, None])
        flipped = self.tries(rows, leaning)
        gained = flipped.any(axis=1)
        boldest = leaning[gained, flipped[gained].argmax(axis=1)]
        self.shorten(rows[gained], boldest[:, None], 12)

    def drop_columns(self, rows: np.ndarray) -> None:
        """Put random columns back, and push the others further to make up for them."""
        change = self._change(rows, self.best[rows, None])[:, 0]
        changed = np.maximum(np.count_nonzero(change, axis=1), 2)[:, None, None]
        chance = changed ** -self.random.random((len(rows), PROBES, 1)) / 1.5
        kept = self.random.random((len(rows), PROBES, change.shape[1])) > chance
        for members, _ in self.task.rules.groups:
            kept[..., members] = kept[..., members[:1]]
        push = self.random.choice([1.0, 1.0, 1.3, 2.0], (len(rows), PROBES, 1))
        changes = change[:, None] * kept * push
        self.tries(rows, changes)

    def _change(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Changes are (rows, count, width), in units of the threat's scale."""
        return (points - self.task.rows[rows, None]) / self.task.rules.scale

    def _allowed(self, rows: np.ndarray, changes: np.ndarray) -> np.ndarray:
        task, (low, high) = self.task, self.task.box(rows)
        points = task.rows[rows, None] + changes * task.rules.scale
        return task.rules.allowed(points, low[:, None], high[:, None])

    def _sized(self, changes: np.ndarray, size: np.ndarray) -> np.ndarray:
        flat = changes.reshape(-1, changes.shape[-1]) * self.task.rules.scale
        now = self.task.rules.sizes(np.zeros_like(flat), flat).reshape(changes.shape[:-1])
        return changes * np.divide(size, now, np.zeros(now.shape), where=now > 0)[..., None]


def _steepest(normal: np.ndarray, norm: str) -> np.ndarray:
    """Return the direction that gains most along the normal, softened for its noise."""
    if norm == "linf":
        return np.sign(normal)
    return normal**3 if norm == "l1" else normal
