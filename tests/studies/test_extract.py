"""A copy is held against the original on rows that `extract` never saw."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from standoff import StandoffError, extract
from standoff._io.models import load_model, save_model

RANDOM = np.random.default_rng(0)
SCALES = 10 ** RANDOM.uniform(-3, 3, 8)
ROWS = RANDOM.normal(1, 1, (2300, 8)) * SCALES
SEEDS, UNSEEN = ROWS[:300], ROWS[300:]


def linear(classes):
    model = LogisticRegression()
    model.coef_ = np.random.default_rng(classes).normal(size=(classes - (classes == 2), 8)) / SCALES
    model.intercept_, model.classes_ = -model.coef_ @ SCALES, np.array([*"dcba"][:classes][::-1])
    return model


def counted(function):
    def model(rows):
        model.rows += rows.shape[0] if sparse.issparse(rows) else len(rows)
        return function(rows)

    model.rows = 0
    return model


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_give_a_linear_model_in_one_query_per_weight(classes):
    model = linear(classes)
    hidden = counted(model.predict_proba)
    copy = extract(hidden, SEEDS, queries=9)
    assert hidden.rows == copy.queries == 9
    assert np.isnan(copy.agreement)
    np.testing.assert_allclose(copy.model.predict_proba(UNSEEN), hidden(UNSEEN), atol=1e-10)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_an_exact_copy_is_judged_cheaply_and_can_be_saved(container, tmp_path):
    model = linear(2)
    copy = extract(model, container(SEEDS))
    assert (copy.agreement, copy.transferred, copy.witnesses) == (1, 10, 10)
    assert copy.queries < 50
    assert "agrees on 100.0% of 20 held-out rows" in repr(copy)
    save_model(copy.model, tmp_path / "copy.skops")
    np.testing.assert_allclose(load_model(tmp_path / "copy.skops").coef_, model.coef_, rtol=1e-9)


def test_one_score_and_a_threshold_give_that_rule():
    model = linear(2)
    copy = extract(lambda rows: model.predict_proba(rows)[:, 1], SEEDS, threshold=0.8, queries=20)
    np.testing.assert_array_equal(
        copy.model.predict(UNSEEN), model.predict_proba(UNSEEN)[:, 1] >= 0.8
    )


@pytest.mark.parametrize(("classes", "seeds"), [(2, 300), (4, 300), (2, 1)])
def test_labels_give_a_linear_model_by_boundary_search(classes, seeds):
    model = linear(classes)
    hidden = counted(model.predict)
    copy = extract(hidden, SEEDS[:seeds], queries=900 * (classes - 1))
    assert hidden.rows == copy.queries <= 900 * (classes - 1)
    np.testing.assert_array_equal(copy.model.predict(UNSEEN), model.predict(UNSEEN))


@pytest.mark.parametrize("scored", [False, True])
def test_categories_and_gaps_are_copied(scored):
    frame = pd.DataFrame(ROWS[:, :2] / SCALES[:2], columns=["a", "b"])
    frame["kind"] = np.resize(["x", "y", "z"], len(frame))
    frame.loc[::7, "b"] = np.nan
    whole = frame.dropna().astype({"a": int, "b": int})

    def model(rows):
        score = rows.a - rows.b.fillna(0.3) + rows.kind.map({"x": 0, "y": 1, "z": -1}).astype(float)
        return np.column_stack([0 * score, score]) if scored else (score > 0).astype(int)

    copy, truth = extract(model, frame[:300], queries=1500), model(frame[300:])
    assert (
        np.mean(copy.model.predict(frame[300:]) == (truth.argmax(1) if scored else truth)) > 0.998
    )
    assert len(copy.model.predict(whole)) == len(whole)


@pytest.mark.parametrize("student", [None, KNeighborsClassifier(1)])
def test_a_student_learns_a_curved_model(student):
    def ring(rows):
        return np.where(np.linalg.norm(rows, axis=1) < 1.1, "in", "out")

    seeds, unseen = np.split(np.random.default_rng(1).normal(size=(1200, 2)), [200])
    hidden = counted(ring)
    copy = extract(hidden, seeds, queries=700, student=student)
    assert hidden.rows == copy.queries <= 700
    assert np.mean(copy.model.predict(unseen) == ring(unseen)) > 0.97
    assert 0 < copy.transferred <= copy.witnesses
    assert student is None or (type(copy.model), hasattr(student, "classes_")) == (
        type(student),
        False,
    )


@pytest.fixture(scope="module")
def texts():
    random = np.random.default_rng(2)
    odds, labels = random.dirichlet(np.full(40, 2.0), 2), np.arange(900) % 2
    return [" ".join(f"w{k}" for k in random.choice(40, 8, p=odds[c])) for c in labels], labels


@pytest.mark.parametrize("bayes", [MultinomialNB, BernoulliNB])
def test_scores_give_a_filters_word_weights(bayes, texts):
    messages, labels = texts
    model = make_pipeline(CountVectorizer(), bayes()).fit(messages[:300], labels[:300])
    copy = extract(model.predict_proba, messages[300:400], queries=100)
    np.testing.assert_allclose(copy.model.predict_proba(messages), model.predict_proba(messages))
    assert copy.transferred == copy.witnesses > 0


def test_labels_give_a_filters_word_weights_roughly(texts):
    messages, labels = texts
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(messages[:300], labels[:300])
    student = LogisticRegression(C=100, max_iter=1000)
    copy = extract(model.predict, messages[300:400], queries=1200, student=student)
    weights = np.diff(model[1].feature_log_prob_, axis=0)
    words = [model[0].vocabulary_[word] for word in copy.model[0].get_feature_names_out()]
    assert np.corrcoef(copy.model[-1].coef_, weights[:, words])[0, 1] > 0.99


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"predict": lambda rows: np.ones(len(rows))}, "no boundary to copy"),
        ({"predict": lambda rows: RANDOM.integers(2, size=len(rows))}, "different answers"),
        ({"predict": lambda rows: 1 / 0}, "refused every row.*ZeroDivisionError"),
        ({"predict": lambda rows: [0]}, "one label"),
        ({"X_seed": np.full((3, 8), np.inf)}, "No row of X_seed"),
        ({"student": LinearRegression()}, "student must be"),
        ({"student": DecisionTreeClassifier}, "student must be"),
        ({"student": MultinomialNB()}, "student cannot learn"),
        ({"queries": 0}, "queries must be"),
    ],
)
def test_a_mistake_is_named(changed, message):
    with pytest.raises(StandoffError, match=message):
        extract(**{"predict": linear(2).predict, "X_seed": SEEDS, "queries": 500, **changed})


def test_a_model_that_dies_leaves_a_copy():
    model = linear(2)
    hidden = counted(lambda rows: model.predict(rows) if hidden.rows < 300 else None)
    with pytest.warns(UserWarning, match="answers so far.*returned None"):
        copy = extract(hidden, SEEDS, queries=2000, student=make_pipeline(DecisionTreeClassifier()))
    assert np.mean(copy.model.predict(UNSEEN) == model.predict(UNSEEN)) > 0.7
