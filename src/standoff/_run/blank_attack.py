"""Witnesses that fill or blank one number, for the models whose searches keep the blanks fixed."""

from functools import cache

import numpy as np

from standoff._core.clock import clock
from standoff._domains.rules import Rules
from standoff._domains.table import Table
from standoff._run.batch import Batch
from standoff._search.task import UNKNOWN, is_flip

# Values to fill a blank with, in ranges of its column from a typical value, the likeliest first.
_REACHES = np.array([0, 0.25, -0.25, 1, -1, 10, -10, 1e4, -1e4])


class BlankAttack:
    def __init__(self, table: Table, rules: Rules) -> None:
        self.table, self.rules, self._fills = table, rules, cache(self._fills_of)

    def queries(self, most: int) -> int:
        """Return how many of a row's queries to keep for this."""
        return min(most // 4, len(_REACHES) * len(self.rules.fillable[0]))

    def run(self, batch: Batch, most: int) -> None:
        """Try the cheapest columns first, until a row has made `most` queries."""
        (numbers, flags), costs, task = self.rules.fillable, self.rules.costs.blank, batch.task
        own, predict, started = batch.known.labels, batch.predict, clock()
        wanted = (own != UNKNOWN) & (own != task.target)
        for at in np.argsort(costs[numbers], kind="stable").tolist():
            number, flag = int(numbers[at]), flags[at]
            is_blank = task.rows[:, flag] > 0
            for turn, value in enumerate(self._fills(number)):
                going = wanted & (batch.upper > costs[number]) & ~batch.decided()
                going &= (is_blank | (turn == 0)) & (predict.queries[batch.index] < most)
                if len(rows := np.flatnonzero(going)) == 0:
                    break
                points = task.rows[rows]
                points[:, number], points[:, flag] = value, ~is_blank[rows]
                points = self.rules.allowed(points, *task.box(rows))
                labels = predict(points, batch.index[rows], most)
                flips = is_flip(labels, own[rows], task.target)
                batch.keep_flips(rows[flips], points[flips], labels[flips])
        batch.known.seconds += (clock() - started) / len(own)

    def _fills_of(self, number: int) -> np.ndarray:
        values = self.table.numbers(self.table.numeric[number])
        values = values[np.isfinite(values)]
        spread = (np.ptp(values) if len(values) else 0.0) or self.rules.scale[number]
        fills = self.rules.costs.typical[number] + spread * _REACHES
        fills = fills.clip(self.rules.low[number], self.rules.high[number])
        return fills[np.sort(np.unique(fills, return_index=True)[1])]
