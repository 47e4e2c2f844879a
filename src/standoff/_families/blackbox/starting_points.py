"""Starting points for the local search: from given rows, scores, single columns, and noise."""

import numpy as np

from standoff._families.blackbox.boundary import line_search, quotient, sizes, unit
from standoff._families.blackbox.gradients import gradient_from_scores
from standoff._families.blackbox.queries import Adversarials, Queries, ranks

_MOST_CELLS = 1 << 21
_MOST_TARGETS = 4


class Initializer:
    """`starts` is (rows, any number, width), best first, and NaN where absent."""

    def __init__(self, queries: Queries, starts: np.ndarray) -> None:
        self.queries, task = queries, queries.task
        self.starts = (starts - task.rows[:, None]) / queries.scales[:, None]
        self.usable = np.isfinite(self.starts).all(axis=2)
        self.starts[~self.usable] = 0.0
        # The starts tell how far the data spread. Without any, go by the box or the rows.
        numeric = queries.numeric
        room = np.where(numeric, queries.high - queries.low, 0.0)
        self.spread = float(
            np.abs(self.starts * numeric).max(initial=0.0)
            or room[np.isfinite(room)].max(initial=0.0)
            or np.abs(task.rows / queries.scales * numeric).max()
            or 1.0
        )
        self.found: list[Adversarials] = []

    def draw(self, rows: np.ndarray, max_queries: int, first: bool) -> Adversarials:
        """Return flips of these rows, for about a tenth of the queries where any are easy."""
        queries, count = self.queries, int(np.clip(max_queries // 40, 2, 24))
        self.found = [queries.query(rows[:0], self.starts[:0].reshape(0, queries.width))]
        columns = np.flatnonzero(queries.task.rules.movable)
        if first:
            self._from_starts(rows, count)
            if queries.oracle.offers_scores() and 0 < len(columns) < 0.7 * max_queries:
                self._from_scores(rows, columns, min(_MOST_TARGETS, 1 + max_queries // 100))
        sparse = queries.task.norm in ("l0", "l1") or not queries.numeric.any()
        self._from_columns(rows, columns, int(max_queries * (0.3 if sparse else 0.04)), first)
        self._from_noise(rows, count, first)
        return Adversarials.joined(self.found)

    def _try(self, rows: np.ndarray, deltas: np.ndarray, most: int) -> None:
        """Keep the smallest few flips of each row, and shorten them roughly."""
        going = self.queries.active_rows()[rows]
        if not going.any():
            return
        tried = self.queries.query(rows[going], deltas[going])
        tried = tried.part(np.isfinite(tried.size) & (ranks(tried.row, tried.size) < most))
        if self.queries.task.norm != "l0":
            tried = line_search(self.queries, tried, None, 0.7, 0.1, 8)
        self.found.append(tried)

    def _from_starts(self, rows: np.ndarray, count: int) -> None:
        queries = self.queries
        for begin in range(0, self.starts.shape[1], count):
            place, start = np.nonzero(self.usable[rows, begin : begin + count])
            self._try(rows[place], self.starts[rows[place], begin + start], count)
            if count < 24:
                rows = rows[np.isinf(queries.size[rows])]

    def _from_scores(self, rows: np.ndarray, columns: np.ndarray, most_targets: int) -> None:
        """Head for the classes that a linear model of the scores says are nearest."""
        queries, nothing = self.queries, np.zeros((len(rows), self.queries.width))
        if len(columns) * queries.width > 16 * _MOST_CELLS:
            return
        parts = np.array_split(columns, 1 + nothing.size * len(columns) // _MOST_CELLS)
        step = np.full(len(rows), 1e-3 * self.spread)
        if queries.task.norm != "l0":
            step = np.minimum(step, 1e-2 * queries.size[rows])
        answers = [
            gradient_from_scores(queries, rows, nothing, step, part) for part in parts if len(part)
        ]
        if len({margins.shape for margins, _ in answers}) > 1:
            return
        margins, slopes = answers[0][0], np.concatenate([slopes for _, slopes in answers], axis=1)
        distances = quotient(np.abs(np.nan_to_num(margins)), np.linalg.norm(slopes, axis=1))
        place, target = np.nonzero(distances > 0)
        near = ranks(place, distances[place, target]) < most_targets
        place, target = place[near], target[near]
        normals = np.zeros((len(place), queries.width))
        normals[:, columns] = slopes[place, :, target]
        distances = distances[place, target]
        self.found.append(_along_normals(queries, rows[place], normals, distances, self.spread))

    def _from_columns(self, rows: np.ndarray, columns: np.ndarray, most: int, first: bool) -> None:
        """Move one column at a time, each way, in sweeps of several lengths while `most` lasts."""
        queries = self.queries
        grouped, is_l0 = queries.task.rules.grouped, queries.task.norm == "l0"
        moves = np.concatenate([columns + 1, -1 - columns[~grouped[columns]]])
        # A column's middle can flip a row where neither of its ends does.
        shares = queries.random.random(12 if is_l0 else 2) ** 2
        ends = [(1.0, 1.0, 0.0), (30.0, 1.0, 1.0), (1e4, 1.0, 30.0)] if first else []
        for far, share, covered in [*ends, *((1.0, share, 0.0) for share in shares)]:
            order = queries.random.permutation(moves)[:most]
            cells = len(order) * len(rows) * queries.width
            for part in np.array_split(order, 1 + cells // _MOST_CELLS):
                column, sign = np.abs(part) - 1, np.sign(part)
                high, low = queries.high[rows][:, column], queries.low[rows][:, column]
                room = np.where(sign > 0, high, -low)
                # Where a shorter sweep met the side of the box, the answer is known.
                wanted = (room > covered * self.spread) & (~grouped[column] | (share * far == 1))
                place, move = np.nonzero(wanted)
                reach = np.full(len(place), far * self.spread)
                if not is_l0:  # just as far as could still lead to a gain
                    best = queries.size[rows[place]]
                    reach = np.where(np.isinf(best), reach, 1.5 * best)
                lengths = share * np.minimum(reach, room[place, move])
                lengths = np.maximum(lengths, queries.lattice_step[column[move]])
                deltas = np.zeros((len(place), queries.width))
                steps = np.where(grouped[column[move]], 2.0, sign[move] * lengths)
                deltas[np.arange(len(place)), column[move]] = steps
                self._try(rows[place], deltas, 6)
                most -= int(wanted.sum(axis=1).max(initial=0))
            rows = rows if is_l0 else rows[np.isinf(queries.size[rows])]
            if most <= 0 or len(rows) == 0:
                return

    def _from_noise(self, rows: np.ndarray, count: int, first: bool) -> None:
        """Try noise of growing size: once for variety, and on and on for a row with no flip."""
        queries, random = self.queries, self.queries.random
        norm, grouped = queries.task.norm, queries.task.rules.grouped
        if first and count < 8:
            rows = rows[np.isinf(queries.size[rows])]
        for turn in range(64):
            rows = rows[queries.active_rows()[rows]]
            if len(rows) == 0:
                return
            owners = np.repeat(rows, max(count, 4))
            noise = random.standard_normal((len(owners), queries.width))
            noise *= random.random(noise.shape) < random.choice([1, 1, 0.5, 0.2], (len(owners), 1))
            deltas = noise * self.spread * 2.0 ** (turn % 16 - 2)
            if norm != "l0" and len(near := np.flatnonzero(queries.size[owners] < np.inf)):
                size = queries.size[owners[near]] * random.uniform(2, 8, len(near))
                deltas[near] = noise[near] * quotient(size, sizes(noise[near], norm))[:, None]
            if self.starts.shape[1] and (turn % 2 or not first):
                picks = random.integers(self.starts.shape[1], size=(2, len(owners)))
                blend = np.where(noise > 0, *self.starts[owners, picks])
                deltas[::2] = (blend * random.uniform(1, 2.5, (len(owners), 1)))[::2]
            deltas[:, grouped] = noise[:, grouped] * (turn % 3 > 0)
            self._try(owners, deltas, max(2, count // 3))
            rows = rows[np.isinf(queries.size[rows])]


def _along_normals(
    queries: Queries, rows: np.ndarray, normals: np.ndarray, distances: np.ndarray, spread: float
) -> Adversarials:
    """Return flips that are best if the boundaries are flat, at about these Euclidean distances."""
    nearest = unit(normals * queries.numeric) * distances[:, None]
    if queries.task.norm == "l0":
        far = np.maximum(spread, 30 * distances)
        found = fewest_columns(queries, rows, normals, far, queries.width)
    else:
        guess = Adversarials(
            rows, nearest, np.full(len(rows), np.inf), np.zeros(len(rows), np.int64)
        )
        found = line_search(queries, guess, 1e4 * nearest, 0.2, 0.01, 10, ceiling=4.0)
    return found.part(np.isfinite(found.size))


def fewest_columns(
    queries: Queries, rows: np.ndarray, normals: np.ndarray, far: np.ndarray, most: np.ndarray | int
) -> Adversarials:
    """Push the columns that gain most to their ends, and bisect for how many it takes."""
    ends = (np.sign(normals) * far[:, None]).clip(queries.low[rows], queries.high[rows])
    for members, _ in queries.task.rules.groups:
        gains = normals[:, members]
        ends[:, members] = 1.5 * ((gains > 0) & (gains == gains.max(axis=1, keepdims=True)))
    order = np.argsort(np.argsort(-ends * normals, axis=1), axis=1)
    too_few, enough = np.zeros(len(rows), int), np.minimum(np.count_nonzero(ends, axis=1), most) + 1
    found = Adversarials(
        rows, ends.copy(), np.full(len(rows), np.inf), np.zeros(len(rows), np.int64)
    )
    while len(going := np.flatnonzero(enough - too_few > 1)):
        count = np.minimum((too_few + enough) // 2, 2 * too_few + 2)[going]
        tried = queries.query(rows[going], ends[going] * (order[going] < count[:, None]))
        flipped = np.isfinite(tried.size)
        enough[going[flipped]], too_few[going[~flipped]] = count[flipped], count[~flipped]
        found.put(going[flipped], tried.part(flipped))
    return found
