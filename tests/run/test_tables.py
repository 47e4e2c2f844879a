"""Tables as their owners pass them: named columns, text, gaps, and rules that may be wrong."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from standoff import StandoffError, Threat, check, load, measure, save


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "hours": random.integers(20, 60, 200).astype(np.int16),
            "job": random.choice(["Sales", "Tech-support"], 200),
            "debt": np.where(random.random(200) < 0.2, np.nan, random.uniform(0, 9, 200)),
        }
    )
    score = (X.hours - 45) / 10 + 2 * (X.job == "Tech-support") - X.debt.fillna(0) / 9
    return X, np.where(score > 0, "yes", "no")


def pipeline(table, classifier, scaler=None):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), scaler or StandardScaler())
    columns = make_column_transformer((numbers, ["hours", "debt"]), (OneHotEncoder(), ["job"]))
    return make_pipeline(columns, clone(classifier)).fit(*table)


@pytest.fixture(scope="module", params=[LogisticRegression(), KNeighborsClassifier(3)], ids=repr)
def model(request, table):
    return pipeline(table, request.param)


RULES = {"integer": ["hours"], "bounds": {"hours": (0, 80)}, "scale": {"hours": 10, "debt": 3}}


def test_columns_in_another_order_are_matched_by_name(model, table):
    X = table[0][:6]
    first, second = (measure(model, rows, threat=Threat(**RULES)) for rows in (X, X.iloc[:, ::-1]))
    np.testing.assert_array_equal(first.lower, second.lower)
    pd.testing.assert_frame_equal(first.witness, second.witness[list(X)])


def test_whole_columns_keep_their_dtype_and_fixed_gaps_stay(model, table, tmp_path):
    X = pd.concat([table[0][table[0].debt.isna()][:3], table[0][:3]])
    save(measure(model, X, threat=Threat(missing=np.inf, **RULES)), tmp_path / "run.standoff")
    result = load(tmp_path / "run.standoff")
    assert result.witness.dtypes.equals(X.dtypes)
    assert result.witness.debt.isna().equals(X.debt.isna())
    assert (model.predict(result.witness) != result.label).all()
    assert check(result, model, strict=True) == (6, 0)


def test_changes_are_told_in_words(table):
    model = pipeline(table, LogisticRegression())
    row = pd.DataFrame({"hours": [24], "job": ["Sales"], "debt": [4.0]})
    result = measure(model, row, threat=Threat(frozen=["debt"], **RULES))
    hours = result.witness.hours.item()
    assert result.to_frame().changes.item() == f"hours 24 -> {hours}; job Sales -> Tech-support"
    assert "lean most on job" in repr(result)


def test_a_row_that_the_rules_pin_is_proven_unflippable(model, table):
    rows = pd.DataFrame({"hours": [80, 30], "job": "Sales", "debt": [np.nan, np.nan]})
    threat = Threat(frozen=["job"], increase_only=["hours"], missing=np.inf, **RULES)
    result = measure(model, rows, threat=threat)
    assert result.lower[0] == np.inf
    assert result.upper[1] < np.inf
    assert check(result, model, strict=True) == (2, 0)


def test_a_category_that_the_model_refuses_sinks_only_its_row(model, table):
    X = table[0][:3].copy()
    X.loc[1, "job"] = "Pilot"
    result = measure(model, X, threat=Threat(**RULES))
    assert result.status[1] == "fault"
    assert "'Pilot'" in result.note[1]
    assert np.isfinite(result.upper[[0, 2]]).all()
    assert "Pilot" not in result.witness.job[[0, 2]].tolist()


@pytest.mark.parametrize(
    ("rules", "told"),
    [
        ({"frozen": ["huors"]}, "'huors'.*'hours'"),
        ({"scale": {"dept": 2}}, "'dept'.*'debt'"),
        ({"increase_only": ["debt"], "decrease_only": ["debt"]}, "'debt' is both"),
        ({"integer": ["debt"], "bounds": {"debt": (0.2, 0.8)}}, "'debt' must be whole"),
        ({"integer": ["job"]}, "'job' holds text"),
        ({"one_hot": [["hours", "debt"], ["hours"]]}, "more than one one_hot group"),
        ({"target": "Yes"}, "'Yes'.*'yes'"),
    ],
)
def test_wrong_rules_are_refused_by_name(rules, told, table):
    with pytest.raises(StandoffError, match=told):
        measure(pipeline(table, LogisticRegression()), table[0], threat=Threat(**rules))


def test_an_unknown_step_is_named_and_the_row_still_gets_a_valid_witness(table):
    model = pipeline(table, LogisticRegression(), Nystroem(n_components=20, random_state=0))
    result = measure(model, table[0][:3], threat=Threat(**RULES), queries=300)
    assert "Nystroem" in result.note[0]
    assert (result.lower == 0).all()
    assert (model.predict(result.witness) != result.label).all()
    assert result.witness.hours.dtype == np.int16


def test_a_step_that_no_longer_does_what_it_stores_is_caught_on_probe_rows(table, monkeypatch):
    model = pipeline(table, LogisticRegression())
    honest = StandardScaler.transform
    monkeypatch.setattr(StandardScaler, "transform", lambda step, X: 2 * honest(step, X))
    result = measure(model, table[0][:2], queries=100)
    assert (result.status == "unsupported").all()
    assert (result.lower == 0).all()
