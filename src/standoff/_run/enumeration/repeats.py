"""Whether the answers that a proof by enumeration rests on would be the same another time.

Randomness is a property of the model, so the rows pool their repeats, and one different answer
withdraws every proof of the run. The repeats come in another order, among other rows, and a few
alone, which shows a dependence on the batch.

Scores show more. If they vary a little, that is rounding, and a bound ends at the first change
whose margin is so small that rounding might decide it. If they vary much, the model is random, even
if no label has changed yet.
"""

from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np

from standoff._domains.neighbourhood import Change
from standoff._domains.table import sampled
from standoff._families.blackbox.enumeration import Outcome, Trial
from standoff._run.batch import Batch
from standoff._run.enumeration.margins import Margins
from standoff._search.task import UNKNOWN

# A random flip shows up as a witness that is then denied, so first answers count as samples too.
_SAMPLES = 128
_FEWEST, _MOST, _ALONE = 16, 64, 4  # repeats: of all the rows, of one, and in calls of their own
_ROUNDING = 0.01  # of a typical margin
_TIE = 16  # times the most that a margin has varied


def repeats_reserved(queries: int) -> int:
    """Return the queries of a row's that are kept for its repeats."""
    return min(max(2, queries // 25), _FEWEST)


def points_of(
    trials: dict[int, Trial], changes: dict[int, Sequence[Change]]
) -> tuple[np.ndarray, np.ndarray]:
    """Make some rows' changes. Return the points, and the row of each."""
    points = [trials[row].changes.points(own) for row, own in changes.items()]
    return np.concatenate(points), np.repeat([*changes], [*map(len, points)])


class Repeats:
    def __init__(self, margins: Margins) -> None:
        self.margins, self.noise = margins, 0.0  # the most that a margin has varied in this run

    def is_tie(self, trial: Trial, change: Change) -> bool:
        return self.noise > 0 and abs(trial.margins.get(change, np.inf)) <= _TIE * self.noise

    def ask(self, batch: Batch, trials: dict[int, Trial]) -> np.ndarray:
        """Mark the rows that get another label, and tell the predictor if the scores are random."""
        predict, erratic = batch.predict, np.zeros(len(batch.index), bool)
        trials = {row: trial for row, trial in trials.items() if trial.best or trial.kept()}
        if not trials:
            return erratic
        backwards = np.array([*trials])[::-1]
        labels = predict.own_labels(batch.index[backwards])
        erratic[backwards] = (labels != batch.known.labels[backwards]) & (labels != UNKNOWN)
        samples = _SAMPLES * any(trial.kept() for trial in trials.values())
        wanted = max(_FEWEST, samples - sum(len(trial.outcomes) for trial in trials.values()))
        each = min(-(-wanted // len(trials)), _MOST, max(2, batch.most // 10))
        left = batch.most - 1 - predict.queries[batch.index]  # one confirms the witness
        chosen = {
            row: _most_doubtful(trial, min(max(each, 1 + bool(trial.best)), max(left[row], 0)))
            for row, trial in trials.items()
        }
        asked = [(trials[row], change) for row, changes in chosen.items() for change in changes]
        before = np.array([trial.margins.get(change, np.nan) for trial, change in asked])
        points, rows = points_of(trials, chosen)
        outcomes, after = self._again(batch, points, rows, before)
        with np.errstate(invalid="ignore"):
            moves = abs(after - before)
        self.noise = max(self.noise, moves[np.isfinite(moves)].max(initial=0.0))
        if self.noise > 0:
            known = abs(np.array([m for trial in trials.values() for m in trial.margins.values()]))
            predict.is_erratic |= bool(
                self.noise > _ROUNDING * np.nanmedian(np.append(known, np.inf))
            )
        for row, (trial, change), outcome in zip(rows, asked, outcomes, strict=True):
            differs = outcome not in (trial.outcomes[change], Outcome.REFUSED)
            erratic[row] |= differs and (predict.is_erratic or not self.is_tie(trial, change))
        return erratic

    def _again(
        self, batch: Batch, points: np.ndarray, rows: np.ndarray, margins: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Ask about the nearest ties alone, and about the others in a random order."""
        order = np.random.default_rng(batch.task.seed).permutation(len(rows))
        alone = np.argsort(abs(margins[order]), kind="stable")[:_ALONE]
        outcomes, after = np.full(len(rows), Outcome.REFUSED), np.full(len(rows), np.nan)
        for at in filter(len, (*order[alone, None], np.delete(order, alone))):
            _, outcomes[at], found = self.margins.ask(batch, points[at], rows[at], batch.most - 1)
            after[at] = np.nan if found is None else found
        return outcomes, after


def _most_doubtful(trial: Trial, count: int) -> Sequence[Change]:
    """Choose the witness, the changes nearest to a tie, and some others."""
    kept = [change for _, change in trial.kept()]
    scored = [change for change in kept if trial.margins.get(change, np.nan) <= 0]
    nearest = sorted(scored, key=trial.margins.__getitem__, reverse=True)[: (count + 1) // 2]
    spread = [kept[k] for k in sampled(np.arange(len(kept)), count)]
    first = [] if trial.best is None else [trial.best]
    return list(islice(cycle(dict.fromkeys([*first, *nearest, *spread])), count))
