"""Where to split a box whose candidate breaks a rule, or costs more than the box's bound."""

from collections.abc import Iterator

import numpy as np

from standoff._domains.rules import Rules
from standoff._families.trees.grid import Grid

# Of the way to the candidate. A split right before it would peel off one cell at a time.
_SHARE = 0.6


def by_blanks(lifts: np.ndarray) -> Iterator[tuple[int, float]]:
    """A rule that a blank could lift bounds nothing, until a branch rules that blank out."""
    for k in np.flatnonzero(lifts.any(axis=0)).tolist():
        yield k, 0.0


def by_moves(
    rules: Rules, grid: Grid, sizes: np.ndarray, start: np.ndarray, candidate: np.ndarray
) -> Iterator[tuple[int, float]]:
    """Part the candidate from the box's cheapest point, first where the move has the most size."""
    for k in np.argsort(-sizes)[: np.count_nonzero(sizes)].tolist():
        if rules.grouped[k]:
            members = np.flatnonzero(rules.column == rules.column[k])
            yield int(members[candidate[members].argmax()]), 0.0
            continue
        cuts, ends = (
            grid.high[grid.cell_starts[k] : grid.cell_starts[k + 1]],
            (start[k], candidate[k]),
        )
        if len(cuts := cuts[(cuts >= min(ends)) & (cuts < max(ends))]):
            yield k, float(cuts[abs(cuts - np.interp(_SHARE, (0, 1), ends)).argmin()])


def by_fractions(named: np.ndarray, candidate: np.ndarray) -> Iterator[tuple[int, float]]:
    fractions = abs(candidate - np.rint(candidate)) * named
    for k in np.argsort(-fractions)[: np.count_nonzero(fractions > 1e-7)].tolist():
        yield k, float(np.floor(candidate[k]))


def by_changes(
    named: np.ndarray, own: np.ndarray, candidate: np.ndarray
) -> Iterator[tuple[int, float]]:
    """A number that moves within its cell is no change to the trees, until a branch forces it."""
    for k in np.flatnonzero(named & (candidate != own)).tolist():
        yield k, float(own[k] if candidate[k] > own[k] else np.nextafter(own[k], -np.inf))


def by_values(named: np.ndarray, candidate: np.ndarray) -> Iterator[tuple[int, float]]:
    """A quotient may lie within rounding of a cut. With its sources fixed, its side is known."""
    for k in np.flatnonzero(named).tolist():
        yield k, float(np.rint(candidate[k]))
        yield k, float(np.rint(candidate[k]) - 1)
