"""Readers from outside: a right one gets exact, checked bounds, and a wrong one gets none."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff import StandoffError, Threat
from standoff._core import registry
from standoff.forms import Affine, Linear, Neighbors, Tree, Trees
from standoff.testing import check_reader

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(90, 3))
y = (X @ RANDOM.normal(size=(3, 3))).argmax(axis=1)


class Foreign(ClassifierMixin, BaseEstimator):
    """A class that standoff does not know, around one that it does, which is the oracle."""

    def __init__(self, inner):
        self.inner = inner

    def fit(self, X, y):
        self.classes_, self.n_features_in_ = self.inner.fit(X, y).classes_, X.shape[1]
        return self

    def predict(self, X):
        return self.inner.predict(X)


class Standardiser(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.mean_, self.std_, self.n_features_in_ = X.mean(axis=0), X.std(axis=0), X.shape[1]
        return self

    def transform(self, X):
        return (X - self.mean_) / self.std_


def linear(model):
    return Linear(model.inner.coef_, model.inner.intercept_, model.classes_)


def trees(model, shift=0.0, dtype=np.float32):
    t = model.inner.tree_
    tree = Tree(t.feature, t.threshold + shift, t.children_left, t.children_right, t.value[:, 0])
    return Trees([tree], model.classes_, dtype=dtype)


def neighbors(model, k=3):
    return Neighbors(model.inner._fit_X, model.classes_[model.inner._y], k)


READERS = {
    "linear": (LogisticRegression, linear),
    "trees": (lambda: DecisionTreeClassifier(random_state=0), trees),
    "neighbors": (lambda: KNeighborsClassifier(3), neighbors),
}


@pytest.fixture(autouse=True)
def registrations():
    others = registry.plug_ins()
    yield
    for kind in registry.plug_ins().keys() - others.keys():
        del registry._READERS[kind]


@pytest.mark.parametrize("name", READERS)
def test_a_plain_form_gets_the_brackets_of_the_built_in_reader(name):
    make, reader = READERS[name]
    standoff.register(Foreign)(reader)
    table = pd.DataFrame(X, columns=[*"abc"]).assign(job=RANDOM.choice(["x", "y"], len(X)))
    labels = np.where(y > 0, "yes", "no")
    encoder = make_column_transformer((OneHotEncoder(), ["job"]), remainder=StandardScaler())
    own, theirs = (make_pipeline(encoder, m).fit(table, labels) for m in (make(), Foreign(make())))
    threat = Threat("l1", frozen=["c"], cost=0.4)
    expected, result = (standoff.measure(m, table[:8], threat=threat) for m in (own, theirs))
    assert result.exact.all(), result.note
    assert_allclose(result.upper, expected.upper, rtol=2e-4)
    assert standoff.check(result, theirs, strict=True).proved == 8


@pytest.mark.parametrize("name", READERS)
def test_check_reader_passes_a_right_reader(name):
    make, reader = READERS[name]
    standoff.register(Foreign)(reader)
    check_reader(Foreign(make()).fit(X, y), X[:6] + 0.1, queries=200)


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("linear", lambda m: Linear(m.inner.coef_, 0, m.classes_)),
        ("linear", lambda m: Linear(m.inner.coef_, m.inner.intercept_ * 1.02, m.classes_)),
        ("linear", lambda m: Linear(m.inner.coef_ * [1, 1, 0], m.inner.intercept_, m.classes_)),
        ("linear", lambda m: Linear(m.inner.coef_, m.inner.intercept_, m.classes_[::-1])),
        ("trees", lambda m: trees(m, 0.01)),
        ("trees", lambda m: trees(m, dtype=np.float64)),
        ("neighbors", lambda m: neighbors(m, 1)),
    ],
)
def test_a_wrong_reader_fails_and_proves_nothing(name, reader):
    standoff.register(Foreign)(reader)
    model = Foreign(READERS[name][0]()).fit(X, y)
    result = standoff.measure(model, X[:2], queries=100)
    assert (set(result.status), result.lower.max()) == ({"unsupported"}, 0)
    with pytest.raises(AssertionError, match="reader"):
        check_reader(model, X[:2], queries=100)


def test_check_reader_fails_a_model_with_no_reader():
    with pytest.raises(AssertionError, match="cannot reason about Foreign"):
        check_reader(Foreign(LogisticRegression()).fit(X, y), X[:2], queries=100)


def test_an_affine_step_is_composed_and_compared():
    model = make_pipeline(Standardiser(), LogisticRegression()).fit(X + 50, y)
    own = make_pipeline(StandardScaler(), LogisticRegression()).fit(X + 50, y)
    standoff.register(Standardiser)(lambda step: Affine(1 / step.std_, center=step.mean_))
    assert_allclose(
        standoff.measure(model, X + 50).lower, standoff.measure(own, X + 50).lower, 1e-6
    )
    standoff.register(Standardiser)(lambda step: Affine(np.diag(1 / step.std_)))
    with pytest.raises(AssertionError, match="does not transform as"):
        check_reader(model, X[:2] + 50, queries=100)


def test_a_blank_that_the_model_takes_but_the_form_does_not_describe_gets_no_bound():
    standoff.register(Foreign)(
        lambda m: Linear(m.inner[1].coef_, m.inner[1].intercept_, m.classes_)
    )
    model = Foreign(make_pipeline(SimpleImputer(), LogisticRegression())).fit(X, y)
    result = standoff.measure(model, [[np.nan, 0, 0], [3, 1, 1]], queries=100)
    assert result.lower.tolist() == [0, 0]
    assert "a blank in the column 0" in result.note[1]


def test_a_plain_linear_form_works_behind_a_vectoriser():
    standoff.register(Foreign)(linear)
    texts, labels = ["win cash now", "see you at lunch", "lunch now", "cash prize"], [1, 0, 0, 1]
    own, theirs = (
        make_pipeline(TfidfVectorizer(), m).fit(texts, labels)
        for m in (LogisticRegression(), Foreign(LogisticRegression()))
    )
    expected, result = (standoff.measure(m, texts, threat="words") for m in (own, theirs))
    assert result.lower.tolist() == expected.upper.tolist()


@pytest.mark.parametrize(
    ("reader", "told"),
    [
        (lambda m: m.inner, "return a Linear, a Trees or a Neighbors"),
        (lambda m: Linear(np.ones((3, 2)), 0, m.classes_), "weights for 2 features"),
        (lambda m: Linear(np.ones((2, 3)), 0, m.classes_), "a row and an intercept for each"),
    ],
)
def test_a_malformed_form_is_named(reader, told):
    standoff.register(Foreign)(reader)
    with pytest.raises(StandoffError, match=told):
        standoff.measure(Foreign(LogisticRegression()).fit(X, y), X)


PACKAGE = """
import numpy as np, standoff

