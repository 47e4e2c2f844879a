"""`alternatives=`, against every person of a small table; and the share that `only=` flips."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import standoff
from standoff import StandoffError, Threat, check, measure
from standoff._cli import main
from standoff._io.models import save_model
from standoff._run.measurer import Measurer
from tests.expressions.cases import GRID, whole_numbers
from tests.oracles import people
from tests.oracles.promises import ORDERS
from tests.oracles.seeds import FEW_SEEDS
from tests.oracles.tables import fitted


def assert_as_enumerated(plans, status, count, changed, costs):
    """`plans` are sets of columns with their costs; `changed` and `costs` describe every flip."""
    least = pd.Series(costs).groupby(changed @ 2 ** np.arange(changed.shape[1])).min()
    least = least[np.isfinite(least)].to_dict()
    left = {
        own: cost
        for own, cost in least.items()
        if not any(s != own and s & own == s and c <= cost * (1 + 1e-9) for s, c in least.items())
    }
    for columns, cost in plans:
        own = sum(2**k for k in columns)
        assert left[own] == pytest.approx(cost, rel=1e-9)
        assert min(left.values()) == pytest.approx(cost, rel=1e-9)
        left = {s: c for s, c in left.items() if s & own not in (s, own)}
    if len(plans) == count:
        assert status == "enough"
    else:
        assert (status, left) == ("complete" if plans else "none", {})


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("norm", ORDERS)
def test_plans_under_rules_agree_with_enumeration(norm, seed):
    place = list(ORDERS).index(norm)
    kind, blanks = ["linear", "trees"][seed % 2], (seed + place) % 2 > 0
    X, y = people.training_rows(seed, blanks)
    encoder = OneHotEncoder(sparse_output=False), ["grade", "job"]
    forest = RandomForestClassifier(3, max_depth=5, random_state=seed)
    last = LogisticRegression() if kind == "linear" else forest
    front = make_column_transformer(encoder, remainder=SimpleImputer())
    model, case = fitted(make_pipeline(front, last), X, y), people.Case(seed, norm, blanks=blanks)
    result = measure(model, case.rows(X, 4), threat=case.threat, alternatives=4, timeout=None)
    check(result, model)
    for k, (_, row) in enumerate(result.X.iterrows()):
        others = case.candidates(row)
        sizes = case.sizes(row, others)
        others, sizes = others[np.isfinite(sizes)], sizes[np.isfinite(sizes)]
        cells, own = others[people.SOURCES], row[people.SOURCES]
        changed = ((cells != own) & ~(cells.isna() & own.isna())).to_numpy()
        plans = [
            ([people.SOURCES.index(name) for name in plan.columns if name != "years"], plan.cost)
            for plan in result.alternatives[k]
        ]
        costs = np.where(model.predict(others) != result.label[k], sizes, np.inf)
        assert_as_enumerated(plans, result.alternatives.status[k], 4, changed, costs)
        assert all(plan.exact for plan in result.alternatives[k])


@pytest.mark.parametrize(
    ("model", "norm", "options"),
    [
        (KNeighborsClassifier(1), "l1", {}),
        (GaussianNB(), "l2", {}),
        (MLPClassifier((4,), solver="lbfgs", max_iter=30, random_state=0), "linf", {}),
        (LinearRegression(), "l1", {"tolerance": 0.3}),
        (LogisticRegression(), "l1", {"threshold": 0.7}),
    ],
)
def test_other_families_agree_with_enumeration(model, norm, options):
    X, y = whole_numbers(3)
    model = fitted(model, X + np.random.default_rng(0).uniform(-0.2, 0.2, X.shape), y)
    threat = Threat(norm, bounds=(0, 5), integer=True, scale=(scale := [1, 1.3, 1.7]))
    result = measure(model, GRID[::47], threat=threat, alternatives=3, timeout=None, **options)
    check(result, model)
    answers = model.predict(GRID)
    if "threshold" in options:
        answers = 1 * (model.predict_proba(GRID)[:, 1] >= 0.7)
    for k, row in enumerate(result.X):
        flips = abs(answers - answers[47 * k]) > 0.3
        sizes = np.linalg.norm((GRID[flips] - row) / scale, ORDERS[norm], axis=1)
        plans = [(plan.columns, plan.cost) for plan in result.alternatives[k]]
        assert_as_enumerated(plans, result.alternatives.status[k], 3, GRID[flips] != row, sizes)


def test_a_black_box_gets_confirmed_plans_within_its_queries():
    asked = []

    def model(rows):
        asked.append(len(rows))
        return rows @ [3, 2, 1.0] > 6

    result = measure(model, np.zeros((1, 3)), threat="l1", alternatives=3, queries=3000)
    assert sum(asked) == result.queries.sum() <= 4 * 3000
    plans = result.alternatives[0]
    assert [plan.columns for plan in plans] == [(0,), (1,), (2,)]
    assert [plan.cost for plan in plans] == pytest.approx([2, 3, 6], rel=0.01)
    assert not any(plan.exact for plan in plans)
    check(result, model)


@pytest.fixture(scope="module")
def loans():
    """The model approves where 3 a + 2 b + c > 6, and c cannot change."""
    X = pd.DataFrame([[0, 0, 0], [0, 0, -9], [0, 0, -99], [3, 0, 0]], [*"pqrs"], [*"abc"], float)
    model = LogisticRegression().fit(X, ["no", "yes"] * 2)
    model.coef_, model.intercept_ = np.array([[3.0, 2, 1]]), np.array([-6.0])
    threat = Threat("l1", only=["a", "b"], bounds={"a": (0, 4), "b": (0, 4)}, integer=True)
    threat = replace(threat, target="yes")
    return model, measure(model, X, threat=threat, alternatives=2, timeout=None)


def test_plans_are_given_in_words_and_say_why_they_end(loans):
    model, result = loans
    plans = result.alternatives
    assert plans.status.tolist() == ["enough", "complete", "none", "none"]
    assert [[plan.changes for plan in row] for row in plans] == [
        ["a 0 -> 3", "b 0 -> 4"],
        ["a 0 -> 4; b 0 -> 2"],
        [],
        [],
    ]
    assert model.predict(plans[0][1].witness).tolist() == [plans[0][1].label] == ["yes"]
    assert plans[0][1].score == model.predict_proba(plans[0][1].witness)[0, 1]
    lines = plans.to_frame()
    assert [*zip(lines.index, lines.plan, lines.cost, strict=True)] == [
        ("p", 1, 3),
        ("p", 2, 4),
        ("q", 1, 6),
        ("r", 0, np.inf),
        ("s", 0, np.inf),
    ]
    assert check(result, model, strict=True).proved == 4
    assert "1 row has no plan, and it is proven" in repr(result)
    assert "  2. b 0 -> 4 (cost 4)" in repr(plans)
    assert measure(model, result.X).alternatives is None


def test_a_search_with_no_time_says_so_and_a_checkpoint_goes_on(loans, tmp_path, monkeypatch):
    model, expected = loans
    options = {"threat": expected.threat, "alternatives": 2, "checkpoint": tmp_path / "run"}
    hurried = measure(model, expected.X, timeout=0, **options)
    assert hurried.alternatives.status[0] == "limit"
    lines = measure(model, expected.X, timeout=None, **options).alternatives.to_frame()
    pd.testing.assert_frame_equal(lines, expected.alternatives.to_frame())
    monkeypatch.delattr(Measurer, "piece")
    lines = measure(model, expected.X, timeout=None, **options).alternatives.to_frame()
    pd.testing.assert_frame_equal(lines, expected.alternatives.to_frame())
    with pytest.raises(StandoffError, match="another number of alternatives"):
        measure(model, expected.X, **options | {"alternatives": 3})


def test_check_refuses_false_plans(loans):
    model, result = loans
    plans = result._plans
    (cost, dearer), (witness, other) = plans.cost, plans.witness
    nested = {"witness": [witness, other.assign(a=[3, 0, 0, 3], b=[1, 0, 0, 0])]}
    for forged, message in [
        ({"witness": [witness, other.assign(a=[0, 0, 0, 3], b=[-4, 0, 0, 0])]}, "plan 2.*outside"),
        ({"cost": [cost, dearer + 1]}, "plan 2.*not at the distance"),
        ({"cost": [cost, cost], "witness": [witness, other.assign(b=[3, 0, 0, 0])]}, "plan 2"),
        ({"cost": [dearer, cost], "witness": [other, witness]}, "out of order"),
        (nested, "all the columns of another"),
        (dict.fromkeys(["cost", "exact", "witness", "label", "score"], ()), "has no plan"),
    ]:
        with pytest.raises(StandoffError, match=message):
            check(replace(result, _plans=replace(plans, **forged)), model)


def test_a_file_with_uneven_plans_is_refused(loans, tmp_path):
    result = loans[1]
    for damage in ({"count": 1}, {"exact": []}, {"cost": result._plans.cost[::-1]}):
        standoff.save(replace(result, _plans=replace(result._plans, **damage)), tmp_path / "run")
        with pytest.raises(StandoffError, match="its plans are"):
            standoff.load(tmp_path / "run")


def test_the_command_line_prints_exports_and_reports_them(loans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(loans[0], "model")
    loans[1].X.to_csv("rows.csv", index=False)
    rules = 'only = ["a", "b"]\ninteger = true\nbounds.a = [0, 4]\nbounds.b = [0, 4]'
    (tmp_path / "t.toml").write_text(f'norm = "l1"\ntarget = "yes"\n{rules}')
    command = "measure model rows.csv --threat t.toml --alternatives 2 --timeout inf"
    done = CliRunner().invoke(main, f"{command} -o run --export plans.csv --report page.html")
    page, shares = (
        (tmp_path / "page.html").read_text(),
        "changing only a or b flips 2 of the 3 rows",
    )
    assert "2. b 0 -> 4" in done.stdout
    assert "b 0 -&gt; 4" in page
    for text in (done.stdout, page):
        assert f"{shares} without the target label (66.7%)" in text
        assert "provably cannot flip 1 (33.3%), and for 0 (0%) that is open" in text
    lines = pd.read_csv("plans.csv")[["row", "plan", "a", "b"]].fillna(-1).to_numpy().tolist()
    assert lines == [[0, 1, 3, 0], [0, 2, 0, 4], [1, 1, 4, 2], [2, 0, -1, -1], [3, 0, -1, -1]]
    assert CliRunner().invoke(main, "check run model --strict").exit_code == 0
    rows = json.loads(CliRunner().invoke(main, f"{command} --json").stdout)["rows"]
    assert [[plan["cost"] for plan in row["alternatives"]] for row in rows] == [[3, 4], [6], [], []]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alternatives": 0}, "whole number, 1 or more"),
        ({"alternatives": True}, "whole number, 1 or more"),
        ({"alternatives": 10**9}, "at most 50"),
        ({"alternatives": 2, "budget": 1}, "Leave one out"),
        ({"alternatives": 2, "threat": Threat("patch", bounds=(0, 1))}, "not for texts, patches"),
    ],
)
def test_alternatives_that_cannot_be_listed_are_refused(options, message):
    with pytest.raises(StandoffError, match=message):
        measure(lambda rows: rows.sum(axis=(1, 2)) > 1, np.zeros((1, 2, 2)), **options)
