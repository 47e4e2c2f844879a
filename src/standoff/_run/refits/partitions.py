"""A lower bound on the injected rows that flip a `PartitionEnsemble` (Levine and Feizi, 2021).

An added row changes one member, which may then vote for anything. So `k` rows give the class `t` at
most `k` more votes, and take at most `k` from the others. With the votes `n`, and ties going to the
first class, `t` passes the class `c` only if

    2 k >= n[c] - n[t] + [c < t],

and it passes them all only if

    k >= the sum, over c other than t, of max(0, n[c] - (n[t] + k) + [c < t]).
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from pickle import PicklingError
from typing import Any

import joblib
import numpy as np

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.partition_ensemble import PartitionEnsemble
from standoff._run.refits.examples import row_count, taken
from standoff._run.refits.trainer import RefitFailed
from standoff._run.refits.training import Training
from standoff._search.task import UNKNOWN

_ROWS_COMPARED, _ROWS_ASKED_ALONE = 256, 8

Ask = Callable[[Callable[[Any], np.ndarray]], list[Any]]


class PartitionVotes:
    """The votes on each row of `X`, or None, of the model and of a plain refit.

    ask: gives a function's answer for each row of `X`, or None where the function raises.
    """

    def __init__(self, training: Training, plain: PartitionEnsemble, X: Any, ask: Ask) -> None:
        self._training, self._plain, self._X = training, plain, X
        self._is_same = _is_same(training.model, plain)
        self._own = ask(partial(self._count, training.model))
        # Asking every member is the slow part, so it is done once where that is enough.
        self._votes = self._own if self._is_same else ask(partial(self._count, plain))

    def _count(self, model: PartitionEnsemble, X: Any) -> np.ndarray:
        with self._training.trainer.guarded("label these rows"):
            return model.votes(self._training.trainer.given(X))

    def labels(self) -> Iterator[list[Any]]:
        """Yield the model's labels, and then the refit's."""
        for model, votes in ((self._training.model, self._own), (self._plain, self._votes)):
            classes = model.classes_.tolist()
            yield [None if own is None else classes[np.argmax(own)] for own in votes]

    def require_repeatable(self) -> None:
        """The bound holds only if a member whose rows stay the same votes the same."""
        model, plain = self._training.model, self._plain
        if plain.checksum_ != model.checksum_:
            raise StandoffError(
                "The model was fitted on other rows or labels than X_train and y_train, or with "
                "another random_state. Pass those that it was fitted on, with all their digits."
            )
        if not self._is_same and (
            self._own != self._votes or self._sample(model) != self._sample(plain)
        ):
            raise Unsupported("a learner that votes differently when refitted on the same rows")
        answered = np.flatnonzero([own is not None for own in self._votes])
        for row in _spread(answered, _ROWS_ASKED_ALONE) if len(self._votes) > 1 else ():
            if self._count(plain, taken(self._X, row[None])).tolist() != [self._votes[row]]:
                raise Unsupported("a learner whose vote on a row depends on the rows beside it")

    def _sample(self, model: PartitionEnsemble) -> list[list[int]] | None:
        try:
            return list(
                self._count(model, _spread(self._training.examples.X, _ROWS_COMPARED)).tolist()
            )
        except RefitFailed:  # A member can refuse a row from another partition.
            return None

    def fewest(self, row: int, target: int, any_label: bool) -> tuple[int, int]:
        """Bound the added rows that flip one row. Name the class that comes closest."""
        votes = np.array(self._votes[row])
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


def _is_same(model: PartitionEnsemble, plain: PartitionEnsemble) -> bool:
    """Say whether they are equal to the last bit. Equal models may still be stored differently."""
    try:
        return bool(joblib.hash(model, "sha1") == joblib.hash(plain, "sha1"))
    except (PicklingError, TypeError, AttributeError):
        return False


def _spread(rows: Any, most: int) -> Any:
    count = row_count(rows)
    return taken(rows, np.arange(0, count, -(-count // most)))
