"""Several flips of each row, each improved by whichever move has lately paid it best."""

import numpy as np

from standoff._families.blackbox import edits, normals
from standoff._families.blackbox.balls import quotient, sizes, unit
from standoff._families.blackbox.edges import follow
from standoff._families.blackbox.openings import fewest_columns
from standoff._families.blackbox.trials import Flips, Trials

_TURN, _SCORED_TURN, _PRUNE, _EXCHANGE, _TIGHTEN = _MOVES = range(5)
_LEAST_SHARE = 0.1  # of the best move's promise, which every other move is taken to have
_PATIENCE = 4  # full turns with no gain, or as much effort, before a walker retires
_UPHILL = 0.3  # the most that a turn may add to the size's logarithm
_GUIDED_TURNS = 3  # that probe only along the data's main directions
_MOST_PROBES = 128


class Walkers:
    def __init__(
        self, trials: Trials, flips: Flips, allowance: int, spread: float, basis: np.ndarray | None
    ) -> None:
        self.trials, self.at, self.spread, self.basis = trials, flips, spread, basis
        self.best = flips.part(np.arange(len(flips)))  # a turn may go uphill, to get round a corner
        count, self.width = len(flips), int(trials.numbers.sum())
        self.alive = np.ones(count, bool)
        self.normal = unit(flips.change * trials.numbers)
        self.doubt = np.ones(count)  # about the tangent of the normal's error
        self.step = np.full(count, 1.0)  # along the normal, as a multiple of the change
        self.swing = np.full(count, 0.2)  # by how much the last turn changed the size's logarithm
        self.share = np.full(count, 0.3)  # of the columns, to put back at once
        self.idle = np.zeros(count)  # effort since the last gain
        self.probes = probes_for(self.width, allowance)
        self.variants = int(np.clip(trials.ways * allowance // 500, 1, 8 + 2 * trials.ways))
        self.variants = max(self.variants, 3 * trials.task.rules.discrete)  # many round to no gain
        self.edits = 6 if trials.ways == 1 else 4  # calls in one move by columns
        self.rounds = 0
        # The gain per query that each move promises: a guess at first, then what it has done.
        self.promise = np.array([0.3, 0.6, 0.02, 0.02, 0.01]) / (self.probes + 20)
        self.promise[_PRUNE] *= {"l0": 100, "l1": 30}.get(trials.task.norm, 1)
        self.promise[_EXCHANGE] *= (
            (30 if trials.task.rules.groups else 10) if trials.task.rules.discrete else 1
        )
        self.credit = np.zeros(len(_MOVES))  # queries owed to each

    def advance(self, walkers: np.ndarray, allowance: int) -> None:
        """Make one move with all of these. Each move gets queries in proportion to its promise."""
        trials, breadth = self.trials, self._breadth(walkers)
        slides = self.width > 1 and (self.at.change[walkers] * trials.numbers).any()
        narrow = 3 * breadth <= min(allowance, self.probes + 50)
        variants = self.variants
        costs = np.array(
            [
                self.probes,
                self.probes - 10,
                3 * variants - 10,
                6 * variants - 10,
                4 * breadth.mean(),
            ]
        )
        costs += 20  # for the calls that each takes, too
        possible = np.array([slides, slides and trials.oracle.offers_scores(), 1, 1, narrow.any()])
        shares = (
            possible
            * np.maximum(self.promise / self.promise[possible > 0].max(), _LEAST_SHARE) ** 1.5
        )
        waits = np.where(possible, quotient(costs - self.credit, shares), np.inf)
        move = int(waits.argmin())
        self.credit += shares * max(waits[move], 0.0)
        self.credit[move] = 0.0
        if move == _TIGHTEN:
            walkers, breadth = walkers[narrow], breadth[narrow]
        before, left = self.best.size[walkers], trials.oracle.left()
        self._move(move, walkers)
        better = walkers[self.at.size[walkers] <= before]
        self.best.put(better, self.at.part(better))
        gain = np.log(quotient(before, self.best.size[walkers]).clip(1))
        spent = max((left - trials.oracle.left()).sum() / len(walkers), costs[move] / 2)
        # A move by columns can try only a few of the many that there are.
        effort = (
            self.probes / max(self.width, 1)
            if move <= _SCORED_TURN
            else spent / (4 * trials.width + 40)
        )
        self.idle[walkers] = np.where(gain > 3e-4, 0, self.idle[walkers] + effort)
        if move == _PRUNE:  # fewer columns pay later, when the rest are tightened
            gain += 0.05 * np.log(quotient(0.7 * breadth, self._breadth(walkers)).clip(1))
        self.promise[move] = 0.4 * self.promise[move] + 0.6 * gain.mean() / spent + 1e-9
        self.rounds += move in (_TURN, _SCORED_TURN)

    def hopeful(self) -> np.ndarray:
        return self.alive & (self.idle < _PATIENCE)

    def _breadth(self, some: np.ndarray) -> np.ndarray:
        return np.count_nonzero(self.best.change[some], axis=1)

    def _move(self, move: int, some: np.ndarray) -> None:
        trials, best, normal = self.trials, self.best.part(some), self.normal[some]
        if move in (_TURN, _SCORED_TURN):
            self._turn(
                some[(self.at.change[some] * trials.numbers).any(axis=1)], move == _SCORED_TURN
            )
            return
        if move == _PRUNE:
            count = (self.variants + 1) // 2
            moved, self.share[some] = edits.prune(
                trials, best, self.share[some], normal, self.edits, count
            )
        elif move == _EXCHANGE:
            moved = edits.exchange(trials, best, normal, self.spread, self.edits, self.variants)
        else:
            moved = edits.tighten(trials, best)
        changed = (moved.change != best.change).any(axis=1)
        self.at.put(some[changed], moved.part(changed))

    def _turn(self, some: np.ndarray, scored: bool) -> None:
        """Correct the normal, step along it, and return to the boundary on the way to the row."""
        trials, at, norm = self.trials, self.at.part(some), self.trials.task.norm
        edge = follow(trials, at, None, 0.1, 0.01, 9) if norm == "l0" else at
        if scored:
            self._read_slopes(some, edge)
        else:
            basis = self.basis if self.rounds < _GUIDED_TURNS else None
            self.normal[some], doubt = normals.from_labels(
                trials, edge, self.normal[some], self.doubt[some], self.probes, basis
            )
            self.doubt[some] = doubt if basis is None else 1.0
        normal = self.normal[some]
        if norm == "l0":
            far = np.maximum(self.spread, 30 * sizes(edge.change, "l2")).clip(max=1e4 * self.spread)
            moved = fewest_columns(trials, at.row, normal, far, at.size.astype(int) + 2)
            kept = np.isfinite(moved.size)
            self.at.put(some[kept], moved.part(kept))
            return
        sliding = at.change * trials.numbers
        aims = sliding + (self.step[some] * sizes(sliding, "l2"))[:, None] * normal
        swing = self.swing[some]
        moved = follow(trials, at, aims, swing, 0.5 * swing, 8, ceiling=_UPHILL)
        kept = moved.size < at.size * np.exp(_UPHILL)
        self.at.put(some[kept], moved.part(kept))
        change = np.log(np.where(kept, quotient(moved.size, at.size), 2.0).clip(1e-9))
        self.step[some] = (self.step[some] * np.where(change < 0, 1.4, 0.6)).clip(1e-3, 1e3)
        self.swing[some] = (0.3 * swing + 0.5 * np.abs(change)).clip(1e-5, 0.3)

    def _read_slopes(self, some: np.ndarray, at: Flips) -> None:
        trials = self.trials
        count = min(self.width, 4 * self.probes if self.variants > 4 else self.probes)
        columns = np.flatnonzero(trials.numbers)[
            (self.rounds * count + np.arange(count)) % self.width
        ]
        step = 1e-3 * sizes(at.change * trials.numbers, "l2")
        leads, slopes = normals.from_scores(trials, at.row, at.change, step, columns)
        slopes = slopes[np.arange(len(at)), :, np.nan_to_num(leads, nan=-np.inf).argmax(axis=1)]
        # The other columns keep their old values, so these keep their share of the length.
        normal, known = self.normal[some], np.flatnonzero(slopes.any(axis=1))
        share = np.maximum(sizes(normal[:, columns], "l2"), np.sqrt(count / self.width) / 2)
        normal[np.ix_(known, columns)] = (unit(slopes) * share[:, None])[known]
        self.normal[some] = unit(normal)


def probes_for(width: int, allowance: int) -> int:
    """Return how many probes one turn takes."""
    return int(max(1, min(width, _MOST_PROBES, allowance // 4, max(8, (1 << 21) // max(width, 1)))))
