"""First flips: from the starts, from scores, along single columns, and by chance."""

import numpy as np

from standoff._families.blackbox.balls import quotient, sizes, unit
from standoff._families.blackbox.edges import follow
from standoff._families.blackbox.normals import from_scores
from standoff._families.blackbox.trials import Flips, Trials, ranks

_MOST_CELLS = 1 << 21
_RIVALS = 4


class Openings:
    """`starts` is (rows, any number, width), best first, and NaN where absent."""

    def __init__(self, trials: Trials, starts: np.ndarray) -> None:
        self.trials, task = trials, trials.task
        self.starts = (starts - task.rows[:, None]) / task.rules.scale
        self.usable = np.isfinite(self.starts).all(axis=2)
        self.starts[~self.usable] = 0.0
        # The starts tell how far the data spread. Without any, go by the box or the rows.
        numbers = trials.numbers
        room = np.where(numbers, trials.high - trials.low, 0.0)
        self.spread = float(
            np.abs(self.starts * numbers).max(initial=0.0)
            or room[np.isfinite(room)].max(initial=0.0)
            or np.abs(task.rows / task.rules.scale * numbers).max()
            or 1.0
        )
        self.found: list[Flips] = []

    def gather(self, rows: np.ndarray, allowance: int, first: bool) -> Flips:
        """Return flips of these rows, for about a tenth of the allowance where any are easy."""
        trials, count = self.trials, int(np.clip(allowance // 40, 2, 24))
        self.found = [trials.attempt(rows[:0], self.starts[:0].reshape(0, trials.width))]
        columns = np.flatnonzero(trials.task.rules.movable)
        if first:
            self._from_starts(rows, count)
            if trials.oracle.offers_scores() and len(columns) < 0.7 * allowance:
                self._from_scores(rows, columns, min(_RIVALS, 1 + allowance // 100))
        sparse = trials.task.norm in ("l0", "l1") or not trials.numbers.any()
        self._from_columns(rows, columns, int(allowance * (0.3 if sparse else 0.04)), first)
        self._by_chance(rows, count, first)
        return Flips.joined(self.found)

    def _try(self, rows: np.ndarray, changes: np.ndarray, most: int) -> None:
        """Keep the smallest few flips of each row, and shorten them roughly."""
        going = self.trials.open_rows()[rows]
        if not going.any():
            return
        tried = self.trials.attempt(rows[going], changes[going])
        tried = tried.part(np.isfinite(tried.size) & (ranks(tried.row, tried.size) < most))
        if self.trials.task.norm != "l0":
            tried = follow(self.trials, tried, None, 0.7, 0.1, 8)
        self.found.append(tried)

    def _from_starts(self, rows: np.ndarray, count: int) -> None:
        trials = self.trials
        for begin in range(0, self.starts.shape[1], count):
            place, start = np.nonzero(self.usable[rows, begin : begin + count])
            self._try(rows[place], self.starts[rows[place], begin + start], count)
            if count < 24:
                rows = rows[np.isinf(trials.size[rows])]

    def _from_scores(self, rows: np.ndarray, columns: np.ndarray, rivals: int) -> None:
        """Head for the classes that a linear model of the scores says are nearest."""
        trials, nothing = self.trials, np.zeros((len(rows), self.trials.width))
        if len(columns) * trials.width > 16 * _MOST_CELLS:
            return
        parts = np.array_split(columns, 1 + nothing.size * len(columns) // _MOST_CELLS)
        step = np.full(len(rows), 1e-3 * self.spread)
        if trials.task.norm != "l0":
            step = np.minimum(step, 1e-2 * trials.size[rows])
        answers = [from_scores(trials, rows, nothing, step, part) for part in parts if len(part)]
        if len({leads.shape for leads, _ in answers}) > 1:
            return
        leads, slopes = answers[0][0], np.concatenate([slopes for _, slopes in answers], axis=1)
        distances = quotient(np.abs(np.nan_to_num(leads)), np.linalg.norm(slopes, axis=1))
        place, rival = np.nonzero(distances > 0)
        near = ranks(place, distances[place, rival]) < rivals
        place, rival = place[near], rival[near]
        normals = np.zeros((len(place), trials.width))
        normals[:, columns] = slopes[place, :, rival]
        self.found.append(
            head_along(trials, rows[place], normals, distances[place, rival], self.spread)
        )

    def _from_columns(self, rows: np.ndarray, columns: np.ndarray, most: int, first: bool) -> None:
        """Move one column at a time, each way, in sweeps of several lengths while `most` lasts."""
        trials = self.trials
        grouped = self.trials.task.rules.grouped
        is_l0 = self.trials.task.norm == "l0"
        moves = np.concatenate([columns + 1, -1 - columns[~grouped[columns]]])
        # A column's middle can flip a row where neither of its ends does.
        shares = trials.random.random(12 if is_l0 else 2) ** 2
        ends = [(1.0, 1.0, 0.0), (30.0, 1.0, 1.0), (1e4, 1.0, 30.0)] if first else []
        for far, share, covered in [*ends, *((1.0, share, 0.0) for share in shares)]:
            order = trials.random.permutation(moves)[:most]
            cells = len(order) * len(rows) * trials.width
            for part in np.array_split(order, 1 + cells // _MOST_CELLS):
                column, sign = np.abs(part) - 1, np.sign(part)
                room = np.where(
                    sign > 0, trials.high[rows][:, column], -trials.low[rows][:, column]
                )
                # Where a shorter sweep met the side of the box, the answer is known.
                wanted = (room > covered * self.spread) & (~grouped[column] | (share * far == 1))
                place, move = np.nonzero(wanted)
                reach = np.full(len(place), far * self.spread)
                if not is_l0:  # just as far as could still lead to a gain
                    best = trials.size[rows[place]]
                    reach = np.where(np.isinf(best), reach, 1.5 * best)
                lengths = share * np.minimum(reach, room[place, move])
                lengths = np.maximum(lengths, trials.unit[column[move]])
                changes = np.zeros((len(place), trials.width))
                changes[np.arange(len(place)), column[move]] = np.where(
                    grouped[column[move]], 2.0, sign[move] * lengths
                )
                self._try(rows[place], changes, 6)
                most -= int(wanted.sum(axis=1).max(initial=0))
            rows = rows if is_l0 else rows[np.isinf(trials.size[rows])]
            if most <= 0 or len(rows) == 0:
                return

    def _by_chance(self, rows: np.ndarray, count: int, first: bool) -> None:
        """Try noise of growing size: once for variety, and on and on for a row with no flip."""
        trials, random = self.trials, self.trials.random
        if first and count < 8:
            rows = rows[np.isinf(trials.size[rows])]
        for attempt in range(64):
            rows = rows[trials.open_rows()[rows]]
            if len(rows) == 0:
                return
            owners = np.repeat(rows, max(count, 4))
            noise = random.standard_normal((len(owners), trials.width))
            noise *= random.random(noise.shape) < random.choice([1, 1, 0.5, 0.2], (len(owners), 1))
            changes = noise * self.spread * 2.0 ** (attempt % 16 - 2)
            if trials.task.norm != "l0" and len(
                near := np.flatnonzero(trials.size[owners] < np.inf)
            ):
                size = trials.size[owners[near]] * random.uniform(2, 8, len(near))
                changes[near] = (
                    noise[near] * quotient(size, sizes(noise[near], trials.task.norm))[:, None]
                )
            if self.starts.shape[1] and (attempt % 2 or not first):
                picks = random.integers(self.starts.shape[1], size=(2, len(owners)))
                blend = np.where(noise > 0, *self.starts[owners, picks]) * random.uniform(
                    1, 2.5, (len(owners), 1)
                )
                changes[::2] = blend[::2]
            changes[:, trials.task.rules.grouped] = noise[:, trials.task.rules.grouped] * (
                attempt % 3 > 0
            )
            self._try(owners, changes, max(2, count // 3))
            rows = rows[np.isinf(trials.size[rows])]


def head_along(
    trials: Trials, rows: np.ndarray, normals: np.ndarray, distances: np.ndarray, spread: float
) -> Flips:
    """Return flips that are best if the boundaries are flat, at about these Euclidean distances."""
    norm = trials.task.norm
    heading = unit(normals * trials.numbers) * distances[:, None]
    if norm == "l0":
        found = fewest_columns(
            trials, rows, normals, np.maximum(spread, 30 * distances), trials.width
        )
    else:
        guess = Flips(rows, heading, np.full(len(rows), np.inf), np.zeros(len(rows), np.int64))
        found = follow(trials, guess, 1e4 * heading, 0.2, 0.01, 10, ceiling=4.0)
    return found.part(np.isfinite(found.size))


def fewest_columns(
    trials: Trials, rows: np.ndarray, normals: np.ndarray, far: np.ndarray, most: np.ndarray | int
) -> Flips:
    """Push the columns that gain most to their ends, and bisect for how many it takes."""
    ends = (np.sign(normals) * far[:, None]).clip(trials.low[rows], trials.high[rows])
    for members, _ in trials.task.rules.groups:
        gains = normals[:, members]
        ends[:, members] = 1.5 * ((gains > 0) & (gains == gains.max(axis=1, keepdims=True)))
    order = np.argsort(np.argsort(-ends * normals, axis=1), axis=1)
    too_few, enough = np.zeros(len(rows), int), np.minimum(np.count_nonzero(ends, axis=1), most) + 1
    found = Flips(rows, ends.copy(), np.full(len(rows), np.inf), np.zeros(len(rows), np.int64))
    while len(going := np.flatnonzero(enough - too_few > 1)):
        count = np.minimum((too_few + enough) // 2, 2 * too_few + 2)[going]
        tried = trials.attempt(rows[going], ends[going] * (order[going] < count[:, None]))
        flipped = np.isfinite(tried.size)
        enough[going[flipped]], too_few[going[~flipped]] = count[flipped], count[~flipped]
        found.put(going[flipped], tried.part(flipped))
    return found
