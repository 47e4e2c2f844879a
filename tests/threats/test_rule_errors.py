"""What a threat with rules between columns refuses, reports, saves and reads."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff import StandoffError, Threat
from standoff._io.threats import read_threat
from tests.oracles.people import GRADES, training_rows
from tests.oracles.promises import assert_certified

X, y = training_rows(1)
LINK, SHARE = [("grade", "years")], "share == paid / (billed + 1)"


def fit(classifier, encoded=("grade", "job"), rows=X):
    numbers = "passthrough", list(rows.select_dtypes("number"))
    steps = make_column_transformer((OneHotEncoder(), list(encoded)), numbers)
    return make_pipeline(steps, classifier).fit(rows, y)


@pytest.fixture(scope="module")
def linear():
    return fit(LogisticRegression(max_iter=1000))


@pytest.fixture(scope="module")
def tree():
    return fit(DecisionTreeClassifier(max_depth=5, random_state=0))


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("paid < billed", "only by <=, >= or =="),
        ("paid = billed", "cannot be read at character 6"),
        ("paid + billed", "not one comparison"),
        ("paid <= billed and fee <= 1", "not one comparison"),
        ("paid / billed <= 0.4", "is not linear. Multiply it out"),
        ("share == paid / billed + fee", "no sum of products"),
        ("paid <= __import__('os').getpid()", "not supported"),
        ("paid <= billed ** 2", "not supported"),
        ("job == 'cook'", "not supported"),
        ("paid <= billed # why", "holds a #"),
        ("paid <= 1 / 0", "divides by 0"),
        ("paid - paid <= 1", "says nothing"),
        ("paid <= 1e999", "not supported"),
        ("paid <= 2 billed", "write \\* for a product"),
        ("paid <= " + "(" * 2000 + "1" + ")" * 2000, "cannot be read"),
        ("paid <= " + "-" * 4000 + "1", "too many terms"),
        ("paid <= 1" + " + 1" * 2000, "characters long"),
    ],
    ids=lambda value: value[:20],
)
def test_a_rule_that_is_not_supported_is_refused_with_its_place(rule, cause):
    with pytest.raises(StandoffError, match=f"The rule 2, .*{cause}"):
        Threat(rules=["fee <= 9", rule])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"rules": ["paid <= biled"]}, "rule 1, .* 'biled'.*Did you mean 'billed'"),
        ({"rules": ["job <= 3"]}, "holds no numbers"),
        (
            {"rules": ["fee <= 9", "paid <= billed - 1", "billed <= paid"]},
            "each other.*: rule 2.*rule 3",
        ),
        ({"rules": ["paid >= 7"], "bounds": {"paid": (0, 5)}}, "contradict the bounds"),
        ({"rules": ["2 * paid == 1"], "integer": ["paid"]}, "the whole numbers"),
        ({"rules": [SHARE, "share == paid * fee"]}, "rule 2, .* an earlier rule"),
        ({"rules": [SHARE, "fee == share * paid"]}, "from another"),
        ({"rules": [SHARE], "frozen": ["share"]}, "'share' is derived"),
        ({"linked": ["grade", "years"]}, "list of groups"),
        ({"linked": [*LINK, ("job", "years")]}, "more than one group"),
        ({"linked": LINK, "only": ["grade"]}, "'grade' could never change, since 'years' cannot"),
        ({"linked": [{"grade": ["none"], "years": [0]}]}, "fewer than two combinations"),
        ({"allowed": {"job": ["Cook"]}}, "Did you mean 'cook'"),
        ({"allowed": {"job": "cook"}}, "must be a list"),
        ({"allowed": {"term": ["1"]}}, "holds numbers"),
        ({"allowed": {"job": ["cook"]}, "frozen": ["job"]}, "would do nothing"),
        ({"ordered": {"grade": ["none", "school", "degree"]}}, "leaves out 'college'"),
        ({"ordered": {"grade": set(GRADES)}}, "has no order"),
        ({"increase_only": ["grade"]}, "Give their order in ordered"),
        ({"only": []}, "lists no column"),
        ({"only": ["fee"], "frozen": ["fee"]}, "both only and frozen"),
        ({"max_changes": 0}, "whole number from 1"),
        ({"norm": "words", "max_changes": 2}, "is for columns"),
    ],
)
def test_a_threat_that_cannot_be_meant_is_refused(linear, fields, cause):
    with pytest.raises(StandoffError, match=cause):
        standoff.measure(linear, X[:40], threat=Threat(**fields))


def test_one_row_is_too_few_to_learn_a_link_from(linear):
    with pytest.raises(StandoffError, match="Give the combinations as a table"):
        standoff.measure(linear, X[:1], threat=Threat(linked=LINK))


@pytest.mark.parametrize(
    ("fields", "cells", "note"),
    [
        ({"rules": ["fee <= 9", "paid <= billed + 5"]}, {"paid": 11}, "rule 2, 'paid <= billed"),
        ({"rules": [SHARE]}, {"share": 0.123}, "rule 1, 'share == paid"),
        ({"rules": [SHARE]}, {"billed": -1}, "division by 0"),
        ({"linked": [X[["grade", "years"]]]}, {"years": 1}, "is linked to 'years'"),
    ],
)
def test_a_row_that_breaks_a_rule_is_a_fault_and_the_others_go_on(linear, fields, cells, note):
    rows = X[:4].copy()
    rows.loc[1, list(cells)] = list(cells.values())
    result = standoff.measure(linear, rows, threat=Threat("l1", **fields))
    assert result.status.tolist() == ["closed", "fault", "closed", "closed"]
    assert note in result.note[1]
    pd.testing.assert_series_equal(result.witness.iloc[1], rows.iloc[1], check_dtype=False)
    assert_certified(result, linear)


def test_columns_are_named_by_position_or_in_backticks():
    rows = np.random.default_rng(0).random((30, 2)) + np.array([0, 1])
    sizes = []
    for given, rule in (
        (rows, "x0 <= x1"),
        (pd.DataFrame(rows, columns=["a-b", "é c"]), "`é c` >= `a-b`"),
    ):
        model = LogisticRegression().fit(given, rows[:, 0] > 0.5)
        model.coef_[:], model.intercept_[:] = [1, 0], -3
        sizes.append(standoff.measure(model, given, threat=Threat("l1", rules=rule)).upper)
    np.testing.assert_allclose(sizes, [6 - rows.sum(axis=1)] * 2, rtol=1e-4)
    with pytest.raises(StandoffError, match="Put `a-b` in backticks"):
        standoff.measure(model, given, threat=Threat(rules="a-b <= 1"))


def test_a_linked_column_that_the_model_drops_still_follows():
    model = fit(LogisticRegression(max_iter=1000), encoded=["job"])
    threat = Threat("l0", linked=LINK, only=["grade", "years"])
    result = standoff.measure(model, X[:60], threat=threat)
    assert set(result.upper) == {1, np.inf}
    assert result.exact.all()
    assert (result.witness.grade.map(GRADES) == result.witness.years).all()
    assert "change together, among the 4 combinations in X: grade, years" in repr(result)


def test_a_relative_scale_is_each_cells_own_size_and_holds_a_zero_still():
    rows = np.array([[10.0, 0.0], [2.0, -4.0], [0.0, 0.0]])
    model = LogisticRegression().fit(rows, [0, 1, 0])
    model.coef_[:], model.intercept_[:] = [1, 1], -12
    result = standoff.measure(model, rows, threat=Threat("linf", scale="relative"))
    np.testing.assert_allclose([result.lower, result.upper], [[0.2, 14 / 6, np.inf]] * 2, rtol=1e-4)
    assert "a cell of 0 cannot move: x0, x1" in repr(result)


def full_threat():
    return Threat(
        "l1",
        linked=[X[["grade", "years"]]],
        ordered={"grade": list(GRADES)},
        allowed={"term": [1, 2, 5]},
        rules=["paid + fee <= billed + 8", "billed <= paid + 5"],
        only=["paid", "billed", "fee", "grade", "years", "term"],
        max_changes=2,
    )


def test_a_result_is_saved_checked_and_reported_with_its_rules(tree, tmp_path):
    standoff.save(standoff.measure(tree, X[:20], threat=full_threat()), tmp_path / "run.standoff")
    result = standoff.load(tmp_path / "run.standoff")
    assert result.threat == full_threat()
    assert_certified(result, tree)
    standoff.report(result, tmp_path / "run.html")
    assert "<code>paid + fee &lt;= billed + 8</code>" in (tmp_path / "run.html").read_text()


@pytest.mark.parametrize("kind", ["linear", "tree"])
def test_check_refuses_a_bound_or_a_witness_for_other_rules(kind, request):
    model, rows = request.getfixturevalue(kind), X[X.paid + X.fee == X.billed][:12]
    loose = Threat("l1", only=["paid", "billed", "fee"])
    for strict in (
        replace(loose, rules="paid + fee == billed"),
        replace(loose, max_changes=1, norm="l2"),
    ):
        weak = replace(loose, norm=strict.norm)
        high, low = (standoff.measure(model, rows, threat=threat) for threat in (strict, weak))
        if (high.lower > low.upper).any():
            with pytest.raises(StandoffError, match="certificate does not prove"):
                standoff.check(replace(high, threat=weak), model)
            with pytest.raises(StandoffError, match="breaks another rule"):
                standoff.check(replace(low, threat=strict), model)
        else:
            assert strict.max_changes
        far = {"lower": high.lower * 1.01, "upper": high.upper * np.inf}
        with pytest.raises(StandoffError, match="certificate does not prove"):
            standoff.check(replace(high, **far), model)


def test_a_threat_file_takes_every_rule_in_any_letter_case(tmp_path):
    (path := tmp_path / "rules.toml").write_text(
        'norm = "l1"\nmax_changes = 2\nonly = ["Paid", "billed", "fee", "grade", "years", "term"]\n'
        'rules = ["PAID + fee <= Billed + 8", "billed <= paid + 5"]\n'
        f"allowed.term = [1, 2, 5]\nordered.Grade = {list(GRADES)}\n"
        f"[[linked]]\ngrade = {list(X.grade)}\nYears = {list(X.years)}\n"
    )
    assert read_threat(path, list(X)) == full_threat()
    path.write_text('linked = [["Grade", "years"]]\n\nrules = ["fee <= 9", "paid <= bill"]')
    with pytest.raises(StandoffError, match=r"Line 3: The rule 2, .*'bill'"):
        read_threat(path, list(X))


@pytest.mark.parametrize("field", [{"rules": "x0 <= x1"}, {"only": [0]}, {"allowed": {0: [1]}}])
def test_poisoning_refuses_a_rule_that_added_rows_would_not_keep(field):
    rows, labels = np.eye(4), [0, 1, 0, 1]
    model = LogisticRegression().fit(rows, labels)
    with pytest.raises(StandoffError, match=f"^{next(iter(field))} "):
        standoff.poison(model, rows, labels, rows[:1], threat=Threat(**field))
