"""Local search along the decision boundary, from several starting points, with restarts.

A boundary has many local minima. So each restart begins several runs for each row, and drops the
worse half again and again (successive halving). A run's gradient step is that of HopSkipJump
(Chen, Jordan and Wainwright, 2020): estimate the normal, step along it, and bisect back to the
boundary. All rows move in step, so that each call to the model is a large batch.
"""

from dataclasses import dataclass

import numpy as np

from standoff._families.blackbox.boundary import line_search, quotient, sizes, unit
from standoff._families.blackbox.coordinate_moves import exchange, prune, tighten
from standoff._families.blackbox.gradients import gradient_from_scores, normal_from_labels
from standoff._families.blackbox.queries import Adversarials, Oracle, Queries, ranks
from standoff._families.blackbox.starting_points import Initializer, fewest_columns
from standoff._search.task import Stop, Task

_MOST_RUNS = 16
_STEPS_PER_RUN = 4  # that a restart's queries must allow, on average
_REPEAT_PENALTY = 0.05
_MOST_RESTARTS = 20  # for a row that has no flip
_LABEL_STEP, _SCORE_STEP, _PRUNE, _EXCHANGE, _TIGHTEN = _MOVES = range(5)
_LEAST_SHARE = 0.1  # of the best move's gain rate, which every other move is taken to have
_PATIENCE = 4  # full gradient steps with no gain, or as much effort, before a run ends
_UPHILL = 0.3  # the most that a step may add to the size's logarithm
_SUBSPACE_STEPS = 3  # that probe only along the data's main directions
_MOST_PROBES = 128


@dataclass(frozen=True, eq=False)
class Found:
    """For each row, the smallest flip seen. Where `size` is infinite there was none."""

    points: np.ndarray
    size: np.ndarray
    labels: np.ndarray
    stop: np.ndarray


def cells_per_row(width: int, max_queries: int) -> int:
    """Return about the most numbers that one row's queries hold at once."""
    length = _restart_queries(width, max_queries)
    return width * max(32, _run_count(width, length) * probes_for(width, length))


def search(
    task: Task, oracle: Oracle, starts: np.ndarray, basis: np.ndarray | None, lower: np.ndarray
) -> Found:
    """Find small flips. None is under `lower`.

    starts: (rows, any number, width), best first, and NaN where absent.
    basis: orthonormal directions, in units of the scale, along which the data vary most.
    """
    queries = Queries(task, oracle, lower)
    converged, restarts = np.zeros(queries.count, bool), 0
    # Far starts can overflow. Such a point is never asked about, nor kept.
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        initializer = Initializer(queries, starts)
        while len(rows := np.flatnonzero(queries.active_rows() & ~converged)):
            before = queries.size[rows]
            length = _restart_queries(queries.width, int(oracle.left()[rows].max()))
            _restart(queries, initializer, rows, length, basis, restarts == 0)
            restarts += 1
            gives_up = restarts >= _MOST_RESTARTS
            after = queries.size[rows]
            converged[rows] = np.where(np.isinf(after), gives_up, after > 0.998 * before)
    stop = np.full(queries.count, Stop.FINISHED)
    unfinished = ~converged & (queries.size > queries.enough)
    stop[unfinished] = np.where(oracle.left() <= 0, Stop.QUERIES, Stop.TIME)[unfinished]
    return Found(queries.best, queries.size, queries.label, stop)


def _restart_queries(width: int, max_queries: int) -> int:
    length = 200 * (width + 10)
    return max_queries if max_queries < 1.5 * length else length


