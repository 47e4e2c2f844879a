"""`PartitionEnsemble` as an estimator, and what its guarantee rests on."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from click.testing import CliRunner
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks
from xgboost import XGBClassifier

import standoff
from standoff import PartitionEnsemble, StandoffError
from standoff._cli import main
from tests.studies.cases import applicants, clouds, encoded, joined, messages

X, y = clouds(60, width=3)
FRAME, ANSWERS = applicants(60)
TEXTS, LABELS = messages(60)


class Recorder(ClassifierMixin, BaseEstimator):
    """Keeps everything that a learner could depend on."""

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        rows = X.toarray() if sparse.issparse(X) else X
        kinds = str(getattr(X, "dtypes", getattr(X, "dtype", ""))), list(np.shape(rows))
        kinds += (X.index.tolist() if hasattr(X, "iloc") else [],)
        cells = repr(np.asarray(rows, object).tolist())
        self.seen_ = cells, kinds, y.tolist(), self.random_state, np.random.random()
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.repeat(self.classes_[:1], np.shape(X)[0])


def members(X, y):
    model = PartitionEnsemble(Recorder(), 5).fit(X, y)
    return dict(zip(model.partitions_, (m.seen_ for m in model.estimators_), strict=True))


@parametrize_with_checks([PartitionEnsemble(GaussianNB(), 2)])
def test_it_is_a_proper_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("rows", "labels", "more", "label"),
    [
        (X.astype("f"), y, X[:1] / 3, 0),
        (np.rint(9 * X).astype(np.int8), y, X[:1], -1),
        (np.repeat(X[:30], 2, axis=0), y, X[:1] * np.nan, 1),
        (sparse.csr_matrix(X.clip(0).astype("f")), y, sparse.csr_matrix(X[:1]), 1),
        (FRAME.astype({"job": "category"}), ANSWERS, FRAME[:1].assign(job="a", age=0.5), "maybe"),
        (FRAME.assign(old=FRAME.age > 40), ANSWERS, FRAME[:1].assign(old=None, job=None), "no"),
        (TEXTS, LABELS, ["\ud800 new"], "eggs"),
    ],
    ids=["float32", "new label", "duplicates", "sparse", "categories", "blanks", "texts"],
)
def test_one_row_changes_one_member_and_the_order_none(rows, labels, more, label):
    before, order = members(rows, labels), np.random.default_rng(0).permutation(61)
    rows, labels = joined(rows, more), np.append(labels, label)
    after = members(rows, labels)
    assert sum(before[part] != after[part] for part in before) == 1
    shuffled = (
        [rows[k] for k in order] if isinstance(rows, list) else getattr(rows, "iloc", rows)[order]
    )
    assert members(shuffled, labels[order]) == after


def test_the_container_does_not_choose_the_partition():
    rows = X.clip(0)
    frame, signed = pd.DataFrame(rows, columns=[*"abc"]), np.where(rows == 0, -0.0, rows)
    kinds = (
        rows.tolist(),
        rows.astype("f"),
        signed,
        sparse.coo_array(rows),
        frame,
        pl.from_pandas(frame),
    )
    models = [PartitionEnsemble(RidgeClassifier(), 4).fit(own, y) for own in (rows, *kinds)]
    assert len({model.checksum_ for model in models}) == 1
    salted = PartitionEnsemble(RidgeClassifier(), 4, random_state=1).fit(rows, y)
    assert salted.checksum_ != models[0].checksum_


def test_partitions_that_are_empty_or_too_small_have_no_vote():
    lone = PartitionEnsemble(LogisticRegression(), 2**31).fit(X[:4], ["b", "a", "b", "a"])
    assert (lone.votes(X[:1]).tolist(), lone.predict(X[:1]).tolist()) == ([[2, 2]], ["a"])
    with pytest.warns(UserWarning, match="Some partitions have no vote"):
        model = PartitionEnsemble(KNeighborsClassifier(5), 10).fit(X, y)
    assert 5 <= model.votes(X[:1]).sum() < 10
    with pytest.raises(StandoffError, match=r"lower n_partitions.*n_neighbors"):
        PartitionEnsemble(KNeighborsClassifier(30), 10).fit(X, y)


def test_a_member_that_writes_to_its_input_misleads_no_other():
    def votes(copy):
        learner, rows = make_pipeline(StandardScaler(copy=copy), GaussianNB()), X + 9
        return PartitionEnsemble(learner, 3).fit(rows, y).votes(rows)

    assert np.array_equal(votes(False), votes(True))


def test_xgboost_takes_any_labels():
    model = PartitionEnsemble(XGBClassifier(n_estimators=2, min_child_weight=0), 3)
    assert model.fit(X, ANSWERS).score(X, ANSWERS) > 0.75


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        *(({"n_partitions": bad}, "n_partitions") for bad in (0, 2.0, True, "3", 10**30)),
        ({"random_state": None}, "random_state must be a whole number"),
        *(
            ({"estimator": bad}, "Pass a classifier")
            for bad in (None, GaussianNB, LinearRegression())
        ),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(StandoffError, match=cause):
        PartitionEnsemble(**{"estimator": GaussianNB(), "n_partitions": 2} | settings).fit(X, y)


@pytest.mark.parametrize("kind", ["numbers", "frame", "texts"])
def test_it_is_saved_and_opened_on_the_command_line(kind, tmp_path, monkeypatch):
    learner, rows, labels = {
        "numbers": (DecisionTreeClassifier(), X, y),
        "frame": (encoded(RidgeClassifier()), FRAME, ANSWERS),
        "texts": (make_pipeline(CountVectorizer(), MultinomialNB()), TEXTS, LABELS),
    }[kind]
    model = PartitionEnsemble(learner, 2).fit(rows, labels)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).votes(rows), model.votes(rows))
    monkeypatch.chdir(tmp_path)
    skops.io.dump(model, "model.skops")
    table = pd.DataFrame(rows).rename(columns=lambda c: c if isinstance(c, str) else f"x{c}")
    table.assign(label=labels).to_csv("train.csv", index=False)
    table.assign(label=labels)[1:2].to_csv("one.csv", index=False)
    for line in (
        "poison model.skops train.csv one.csv --label label -o run.standoff",
        "check run.standoff model.skops --train train.csv --label label",
    ):
        done = CliRunner().invoke(main, line.split())
        assert done.exit_code == 0, done.output
    result = standoff.load("run.standoff")
    assert 1 <= result.lower[0] <= result.upper[0] < np.inf
    assert result.status[0] != "unsupported"
