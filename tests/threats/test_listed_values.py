"""Every value and combination that a threat lists can be moved to, however it is stored."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import standoff
from standoff import StandoffError, Threat
from tests.oracles.promises import assert_certified


def assert_size(model, rows, size, **fields):
    result = standoff.measure(model, rows, threat=Threat("l1", **fields))
    np.testing.assert_allclose([result.lower, result.upper], size, rtol=1e-4)
    assert_certified(result, model)
    return result


def last_differs(table):
    return DecisionTreeClassifier().fit(table, np.arange(len(table)) == len(table) - 1)


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_a_combination_obeys_a_sum_up_to_its_rounding(dtype):
    cells = [[500, 100, 600], [550.1, 150.2, 700.3], [600.1, 200.3, 800.4]]
    table = pd.DataFrame(cells, columns=["rent", "food", "total"], dtype=dtype)
    assert_size(last_differs(table), table, 1, linked=[table], rules="total == rent + food")


@pytest.mark.parametrize("limit", [{"bounds": {"a": (0, 0.3)}}, {"rules": "a <= 0.3"}])
def test_a_float32_value_may_lie_on_a_limit(limit):
    table = pd.DataFrame({"a": np.float32([0.1, 0.2, 0.3]), "b": 0.0})
    assert_size(last_differs(table), table[:1], 0.2, allowed={"a": [0.1, 0.2, 0.3]}, **limit)


def test_a_point_of_a_grid_may_lie_on_a_rule():
    for origin in (1000.1, 1000.2, 1000.3, 1000.7):
        table = pd.DataFrame({"a": origin + np.arange(3) / 10})
        grid = {"step": 0.1, "bounds": (origin, None), "rules": f"a <= {origin + 0.2:.1f}"}
        assert_size(last_differs(table), table[:1], 0.2, **grid)


def test_a_combination_may_hold_a_blank_that_no_row_has():
    table = pd.DataFrame({"a": [1, 1, np.nan], "b": [1, 2, 3]})
    assert_size(last_differs(table), table[:1], 1, linked=[table])


@pytest.mark.parametrize("kind", ["xgboost", "lightgbm"])
def test_codes_that_no_tree_splits_on_can_be_taken(kind):
    rows = np.repeat(np.arange(6.0), 2).reshape(6, 2)
    X, y = np.tile(rows, (30, 1)), np.tile(rows[:, 0] >= 4, 30)
    if kind == "xgboost":
        model = XGBClassifier(n_estimators=3, enable_categorical=True, feature_types=["q", "c"])
        model.fit(X, y)
    else:
        model = LGBMClassifier(n_estimators=9, verbose=-1).fit(X, y, categorical_feature=[1])
    assert_size(model, rows, 1, linked=[(0, 1)])
    whole = {"integer": [0], "rules": "x0 <= x1"}
    assert_size(model, rows[:1], 5, allowed={1: range(6)}, **whole)
    assert_size(model, rows[:1], 8, ordered={1: range(6)}, **whole)
    with pytest.raises(StandoffError, match="keeps no list of its categories"):
        assert_size(model, rows[:1], 5, **whole)


def test_categories_that_catboost_keeps_as_hashes_can_be_listed():
    table = pd.DataFrame({"school": ["hs", "ba", "phd"] * 40, "years": [9, 13, 16] * 40})
    settings = {"cat_features": ["school"], "ignored_features": ["years"], "one_hot_max_size": 9}
    model = CatBoostClassifier(10, depth=2, verbose=0, allow_writing_files=False, **settings)
    model.fit(table, table.school == "phd")
    assert_size(model, table[:1], 1, linked=[table])
    assert_size(model, table[:1], 1, allowed={"school": ["hs", "phd"]})
    result = assert_size(model, table[:1], 2, ordered={"school": ["hs", "ba", "phd"]})
    assert result.witness.school.tolist() == ["phd"]


def test_filling_a_linked_source_moves_a_derived_column_too():
    table = pd.DataFrame({"a": [np.nan, 3], "b": 10.0, "c": [0, 0.01]}).eval("d = a * b")
    steps = SimpleImputer(strategy="constant", fill_value=3), KNeighborsClassifier(1)
    model = make_pipeline(*steps).fit(table, [0, 1])
    threat = Threat("l1", rules="d == a * b", linked=[table[["a", "c"]]], missing=0.5)
    result = standoff.measure(model, table[:1], threat=threat, budget=0.9, starts=table)
    assert result.lower[0] <= result.upper[0] == 0.5
    assert result.status[0] != "unsupported"


def test_the_summary_names_the_columns_that_an_equation_holds():
    table = pd.DataFrame({"a": [1.0, 2], "b": [1.0, 2], "t": [2.0, 4]})
    for only, words in ((["a"], "cannot change, because of rule 1: a"), (["a", "b"], "offset")):
        threat = Threat(rules="t == a + b", only=only)
        assert words in repr(standoff.measure(last_differs(table), table, threat=threat))


def test_text_that_a_step_only_compares_can_take_any_other_value():
    table = pd.DataFrame({"race": ["a", "b", "c"]})
    step = FunctionTransformer(lambda rows: rows.assign(race=1 - rows.race.isin(["a", "b"])))
    model = make_pipeline(step, DecisionTreeClassifier()).fit(table, [0, 0, 1])
    assert_size(model, table[:2], 1, only=["race"])
    result = assert_size(model, table[:2], 1, allowed={"race": ["a", "c"]})
    assert result.witness.race.tolist() == ["c", "c"]


def test_only_is_refused_for_a_column_that_has_nowhere_to_go():
    table = pd.DataFrame({"man": [1, 0], "woman": [0, 1]})
    with pytest.raises(StandoffError, match="List them all in only"):
        assert_size(last_differs(table), table, 1, only=["man"], one_hot=[list(table)])
    with pytest.raises(StandoffError, match="no other value is known"):
        standoff.measure(
            lambda rows: rows.sex == "f", table.assign(sex="f"), threat=Threat(only="sex")
        )


def test_the_summary_says_that_a_column_of_two_values_moves_as_any_number():
    table = pd.DataFrame({"sex": [1, 2] * 6})
    for allowed in (None, {"sex": [1, 2]}):
        threat = Threat("l0", only=["sex"], allowed=allowed)
        summary = repr(standoff.measure(last_differs(table[:2]), table, threat=threat))
        assert ("moves as any number" in summary) == (allowed is None)
