"""Bounds each leaf of a certificate about edits in place, as `specification.py` defines."""

from collections.abc import Iterator

import numpy as np

from standoff._core.workers import Workers
from standoff._domains.texts import Text
from standoff._domains.words import WordRules
from standoff._families.text.check.checker import SLACK, Subproblem, TreeChecker
from standoff._families.text.effects import MOST_APPENDED, Effects, EffectsOfEdits, Program
from standoff._families.text.form import WordEdits
from standoff._families.text.specification import Halfspace


class EditChecker(TreeChecker[Text]):
    def __init__(self, form: WordEdits, rules: WordRules, workers: Workers) -> None:
        super().__init__(form, rules, workers)
        self._of = EffectsOfEdits(form, self.allowed).of
        self._last: Effects | None = None

    def _problems(self, rows: np.ndarray) -> Iterator[Text]:
        return iter(rows)

    def _effects(self, text: Text) -> Effects:
        if self._last is None or self._last.text is not text:
            self._last = self._of(text)
        assert self._last is not None
        return self._last

    def _most_useful(self, halfspace: Halfspace, text: Text) -> int:
        return self._effects(text).most_edits

    def _can_branch(self, text: Text, words: int, variable: int) -> bool:
        program = self._effects(text).program(words)
        return program is not None and variable < len(program.costs) and program.is_exact[variable]

    def _bound(
        self,
        halfspace: Halfspace,
        text: Text,
        node: Subproblem,
        words: int,
        weights: Iterator[float],
    ) -> float:
        mu, dual, program = next(weights), next(weights), self._effects(text).program(words)
        is_too_long = self.allowed.rules.append and words > MOST_APPENDED
        if program is None or dual < 0 or abs(mu) > 1e100 or is_too_long:
            return np.inf
        low, high = np.zeros_like(program.high), program.high.copy()
        for variable, (floor, ceiling) in node.limits.items():
            low[variable], high[variable] = max(floor, 0), min(ceiling, high[variable])
        groups, left = program.groups, words - int(program.costs @ low)
        room = program.capacities - np.bincount(groups, low, len(program.capacities)).astype(int)
        if (low > high).any() or left < 0 or (room < 0).any():
            return -np.inf
        room = room.clip(max=left)
        free = np.minimum.reduce([high - low, room[groups], left // program.costs])
        made = program.reach.T @ low
        forced = made[::2] - made[1::2]
        gains, sizes = halfspace.sums(program.columns, program.counts, forced)
        own = gains + mu * sizes
        slopes = _slopes(halfspace, mu, program, forced, own, _limits(program, free, room, left))
        opened, choices = np.zeros(program.choices.shape[0]), program.choices.tocoo()
        np.maximum.at(opened, choices.row, slopes[choices.col])
        profits = program.moves @ np.append(slopes, opened) - dual * program.costs
        top, magnitude = halfspace.norm_bound(mu, node.least, node.most)
        magnitude += halfspace.magnitude(program.counts, mu, words * program.longest) + dual * words
        best = _best_in_groups(profits, groups, free, room)
        return float(own.sum() + best + dual * left + top + SLACK * magnitude)


def _limits(program: Program, free: np.ndarray, room: np.ndarray, left: int) -> np.ndarray:
    """Bound how often each move is made: by the edits left, by its groups, and by its variables."""
    reach, width = program.reach.tocoo(), program.reach.shape[1]
    live = free[reach.row] > 0
    pairs, at = np.unique(
        (program.groups[reach.row] * width + reach.col)[live], return_inverse=True
    )
    in_group, greatest = np.zeros(len(pairs), np.int64), np.zeros(width, np.int64)
    np.maximum.at(in_group, at, reach.data[live])
    groups, moves = np.divmod(pairs, max(width, 1))
    np.maximum.at(greatest, moves, in_group)
    by_groups = np.bincount(moves, room[groups] * in_group, width).astype(np.int64)
    return np.minimum.reduce([left * greatest, by_groups, program.reach.T @ free])


def _slopes(
    halfspace: Halfspace,
    mu: float,
    program: Program,
    forced: np.ndarray,
    own: np.ndarray,
    limits: np.ndarray,
) -> np.ndarray:
    """Return each move's greatest mean gain, over every number of times that it can be made."""
    if not halfspace.allowed.bag.signed:
        limits[1::2] = np.minimum(limits[1::2], (program.counts + forced).clip(min=1))
    moves = np.repeat(np.arange(len(limits)), limits)
    times, at = 1 + np.arange(len(moves)) - (np.cumsum(limits) - limits)[moves], moves // 2
    changes = forced[at] + np.where(moves % 2, -times, times)
    gains, sizes = halfspace.sums(program.columns[at], program.counts[at], changes)
    slopes = np.where(limits > 0, -np.inf, 0.0)
    np.maximum.at(slopes, moves, (gains + mu * sizes - own[at]) / times)
    # A rise and a fall that cancel gain nothing, so their slopes must not add up to less.
    pairs = slopes.reshape(-1, 2)
    short = np.flatnonzero((limits.reshape(-1, 2) > 0).all(axis=1) & (pairs.sum(axis=1) < 0))
    worse = (pairs[short, 0] >= pairs[short, 1]).astype(int)
    pairs[short, worse] = -pairs[short, 1 - worse]
    return slopes


def _best_in_groups(
    profits: np.ndarray, groups: np.ndarray, free: np.ndarray, room: np.ndarray
) -> float:
    """Fill each group's room with its most profitable variables."""
    order = np.flatnonzero(profits > 0)
    order = order[np.lexsort((-profits[order], groups[order]))]
    groups, before = groups[order], np.cumsum(free[order]) - free[order]
    before -= before[np.searchsorted(groups, groups)]
    return float(profits[order] @ np.clip(room[groups] - before, 0, free[order]))
