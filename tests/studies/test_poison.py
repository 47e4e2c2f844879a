from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff import StandoffError, Threat
from standoff._core.mail import MailText
from standoff._run.refits.examples import taken
from tests.studies.cases import applicants, clouds, encoded, messages, refitted

X, y = clouds(60)
TEXTS, LABELS = messages(40)
MAIL = [f"Subject: note\n\n{text}\n" for text in TEXTS]
CASES = {
    "array": (LogisticRegression(), X, y),
    "float32": (KNeighborsClassifier(3), X.astype("f"), y),
    "sparse": (KNeighborsClassifier(5, metric="cosine"), sparse.csr_matrix(X), y),
    "weighted": (KNeighborsClassifier(5, weights="distance"), X, y),
    "frame": (encoded(DecisionTreeClassifier(random_state=1)), *applicants(40)),
    "linear frame": (encoded(LinearSVC(random_state=1)), *applicants(40)),
    "texts": (make_pipeline(CountVectorizer(), MultinomialNB()), TEXTS, LABELS),
    "series": (make_pipeline(TfidfVectorizer(), LogisticRegression()), pd.Series(TEXTS), LABELS),
    "mail": (make_pipeline(MailText(), CountVectorizer(), MultinomialNB()), MAIL, LABELS),
}


@pytest.mark.parametrize("name", CASES)
def test_each_witness_flips_a_real_refit_and_survives_a_file(name, tmp_path):
    model, X_train, y_train = CASES[name]
    rows, train = taken(X_train, np.arange(2)), (taken(X_train, np.arange(2, 40)), y_train[2:40])
    model.fit(*train)
    standoff.save(standoff.poison(model, *train, rows), tmp_path / "run")
    result = standoff.load(tmp_path / "run")
    assert isinstance(result, standoff.Result)
    assert (result.lower >= 1).all()
    for row, (X_added, y_added) in enumerate(result.witness):
        assert type(X_added) is type(X_train)
        assert len(y_added) == result.upper[row]
        labels = refitted(model, *train, X_added, y_added).predict(rows)
        assert labels[row] == result.witness_label[row] != model.predict(rows)[row]
    assert standoff.check(result, model, train=train) == (2, 0)
    assert result.to_frame()["changes"].str.contains("labelled").all()
    assert "under added training rows" in repr(result)


def test_planted_rows_keep_to_the_bounds_and_the_label():
    model, threat = LogisticRegression().fit(X, y), Threat(bounds=(-1, 2), integer=[0])
    rows = X[model.predict(X) == 0][:3]
    result = standoff.poison(model, X, y, rows, threat=threat, label=1)
    for X_added, y_added in result.witness:
        assert set(y_added) == {1}
        assert ((X_added >= -1) & (X_added <= 2)).all()
        assert (X_added[:, 0] % 1 == 0).all()


def test_planted_texts_keep_to_the_length_and_the_word_list():
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(TEXTS, LABELS)
    words = TEXTS[1].split()[:6]
    threat = Threat("words", words=words, repeat=False)
    result = standoff.poison(model, TEXTS, LABELS, TEXTS[1:2], threat=threat, length=4, budget=999)
    assert 1 < result.lower[0] <= result.upper[0] < np.inf
    for text in result.witness[0][0]:
        assert len(set(text.split())) == len(text.split()) <= 4
        assert set(text.split()) <= set(words)


def test_the_own_label_never_flips_neighbours_and_a_budget_decides():
    model = KNeighborsClassifier(9).fit(X, y)
    row = X[model.predict_proba(X)[:, 0] == 1][:1]
    never = standoff.poison(model, X, y, row, label=0)
    assert (never.lower[0], never.upper[0], len(never.witness[0][1])) == (np.inf, np.inf, 0)
    few = standoff.poison(model, X, y, row, budget=4)
    assert (few.lower[0], few.status[0], few.verdict(4)[0]) == (5, "decided", "safe")


def test_a_random_refit_is_confirmed_with_the_seed_fixed():
    model = RandomForestClassifier(5).fit(X, y)
    result = standoff.poison(model, X, y, X[:2], seed=7)
    assert model.random_state is None
    assert all("seed fixed at 7" in note for note in result.note)
    for row, witness in enumerate(result.witness):
        seeded = refitted(RandomForestClassifier(5, random_state=7), X, y, *witness)
        assert seeded.predict(X[[row]])[0] != result.label[row]


def test_a_bad_row_does_not_sink_the_others():
    rows = np.array([X[0], X[1] * np.nan])
    result = standoff.poison(KNeighborsClassifier(3).fit(X, y), X, y, rows)
    assert result.status.tolist() == ["closed", "fault"]
    assert (result.lower[1], result.label[1]) == (0, None)


def test_check_refuses_each_false_claim():
    model = KNeighborsClassifier(5).fit(X, y)
    rows = X[model.predict_proba(X)[:, 0] == 1][:1]
    result = standoff.poison(model, X, y, rows)
    (X_added, y_added), four = result.witness[0], np.array([4.0])
    for cause, claims in {
        "do not prove": {"lower": four, "upper": four},
        "`upper` rows": {"upper": four},
        "does not flip": {"witness": [(X_added + 50, y_added)]},
        "outside the bounds": {"threat": Threat(bounds=(7, 8))},
        "breaks another rule": {"planted_label": 0},
        "another label": {"label": 1 - result.label},
    }.items():
        with pytest.raises(StandoffError, match=cause):
            standoff.check(replace(result, **claims), model, train=(X, y))
    with pytest.raises(StandoffError, match=r"train=\(X_train, y_train\)"):
        standoff.check(result, model)
    with pytest.raises(StandoffError, match="another model or training set"):
        standoff.check(result, model, train=(X, 1 - y))
