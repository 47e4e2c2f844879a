"""A lower bound on the injected rows that flip a `PartitionEnsemble` (Levine and Feizi, 2021).

An added row changes one member, which may then vote for anything. So `k` rows give the class `t` at
most `k` more votes, and take at most `k` from the others. With the votes `n`, and ties going to the
first class, `t` passes the class `c` only if

    2 k >= n[c] - n[t] + [c < t],

and it passes them all only if

    k >= the sum, over c other than t, of max(0, n[c] - (n[t] + k) + [c < t]).
"""

from bisect import bisect_left
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.partition_ensemble import PartitionEnsemble
from standoff._preprocess.steps import require_unchanged
from standoff._run.refits.examples import row_count, taken
from standoff._run.refits.training import Training
from standoff._search.task import UNKNOWN

_ROWS_COMPARED, _ROWS_ASKED_ALONE = 256, 8


class PartitionVotes:
    """A plain refit's votes on the rows `index` of `X`, once it is seen to repeat the model."""

    def __init__(self, training: Training, plain: PartitionEnsemble, X: Any, index: Any) -> None:
        self._trainer, model = training.trainer, training.model
        for part in (model, *model.estimators_):
            require_unchanged(part)
        if plain.checksum_ != model.checksum_:
            raise StandoffError(
                "The model was fitted on other rows or labels than X_train and y_train, or with "
                "another random_state. Pass those that it was fitted on, with all their digits."
            )
        for some in (taken(X, _spread(index)), _spread(training.examples.X)):
            if not np.array_equal(self._ballots(model, some), self._ballots(plain, some)):
                raise Unsupported("a learner that votes differently when refitted on the same rows")
        with self._trainer.guarded("label these rows"):
            votes = plain.votes(self._trainer.given(taken(X, index)))
        self.labels = np.full(row_count(X), None)
        self.labels[index] = plain.classes_[votes.argmax(axis=1)].tolist()
        self._votes = dict(zip(index.tolist(), votes, strict=True))
        for row in _spread(index, _ROWS_ASKED_ALONE).tolist() if len(index) > 1 else ():
            alone = plain.votes(self._trainer.given(taken(X, np.array([row]))))[0]
            if not np.array_equal(alone, self._votes[row]):
                raise Unsupported("a learner whose vote on a row depends on the rows beside it")

    def _ballots(self, model: PartitionEnsemble, X: Any) -> np.ndarray:
        try:
            return np.concatenate(list(model._ballots(self._trainer.given(X))))
        except ValueError:  # A member can refuse a training row from another partition.
            return np.empty(0)

    def fewest(self, row: int, target: int, any_label: bool) -> tuple[int, int]:
        """Bound the added rows that flip one row. Name the class that comes closest."""
        votes = self._votes[row]
        places, label = np.arange(len(votes)), int(votes.argmax())
        if target != UNKNOWN:
            leads = np.delete(votes - votes[target] + (places < target), target)
            counts = range(leads.max(initial=0) + 1)
            fewest = bisect_left(counts, True, key=lambda k: k >= (leads - k).clip(0).sum())
            return max(fewest, 1), target
        leads = np.where(places == label, votes[label] + 2, votes[label] - votes + (label < places))
        # A label that no training row has would start with no vote, but might sort first.
        lead = min(leads.min(), votes[label]) if any_label else leads.min()
        return max(int(lead + 1) // 2, 1), int(leads.argmin())


def _spread(rows: Any, most: int = _ROWS_COMPARED) -> Any:
    count = row_count(rows)
    return taken(rows, np.arange(0, count, -(-count // most)))