class Total:
    classes_ = np.array(["low", "high"])

    def predict(self, X):
        return self.classes_[(np.asarray(X).sum(axis=1) > 3).astype(int)]
"""
READER = """
import standoff, totals

@standoff.register(totals.Total)
def read(model):
    return standoff.forms.Linear([1, 1], -3, model.classes_)
"""


def test_an_entry_point_carries_a_reader_to_the_command_line(tmp_path):
    (tmp_path / "totals.py").write_text(PACKAGE)
    (tmp_path / "totals_reader.py").write_text(READER)
    (info := tmp_path / "totals-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: totals\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[standoff.readers]\ntotals = totals_reader\n")
    (tmp_path / "model.pkl").write_bytes(b"ctotals\nTotal\n)R.")
    (tmp_path / "rows.csv").write_text("a,b\n0,1\n4,1\n")
    paths = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    command = [
        "-m",
        "standoff",
        "measure",
        "model.pkl",
        "rows.csv",
        "--trust-pickle",
        "--norm",
        "l1",
    ]
    done = subprocess.run(
        [sys.executable, *command],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert "2 exact, 2 with a certificate" in done.stdout, done.stderr


@pytest.mark.parametrize("cut", [2.0, 0.0, 0.3])
def test_a_strict_split_that_is_read_as_at_most_is_caught(cut):
    class Rule:
        def predict(self, X):
            return (X[:, 0] >= cut) * 1

    def stump(threshold):
        return Trees(
            [Tree([0] * 3, [threshold, 0, 0], [1, -1, -1], [2, -1, -1], [0, -1, 1])], [0, 1]
        )

    rows = np.array([[1.0, 0], [-1, 1], [4, 0]])
    standoff.register(Rule)(lambda model: stump(cut))
    with pytest.raises(AssertionError, match="it gives 1, not 0, for the features"):
        check_reader(Rule(), rows)
    standoff.register(Rule)(lambda model: stump(np.nextafter(cut, -np.inf)))
    assert standoff.measure(Rule(), rows).exact.all()
