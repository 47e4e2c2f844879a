"""For a model that gives a row several labels, any change of them is a flip."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import standoff
from standoff import StandoffError, Threat
from tests.oracles.tables import fitted

TRAIN = np.random.default_rng(0).uniform(0, 5, (150, 3))
TAGS = (TRAIN @ np.array([[1, 0.2, 0], [0, 1, -1], [0.3, 0, 1.0]]) > [3.2, 3, 0]).astype(int)
GRID = np.mgrid[0:6, 0:6, 0:6].reshape(3, -1).T * 1.0
THREAT = Threat("l1", bounds=(0, 5), integer=[0, 1, 2])
READ = {
    "one-vs-rest": OneVsRestClassifier(LogisticRegression()),
    "scaled": make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression())),
    "trees": MultiOutputClassifier(DecisionTreeClassifier(random_state=0)),
    "ridge": RidgeClassifier(),
    "neighbours": KNeighborsClassifier(1),
    "network": MLPClassifier((5,), max_iter=80, learning_rate_init=0.05, random_state=0),
}
ATTACKED = {
    "forest": RandomForestClassifier(3, random_state=0),
    "chain": ClassifierChain(LogisticRegression()),
    "xgboost": XGBClassifier(n_estimators=3, n_jobs=1),
}


@pytest.mark.parametrize("labels", [2, 3])
@pytest.mark.parametrize("name", [*READ, *ATTACKED])
def test_the_bracket_holds_the_nearest_change_of_any_label(name, labels):
    model, X = fitted((READ | ATTACKED)[name], TRAIN, TAGS[:, :labels]), GRID[::37]
    result = standoff.measure(model, X, threat=THREAT, timeout=20, queries=500)
    assert_array_equal(result.label, model.predict(X))
    assert_array_equal(result.witness_label, model.predict(result.witness))
    differs = (model.predict(GRID) != result.label[:, None]).any(axis=2)
    least = np.where(differs, abs(GRID - X[:, None]).sum(axis=2), np.inf).min(axis=1)
    assert (result.lower <= least).all()
    assert (least <= result.upper).all()
    assert result.exact.all()
    assert standoff.check(result, model).proved == len(X)
    answer = standoff.inspect(model, X, threat=THREAT).answer
    assert (answer == "enumerated") == (name not in READ)


@pytest.fixture(scope="module")
def tagger():
    return OneVsRestClassifier(LogisticRegression()).fit(TRAIN, TAGS)


def test_the_distance_is_that_to_the_nearest_members_boundary(tagger):
    X = TRAIN[:5]
    nearest = [abs(m.decision_function(X)) / np.linalg.norm(m.coef_) for m in tagger.estimators_]
    result = standoff.measure(tagger, X)
    assert_allclose([result.lower, result.upper], [np.min(nearest, axis=0)] * 2, rtol=1e-6)
    result.lower[0] = result.upper[0] = np.inf
    with pytest.raises(StandoffError, match="Row 0 fails: its certificate"):
        standoff.check(result, tagger)


def test_a_row_is_wrong_if_any_label_is_and_every_output_shows_them(tagger, tmp_path):
    X = np.vstack([TRAIN[:3], np.full(3, np.nan)])
    y = tagger.predict(TRAIN[:4])
    y[1, 2] ^= 1
    standoff.measure(tagger, X, y, checkpoint=tmp_path / "run")
    result = standoff.measure(tagger, X, y, checkpoint=tmp_path / "run")
    assert result.verdict(1e-6).tolist() == ["safe", "broken", "safe", "open"]
    assert standoff.check(standoff.load(tmp_path / "run"), tagger, strict=True) == (3, 0)
    standoff.save(result, tmp_path / "rows.csv")
    lines = pd.read_csv(tmp_path / "rows.csv")
    assert lines.label[0] == lines.true_label[0] == " ".join(map(str, y[0]))
    standoff.report(result, tmp_path / "page.html", budget=0.1)
    assert lines.label[0] in (tmp_path / "page.html").read_text()


def test_blanks_count_for_every_label():
    model = make_pipeline(SimpleImputer(), KNeighborsClassifier(1)).fit(TRAIN * 9, TAGS)
    result = standoff.measure(model, [[np.nan, 1, 40], [44, 44, 1]])
    assert result.lower.tolist() == result.upper.tolist() == [1, 1]
    assert standoff.check(result, model, strict=True) == (2, 0)


def test_a_function_may_return_lines_of_yes_and_no():
    result = standoff.measure(lambda rows: rows > 0, [[3.0, 0.5, -2]], queries=2000)
    assert result.label.tolist() == [[True, True, False]]
    assert_allclose(result.upper, 0.5, rtol=0.02)


def test_texts_are_attacked_on_all_their_tags():
    texts, tags = ["cash now", "lunch now", "cash lunch", "hello"], [[1, 0], [0, 1], [1, 1], [0, 0]]
    model = make_pipeline(CountVectorizer(), OneVsRestClassifier(LogisticRegression(C=99)))
    result = standoff.measure(model.fit(texts, tags), texts[:2], threat="words")
    assert (result.label.tolist(), result.upper.tolist()) == (tags[:2], [1, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threat": Threat(target=1)}, "Leave target out"),
        ({"threshold": 0.3}, "threshold is for one label"),
        ({"y": [0, 1]}, "gives each row 3 labels"),
    ],
)
def test_what_needs_one_label_is_refused(tagger, options, message):
    with pytest.raises(StandoffError, match=message):
        standoff.measure(tagger, TRAIN[:2], **options)


def test_a_raw_booster_with_several_targets_gives_several_labels(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 2))
    classifier = XGBClassifier(n_estimators=3, n_jobs=1).fit(X, X > 0)
    rows = np.array([[3.0, 0.5], [-2, -0.5]])
    result = standoff.measure(classifier.get_booster(), rows, rows > 0, queries=500)
    np.testing.assert_array_equal(result.label, classifier.predict(rows))
    assert (result.lower <= result.upper).all()
    assert (result.upper < 0.7).all()
    standoff.save(result, tmp_path / "run.csv")
    assert pd.read_csv(tmp_path / "run.csv").true_label.tolist() == ["1 1", "0 0"]
