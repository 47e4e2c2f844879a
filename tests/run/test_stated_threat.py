"""The threat that is measured is the one that the caller believes in, and is said in words."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff import StandoffError, Threat

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "amount": RANDOM.normal(size=80),
        "years": RANDOM.integers(0, 9, 80),
        "country": RANDOM.choice(["no", "se"], 80),
        "owner": RANDOM.random(80) < 0.5,
    }
)


def fitted(classifier, y):
    columns = make_column_transformer((OneHotEncoder(), ["country"]), remainder="passthrough")
    return make_pipeline(columns, classifier).fit(X, y)


MODEL = fitted(DecisionTreeClassifier(), X.country == "no")


@pytest.mark.parametrize(
    ("threat", "told"),
    [
        (Threat(scale={"country": 4}), "'country' holds categories, so scale would do nothing"),
        (Threat("l0", scale="std"), "scale would do nothing"),
        (Threat(cost={"amount": 2}), "'amount' holds numbers, and cost is for categories"),
        (Threat(cost={"country": 2}, frozen=["country"]), "'country' is frozen"),
        (Threat(missing={"amount": 2}, frozen=["amount"]), "'amount' is frozen"),
        (Threat(cost=2, frozen=["country", "owner"]), "cost would do nothing"),
        (Threat(missing=2), "missing would do nothing"),
        (Threat(bounds={"country": (0, 1)}), "'country' holds text, so bounds would do nothing"),
        (Threat("l0", cost={"country": 0.5}), "cost must be whole"),
        (Threat(scale={"owner": 2}, cost={"owner": 3}), "both a scale and a cost"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(threat, told):
    with pytest.raises(StandoffError, match=told):
        standoff.measure(MODEL, X, threat=threat)


@pytest.mark.parametrize("rule", [{"frozen": ["years"]}, {"scale": "std"}, {"missing": 2}])
def test_a_rule_about_changes_is_refused_for_added_rows(rule):
    y, threat = X.country == "no", Threat(**rule)
    with pytest.raises(StandoffError, match=f"{next(iter(rule))} compares a row"):
        standoff.poison(MODEL, X, y, X[:1], threat=threat)
    with pytest.raises(StandoffError, match="added rows have none"):
        standoff.degrade(MODEL, X, y, X, y, fraction=0.1, threat=threat)


@pytest.mark.parametrize("norm", ["l2", "l1", "linf", "l0"])
def test_a_category_costs_what_the_threat_says(norm):
    result = standoff.measure(MODEL, X[:3], threat=Threat(norm, cost={"country": 4}))
    assert_allclose([result.lower, result.upper], 4, rtol=1e-6)


@pytest.mark.parametrize(
    "classifier", [LogisticRegression(C=100), DecisionTreeClassifier(), KNeighborsClassifier(1)]
)
@pytest.mark.parametrize(("cost", "size"), [(1, 1), ({"owner": 3}, 3)])
def test_a_bool_stays_yes_or_no(classifier, cost, size):
    rows = X[["owner"]].assign(amount=0.0)
    model = classifier.fit(rows, X.owner)
    result = standoff.measure(model, rows[:4], threat=Threat(frozen=["amount"], cost=cost))
    assert result.witness.owner.tolist() == (~rows.owner[:4]).tolist()
    assert result.witness.owner.dtype == bool
    assert_allclose([result.lower, result.upper], size, rtol=1e-4)


def test_the_summary_and_the_report_name_what_cannot_move(tmp_path):
    threat = Threat("l1", frozen=["owner"], integer=["years"], scale={"years": 0.5})
    result = standoff.measure(MODEL, X, threat=threat, budget=0.9)
    standoff.report(result, tmp_path / "report.html")
    assert "cannot change: owner" in repr(result)
    assert "cannot move at budget 0.9, as a step costs 1: country" in repr(result)
    assert "cannot move at budget 0.9, as a step costs 2: years" in repr(result)
    page = (tmp_path / "report.html").read_text()
    assert "annot move at budget 0.9, as a step costs 1" in page
    assert "amount" not in repr(result)
