"""A search for witnesses that knows only the model's answers. It proves nothing.

A boundary has many local minima, so each row runs a race: several first flips walk along the
boundary, and the worse half is dropped again and again. All rows move in step, so that each call
to the model is a large batch.
"""

from dataclasses import dataclass

import numpy as np

from standoff._families.blackbox.openings import Openings
from standoff._families.blackbox.trials import Flips, Oracle, Trials, ranks
from standoff._families.blackbox.walkers import Walkers, probes_for
from standoff._search.task import Stop, Task

_MOST_WALKERS = 16
_TURNS_PER_WALKER = 4  # that a race must afford, on average, to each one who enters
_HANDICAP = 0.05
_MOST_IN_VAIN = 20  # races for a row that has no flip


@dataclass(frozen=True, eq=False)
class Found:
    """For each row, the smallest flip seen. Where `size` is infinite there was none."""

    points: np.ndarray
    size: np.ndarray
    labels: np.ndarray
    stop: np.ndarray


def cells_per_row(width: int, allowance: int) -> int:
    """Return about the most numbers that one row's queries hold at once."""
    race = _race_length(width, allowance)
    return width * max(32, _field(width, race) * probes_for(width, race))


def search(task: Task, oracle: Oracle, starts: np.ndarray, basis: np.ndarray | None) -> Found:
    """Find small flips.

    starts: (rows, any number, width), best first, and NaN where absent.
    basis: orthonormal directions, in units of the scale, along which the data vary most.
    """
    trials = Trials(task, oracle)
    settled, races = np.zeros(trials.count, bool), 0
    # Far starts can overflow. Such a point is never asked about, nor kept.
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        openings = Openings(trials, starts)
        while len(rows := np.flatnonzero(trials.open_rows() & ~settled)):
            before = trials.size[rows]
            length = _race_length(trials.width, int(oracle.left()[rows].max()))
            _race(trials, openings, rows, length, basis, races == 0)
            races += 1
            hopeless = races >= _MOST_IN_VAIN
            settled[rows] = np.where(
                np.isinf(trials.size[rows]), hopeless, trials.size[rows] > 0.998 * before
            )
    stop = np.full(trials.count, Stop.FINISHED)
    unfinished = ~settled & (trials.size > trials.enough)
    stop[unfinished] = np.where(oracle.left() <= 0, Stop.QUERIES, Stop.TIME)[unfinished]
    return Found(trials.best, trials.size, trials.label, stop)


def _race_length(width: int, allowance: int) -> int:
    length = 200 * (width + 10)
    return allowance if allowance < 1.5 * length else length


def _field(width: int, length: int) -> int:
    return int(np.clip(length // (_TURNS_PER_WALKER * (width + 20)), 1, _MOST_WALKERS))


def _race(
    trials: Trials,
    openings: Openings,
    rows: np.ndarray,
    length: int,
    basis: np.ndarray | None,
    first: bool,
) -> None:
    end = (trials.oracle.left() - length).clip(0)
    field = _field(trials.width, length)
    flips = _varied(openings.gather(rows, length, first), field - (not first and field > 1))
    if not first:
        rows = rows[np.isfinite(trials.size[rows])]
        best = trials.changes(rows, trials.best[rows])
        flips = Flips.joined([flips, Flips(rows, best, trials.size[rows], trials.label[rows])])
    walkers = Walkers(trials, flips, length, openings.spread, basis)
    for stages_left in range(int(np.ceil(np.log2(field))) + 1, 0, -1):
        left, used = trials.oracle.left(), trials.time_used()
        until, deadline = left - (left - end) / stages_left, used + (1 - used) / stages_left
        while trials.time_used() < deadline:
            left = trials.oracle.left()
            going = (trials.open_rows() & (left > until))[flips.row]
            going = np.flatnonzero(going & walkers.hopeful())
            if len(going) == 0:
                break
            walkers.advance(going, int((left - end)[flips.row[going]].max()))
        field = (field + 1) // 2
        walkers.alive &= (
            ranks(flips.row, np.where(walkers.alive, walkers.best.size, np.inf)) < field
        )


def _varied(flips: Flips, count: int) -> Flips:
    """Keep each row's smallest flips, with a handicap on those to a label already taken."""
    repeats = ranks(flips.row * (flips.label.max(initial=0) + 2) + flips.label, flips.size)
    return flips.part(ranks(flips.row, flips.size * (1 + _HANDICAP * repeats)) < count)
