"""Deep partition aggregation (Levine and Feizi, 2021): a vote that few training rows can sway.

A hash of each row picks its partition, and each partition trains one member. The guarantee needs a
member to depend on nothing but the labelled rows of its own partition. So those come in canonical
form, sorted by their hashes, and every seed is drawn from the number of the partition. A training
row that is added, removed or relabelled then changes at most one vote.
"""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.utils import _safe_indexing, assert_all_finite, check_array, gen_batches, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)
from threadpoolctl import threadpool_limits

from standoff._core.errors import BadParameter
from standoff._core.row_hashes import canonical, row_hashes

NO_VOTE = -1

_CELLS_AT_ONCE = 1 << 20


class PartitionEnsemble(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A majority vote among clones of `estimator`, each fitted on its own part of the rows.

    `poison` proves how many added training rows it takes to flip a label, whatever the learner. Put
    every step inside `estimator`: one in front would learn from all the rows.

    A tied vote goes to the first class. A partition with one class always votes for that. One that
    is empty has no vote, and nor has one on which the learner raises a `ValueError`.

    random_state: a whole number. It salts the hash, and replaces the learner's own seeds.

    `estimators_[i]` was fitted on the partition `partitions_[i]`, and its own classes are
    `classes_[estimators_classes_[i]]`. `checksum_` stands for the labelled rows, in any order.
    """

    def __init__(self, estimator: Any, n_partitions: int, *, random_state: int = 0) -> None:
        self.estimator = estimator
        self.n_partitions = n_partitions
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> "PartitionEnsemble":
        self._check_parameters()
        rows, y = self._checked_rows(X, reset=True), column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        check_consistent_length(rows, y)
        classes, codes = np.unique(y, return_inverse=True)
        homes, hashes = self._partitions(rows)
        members, refusals, parts = {}, [], pd.Series(homes).groupby(homes).indices
        with threadpool_limits(1):  # Threads may add up in any order.
            for partition, index in parts.items():
                try:
                    members[partition] = self._member(partition, part_of(rows, index), y[index])
                except ValueError as error:
                    refusals.append(error)
        _report(refusals, sum(len(set(codes[index])) > 1 for index in parts.values()))
        self.classes_, self.partitions_ = classes, np.array(list(members), np.int64)
        self.estimators_ = [member for member, _ in members.values()]
        self.estimators_classes_ = [classes.searchsorted(own) for _, own in members.values()]
        labelled = sorted(b"%b %d " % pair for pair in zip(hashes, codes.tolist(), strict=True))
        self.checksum_ = sha256(b"".join(labelled)).hexdigest()
        return self

    def predict(self, X: Any) -> np.ndarray:
        winners = self.votes(X).argmax(axis=1)
        return self.classes_[winners]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's share of the votes."""
        votes = self.votes(X).astype(float)
        votes[~votes.any(axis=1)] = 1
        return votes / votes.sum(axis=1, keepdims=True)

    def votes(self, X: Any) -> np.ndarray:
        """Return (rows, classes): how many members vote for each class."""
        return np.concatenate([tally(own, len(self.classes_)) for own in self._ballots(X)])

    def _check_parameters(self) -> None:
        for name, least in (("n_partitions", 1), ("random_state", 0)):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
                raise BadParameter(
                    f"{name} must be a whole number, {least} or more: not {value!r}."
                )
            if int(value) >= 2**32:
                raise BadParameter(f"{name} is {value}. Choose a number below 2**32.")
        learner = self.estimator
        is_estimator = all(hasattr(learner, name) for name in ("fit", "predict", "get_params"))
        if not is_estimator or isinstance(learner, type) or is_regressor(learner):
            raise BadParameter(
                f"estimator is {learner!r}. Pass a classifier with scikit-learn's interface, such "
                "as LogisticRegression()."
            )

    def _checked_rows(self, X: Any, reset: bool = False) -> Any:
        rows = canonical(X, is_batch=not reset)
        if not (reset or hasattr(self, "n_features_in_")) and rows.shape[1:] == (1,):
            rows = np.asarray(rows, object).ravel()  # texts, as a table of one column
        is_texts = rows.ndim == 1 and rows.dtype == object and len(rows) > 0
        if not is_texts or (hasattr(self, "n_features_in_") and not reset):
            finite = not get_tags(self).input_tags.allow_nan
            check_array(rows, "csr", dtype=None, ensure_all_finite=finite, estimator=self)
        elif reset:
            self.__dict__.pop("n_features_in_", None)
        validate_data(self, rows, reset=reset, skip_check_array=True)
        return rows

    def _partitions(self, rows: Any) -> tuple[np.ndarray, list[bytes]]:
        """Return each row's partition, and the hash that chose it. The label has no say."""
        hashes = row_hashes(rows, int(self.random_state), rounded=True)
        return np.array([int.from_bytes(own) % int(self.n_partitions) for own in hashes]), hashes

    def _member(self, partition: int, rows: Any, y: np.ndarray) -> tuple[Any, np.ndarray]:
        """Fit a partition's member on its canonical rows. Return it, and what its classes mean."""
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) == 1:
            return DummyClassifier().fit(np.zeros((1, 1)), classes), classes
        keys = list(zip(row_hashes(rows, 0), codes.tolist(), strict=True))
        order = np.array(sorted(range(len(y)), key=keys.__getitem__))
        seed = int(np.random.SeedSequence([self.random_state, partition]).generate_state(1)[0])
        member = clone(self.estimator)
        settings = member.get_params()
        seeds = [name for name in settings if name.rpartition("__")[2] == "random_state"]
        member.set_params(**dict.fromkeys(seeds, seed >> 1))  # Some learners take only 31 bits.
        # XGBoost takes only the labels 0, 1, ..., with none left out.
        parts = member, *settings.values()
        by_code = any(type(part).__module__.startswith("xgboost") for part in parts)
        with shared_seed(seed):
            member.fit(_handed_over(part_of(rows, order)), (codes if by_code else y)[order])
            # Neighbours refuse too few rows only when they predict.
            member.predict(_handed_over(part_of(rows, order[:1])))
        return member, classes[member.classes_] if by_code else np.asarray(member.classes_)

    def _ballots(self, X: Any) -> Iterator[np.ndarray]:
        """Yield (rows, members) for some rows at a time: each vote's class, or `NO_VOTE`."""
        check_is_fitted(self)
        rows = self._checked_rows(X)
        members = list(zip(self.estimators_, self.estimators_classes_, strict=True))
        width = max(rows.size // rows.shape[0], len(members))
        for batch in gen_batches(rows.shape[0], 1 + _CELLS_AT_ONCE // width):
            some = _safe_indexing(rows, batch)
            yield np.column_stack([ballot(member, codes, some) for member, codes in members])

    def __sklearn_tags__(self) -> Any:
        tags, learner = super().__sklearn_tags__(), self.estimator
        # The tags of a wrapper, or of another library's learner, need not show what it takes.
        is_own = type(learner).__module__.startswith("sklearn.")
        is_bare = is_own and "__" not in " ".join(learner.get_params())
        tags.input_tags.sparse = not is_bare or get_tags(learner).input_tags.sparse
        tags.input_tags.allow_nan = not is_bare or get_tags(learner).input_tags.allow_nan
        return tags


def part_of(rows: Any, index: np.ndarray) -> Any:
    """Return these canonical rows, with no trace of where they stood."""
    return rows.iloc[index].reset_index(drop=True) if hasattr(rows, "iloc") else rows[index]


def ballot(member: Any, codes: np.ndarray, rows: Any) -> np.ndarray:
    """Return a member's vote on each row. `codes` are the places of its own classes."""
    labels = np.ravel(member.predict(_handed_over(rows, may_write=False)))
    is_for = labels[:, None] == np.asarray(member.classes_)
    return np.where(is_for.any(axis=1), codes[is_for.argmax(axis=1)], NO_VOTE)


def tally(ballots: np.ndarray, classes: int) -> np.ndarray:
    return np.stack([np.sum(ballots == code, axis=-1) for code in range(classes)], axis=-1)


def _handed_over(rows: Any, may_write: bool = True) -> Any:
    """A member that writes to its input must not change what the next one sees."""
    if sparse.issparse(rows) or isinstance(rows, pd.DataFrame):
        return rows.copy()
    if rows.ndim == 1:
        return rows.tolist()
    rows = rows.view()
    rows.flags.writeable &= may_write
    return rows


def _report(refusals: list[ValueError], learned: int) -> None:
    if not refusals:
        return
    message = (
        f"The learner refused {len(refusals):,} of the {learned:,} partitions with several "
        f"classes. If they are too small, lower n_partitions. It said: {refusals[0]}"
    )
    if 2 * len(refusals) > learned:
        raise BadParameter(message) from refusals[0]
    warnings.warn(f"Some partitions have no vote. {message}", stacklevel=3)


@contextmanager
def shared_seed(seed: int) -> Iterator[None]:
    """A splitter, or a model with no `random_state`, draws from a generator that all share."""
    states = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])