def _run_count(width: int, length: int) -> int:
    return int(np.clip(length // (_STEPS_PER_RUN * (width + 20)), 1, _MOST_RUNS))


def _restart(
    queries: Queries,
    initializer: Initializer,
    rows: np.ndarray,
    length: int,
    basis: np.ndarray | None,
    first: bool,
) -> None:
    end = (queries.oracle.left() - length).clip(0)
    count = _run_count(queries.width, length)
    flips = _diverse(initializer.draw(rows, length, first), count - (not first and count > 1))
    if not first:
        rows = rows[np.isfinite(queries.size[rows])]
        deltas = queries.deltas(rows, queries.best[rows])
        best = Adversarials(rows, deltas, queries.size[rows], queries.label[rows])
        flips = Adversarials.joined([flips, best])
    runs = LocalSearch(queries, flips, length, initializer.spread, basis)
    for stages_left in range(int(np.ceil(np.log2(count))) + 1, 0, -1):
        left, used = queries.oracle.left(), queries.time_used()
        until, deadline = left - (left - end) / stages_left, used + (1 - used) / stages_left
        while queries.time_used() < deadline:
            left = queries.oracle.left()
            going = (queries.active_rows() & (left > until))[flips.row]
            going = np.flatnonzero(going & runs.improving())
            if len(going) == 0:
                break
            runs.advance(going, int((left - end)[flips.row[going]].max()))
        count = (count + 1) // 2
        runs.alive &= ranks(flips.row, np.where(runs.alive, runs.best.size, np.inf)) < count


def _diverse(flips: Adversarials, count: int) -> Adversarials:
    """Keep each row's smallest flips, with a penalty on those to a label already taken."""
    repeats = ranks(flips.row * (flips.label.max(initial=0) + 2) + flips.label, flips.size)
    return flips.part(ranks(flips.row, flips.size * (1 + _REPEAT_PENALTY * repeats)) < count)


class LocalSearch:
    """Several runs for each row, each improved by whichever move has lately gained most."""

    def __init__(
        self,
        queries: Queries,
        flips: Adversarials,
        max_queries: int,
        spread: float,
        basis: np.ndarray | None,
    ) -> None:
        self.queries, self.at, self.spread, self.basis = queries, flips, spread, basis
        self.best = flips.copy()  # a step may go uphill, to get round a corner
        count, self.width = len(flips), int(queries.numeric.sum())
        self.alive = np.ones(count, bool)
        self.normal = unit(flips.delta * queries.numeric)
        self.uncertainty = np.ones(count)  # about the tangent of the normal's error
        self.step = np.full(count, 1.0)  # along the normal, as a multiple of the perturbation
        self.last_change = np.full(count, 0.2)  # of the size's logarithm, in a gradient step
        self.share = np.full(count, 0.3)  # of the columns, to reset at once
        self.idle = np.zeros(count)  # effort since the last gain
        self.probes = probes_for(self.width, max_queries)
        self.variants = int(np.clip(queries.arity * max_queries // 500, 1, 8 + 2 * queries.arity))
        self.variants = max(self.variants, 3 * queries.task.rules.discrete)  # many round to no gain
        self.calls = 6 if queries.arity == 1 else 4  # in one move by columns
        self.rounds = 0
        # The gain per query of each move: a guess at first, then what it has done.
        self.gain_rate = np.array([0.3, 0.6, 0.02, 0.02, 0.01]) / (self.probes + 20)
        self.gain_rate[_PRUNE] *= {"l0": 100, "l1": 30}.get(queries.task.norm, 1)
        if queries.task.rules.discrete:
            self.gain_rate[_EXCHANGE] *= 30 if queries.task.rules.groups else 10
        self.credit = np.zeros(len(_MOVES))  # queries owed to each

    def advance(self, runs: np.ndarray, max_queries: int) -> None:
        """Make one move in these runs. Moves share the queries by their gain rates."""
        queries, support = self.queries, self._support(runs)
        is_continuous = self.width > 1 and (self.at.delta[runs] * queries.numeric).any()
        sparse = 3 * support <= min(max_queries, self.probes + 50)
        probes, variants = self.probes, self.variants
        costs = np.array([probes, probes - 10, 3 * variants - 10, 6 * variants - 10, 0.0])
        costs[_TIGHTEN] = 4 * support.mean()
        costs += 20  # for the calls that each takes, too
        has_scores = is_continuous and queries.oracle.offers_scores()
        possible = np.array([is_continuous, has_scores, 1, 1, sparse.any()])
        relative = self.gain_rate / self.gain_rate[possible > 0].max()
        shares = possible * np.maximum(relative, _LEAST_SHARE) ** 1.5
        waits = np.where(possible, quotient(costs - self.credit, shares), np.inf)
        move = int(waits.argmin())
        self.credit += shares * max(waits[move], 0.0)
        self.credit[move] = 0.0
        if move == _TIGHTEN:
            runs, support = runs[sparse], support[sparse]
        before, left = self.best.size[runs], queries.oracle.left()
        self._move(move, runs)
        better = runs[self.at.size[runs] <= before]
        self.best.put(better, self.at.part(better))
        gain = np.log(quotient(before, self.best.size[runs]).clip(1))
        spent = max((left - queries.oracle.left()).sum() / len(runs), costs[move] / 2)
        effort = probes / max(self.width, 1)
        if move > _SCORE_STEP:  # A move by columns can try only a few of the many that there are.
            effort = spent / (4 * queries.width + 40)
        self.idle[runs] = np.where(gain > 3e-4, 0, self.idle[runs] + effort)
        if move == _PRUNE:  # fewer columns pay later, when the rest are tightened
            gain += 0.05 * np.log(quotient(0.7 * support, self._support(runs)).clip(1))
        self.gain_rate[move] = 0.4 * self.gain_rate[move] + 0.6 * gain.mean() / spent + 1e-9
        self.rounds += move in (_LABEL_STEP, _SCORE_STEP)

    def improving(self) -> np.ndarray:
        return self.alive & (self.idle < _PATIENCE)

    def _support(self, some: np.ndarray) -> np.ndarray:
        return np.count_nonzero(self.best.delta[some], axis=1)

    def _move(self, move: int, some: np.ndarray) -> None:
        queries, best, normal = self.queries, self.best.part(some), self.normal[some]
        if move in (_LABEL_STEP, _SCORE_STEP):
            moving = (self.at.delta[some] * queries.numeric).any(axis=1)
            self._gradient_step(some[moving], move == _SCORE_STEP)
            return
        if move == _PRUNE:
            count = (self.variants + 1) // 2
            moved, self.share[some] = prune(
                queries, best, self.share[some], normal, self.calls, count
            )
        elif move == _EXCHANGE:
            moved = exchange(queries, best, normal, self.spread, self.calls, self.variants)
        else:
            moved = tighten(queries, best)
        changed = (moved.delta != best.delta).any(axis=1)
        self.at.put(some[changed], moved.part(changed))

    def _gradient_step(self, some: np.ndarray, scored: bool) -> None:
        """Correct the normal, step along it, and return to the boundary on the way to the row."""
        queries, at, norm = self.queries, self.at.part(some), self.queries.task.norm
        boundary = line_search(queries, at, None, 0.1, 0.01, 9) if norm == "l0" else at
        if scored:
            self._normal_from_scores(some, boundary)
        else:
            basis = self.basis if self.rounds < _SUBSPACE_STEPS else None
            self.normal[some], uncertainty = normal_from_labels(
                queries, boundary, self.normal[some], self.uncertainty[some], self.probes, basis
            )
            self.uncertainty[some] = uncertainty if basis is None else 1.0
        normal = self.normal[some]
        if norm == "l0":
            far = (30 * sizes(boundary.delta, "l2")).clip(self.spread, 1e4 * self.spread)
            moved = fewest_columns(queries, at.row, normal, far, at.size.astype(int) + 2)
            kept = np.isfinite(moved.size)
            self.at.put(some[kept], moved.part(kept))
            return
        continuous = at.delta * queries.numeric
        directions = continuous + (self.step[some] * sizes(continuous, "l2"))[:, None] * normal
        stride = self.last_change[some]
        moved = line_search(queries, at, directions, stride, 0.5 * stride, 8, ceiling=_UPHILL)
        kept = moved.size < at.size * np.exp(_UPHILL)
        self.at.put(some[kept], moved.part(kept))
        log_ratio = np.log(np.where(kept, quotient(moved.size, at.size), 2.0).clip(1e-9))
        self.step[some] = (self.step[some] * np.where(log_ratio < 0, 1.4, 0.6)).clip(1e-3, 1e3)
        self.last_change[some] = (0.3 * stride + 0.5 * np.abs(log_ratio)).clip(1e-5, 0.3)

    def _normal_from_scores(self, some: np.ndarray, at: Adversarials) -> None:
        queries = self.queries
        count = min(self.width, 4 * self.probes if self.variants > 4 else self.probes)
        turn = (self.rounds * count + np.arange(count)) % self.width
        columns = np.flatnonzero(queries.numeric)[turn]
        step = 1e-3 * sizes(at.delta * queries.numeric, "l2")
        margins, slopes = gradient_from_scores(queries, at.row, at.delta, step, columns)
        slopes = slopes[np.arange(len(at)), :, np.nan_to_num(margins, nan=-np.inf).argmax(axis=1)]
        # The other columns keep their old values, so these keep their share of the length.
        normal, known = self.normal[some], np.flatnonzero(slopes.any(axis=1))
        share = np.maximum(sizes(normal[:, columns], "l2"), np.sqrt(count / self.width) / 2)
        normal[np.ix_(known, columns)] = (unit(slopes) * share[:, None])[known]
        self.normal[some] = unit(normal)


def probes_for(width: int, max_queries: int) -> int:
    """Return how many probes one gradient step takes."""
    in_memory = max(8, (1 << 21) // max(width, 1))
    return int(max(1, min(width, _MOST_PROBES, max_queries // 4, in_memory)))
