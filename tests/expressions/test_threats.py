"""Every rule of a threat, false certificates, and the command line, on models made of parts."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
import skops.io
from click.testing import CliRunner
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
)

import standoff
from standoff._cli import main
from standoff._families.expressions.check import checker
from standoff._families.expressions.problem import PROPAGATE, PRUNE, RADIUS, RELAX, SPLIT
from tests.expressions.cases import GRID, MOST, framed, measured, vote, whole_numbers
from tests.oracles import tables
from tests.oracles.promises import ORDERS

FOREST, LOGISTIC = RandomForestClassifier(3, random_state=0), LogisticRegression()
NORMS = list(ORDERS)


@pytest.mark.parametrize("seed", range(4))
def test_categories_groups_scales_and_one_way_columns(seed):
    random = np.random.default_rng(seed)
    X, y = tables.random_table(random, classes := 2 + seed % 2)
    last = [vote(FOREST, LOGISTIC)] if seed < 2 else [PolynomialFeatures(), LOGISTIC]
    model = tables.fitted(make_pipeline(*tables.random_front(random), *last), X, y)
    threat = tables.random_rules(random, NORMS[seed], classes)
    result = standoff.measure(model, X[:4], threat=threat, timeout=5)
    rows = zip(X[:4].iterrows(), result.label, strict=True)
    least = np.array([tables.least_flip(model, row, own, threat) for (_, row), own in rows])
    assert (result.lower <= least * (1 + 1e-12)).all()
    assert result.exact.all(), result.note
    tables.assert_valid(result, model)


@pytest.mark.parametrize("norm", NORMS)
def test_blanks_are_filled_and_made(norm):
    X, y = whole_numbers(NORMS.index(norm))
    X[::3, 0], X[1::5, 1] = np.nan, np.nan
    y[::6] = 1
    product_of = FunctionTransformer(lambda X: np.c_[X, X[:, 0] * X[:, 2]])
    members = make_pipeline(product_of, FOREST), make_pipeline(SimpleImputer(), LOGISTIC)
    model, values = vote(*members).fit(X, y), [*range(MOST + 1), np.nan]
    grid = np.array(list(product(values, values, values[:-1])))
    threat = standoff.Threat(norm, bounds=(0, MOST), integer=True, missing=2)
    result = measured(model, X[:12], threat, timeout=5)
    moves = np.nan_to_num(abs(X[:12, None] - grid))
    moves = np.where(
        np.isnan(X[:12, None]) != np.isnan(grid), 2, np.sign(moves) if norm == "l0" else moves
    )
    sizes = np.linalg.norm(moves, ORDERS[norm] or 1, axis=2)
    least = np.where(model.predict(grid) != result.label[:, None], sizes, np.inf).min(axis=1)
    assert (result.lower <= least * (1 + 1e-12)).all()
    assert result.exact.all()


@pytest.fixture(scope="module")
def model():
    logs = make_pipeline(FunctionTransformer(np.log1p), LOGISTIC)
    return vote(logs, FOREST, weights=[2, 1]).fit(*whole_numbers(1))


def test_a_grid_of_steps(model):
    result = measured(model, GRID[::20], standoff.Threat("l1", bounds=(0, MOST), step=0.5))
    grid = np.array(list(product(np.arange(2 * MOST + 1) / 2, repeat=3)))
    sizes = abs(GRID[::20, None] - grid).sum(axis=2)
    least = np.where(model.predict(grid) != result.label[:, None], sizes, np.inf).min(axis=1)
    assert (result.lower <= least).all()
    np.testing.assert_allclose(result.upper, least)


@pytest.mark.parametrize("norm", NORMS)
def test_a_budget_decides_as_the_full_search_does(model, norm):
    threat = standoff.Threat(norm, bounds=(0, MOST))
    full, decided = (measured(model, GRID[::20], threat, budget=b, timeout=5) for b in (None, 1.3))
    assert full.exact.all()
    np.testing.assert_array_equal(decided.upper <= 1.3, full.upper <= 1.3)
    np.testing.assert_array_equal(decided.lower > 1.3, full.upper > 1.3)


def test_no_changed_certificate_proves_more_than_is_true(model, monkeypatch):
    """Each proof is put forward for a radius that holds a flip: as it is, and then damaged."""
    result = measured(model, GRID[::20], standoff.Threat("l2", bounds=(0, MOST)), timeout=5)
    random, holds, tried = np.random.default_rng(0), checker.ExpressionChecker.holds, []

    def forged(steps, weights, radius, changes):
        steps, weights, at, used = steps.copy(), weights.copy(), 0, 0
        while at < len(steps):
            kind = steps[at]
            weights[used : used + (kind == RADIUS)] = radius**2 * 1.01
            count = steps[at + 1] if kind == RELAX else int(kind != PROPAGATE)
            at, used = at + 1 + {SPLIT: 2, RELAX: 1 + count}.get(kind, 0), used + count
        for _ in range(changes):
            steps[random.integers(len(steps))] = random.choice([-1, PRUNE, RELAX, SPLIT, 7, 10**6])
            weights[random.integers(len(weights))] *= random.choice([-1, 0, 0.5, 1e300, np.nan])
        return steps[: len(steps) - (changes == 3)], weights

    def attempt(self, task, lower, proofs):
        false = result.upper * 1.02
        for changes in [0, *np.resize([1, 2, 3], 30)]:
            with np.errstate(all="ignore"):
                own = [
                    forged(*proof, radius, changes)
                    for proof, radius in zip(proofs, false, strict=True)
                ]
            tried.append(holds(self, task, false, own).any())
        tried.append(holds(self, task, false, proofs).any())
        return holds(self, task, lower, proofs)

    monkeypatch.setattr(checker.ExpressionChecker, "holds", attempt)
    assert standoff.check(result, model).proved == len(result)
    assert tried == [False] * 32


@pytest.mark.parametrize("mu", [5e-324, 1e308, np.inf, np.nan])
def test_an_extreme_multiplier_on_the_cost_proves_nothing(mu, monkeypatch):
    """Only a change of job flips the label. Its price times 1e308 overflows."""
    X = pd.DataFrame({"job": ["cook", "clerk"] * 9})
    encoder = make_column_transformer((OneHotEncoder(), ["job"]))
    model = make_pipeline(encoder, vote(LOGISTIC, GaussianNB())).fit(X, X.job == "cook")
    threat = standoff.Threat("l1", cost=3)
    result, holds, tried = measured(model, X[:1], threat), checker.ExpressionChecker.holds, []

    def attempt(self, task, lower, proofs):
        margin = self.problem.form.margins[0, 1]
        own = int(task.rows[0].argmax())
        steps = [RADIUS, SPLIT, own, 0, PROPAGATE, RELAX, 1, margin, PRUNE, PROPAGATE, PRUNE]
        forged = np.array(steps), np.array([9, 0.5, 1, mu, 0])
        tried.append(holds(self, task, np.array([9.0]), [forged])[0])
        return holds(self, task, lower, proofs)

    monkeypatch.setattr(checker.ExpressionChecker, "holds", attempt)
    standoff.check(result, model)
    assert result.upper[0] == 3
    assert tried == [False]


def test_a_multiplier_on_the_flag_of_a_blank_proves_nothing(monkeypatch):
    X, y = whole_numbers(0)
    X[::3, 0] = np.nan
    model = vote(FOREST, make_pipeline(SimpleImputer(), LOGISTIC)).fit(X, y)
    result, holds = measured(model, X[:1], "l1"), checker.ExpressionChecker.holds
    forged = [(np.array([RELAX, 1, 3, PRUNE]), np.array([1.0, 0.0]))]
    monkeypatch.setattr(
        checker.ExpressionChecker, "holds", lambda *given: holds(*given[:3], forged)
    )
    with pytest.raises(standoff.StandoffError, match="does not prove"):
        standoff.check(result, model)


def test_another_model_is_told_apart(model):
    result = measured(model, GRID[:3], standoff.Threat("l1", bounds=(0, MOST)))
    other = vote(*model.estimators_, weights=[3, 1]).fit(*whole_numbers(1))
    with pytest.raises(standoff.StandoffError, match="another model"):
        standoff.check(result, other)


def test_the_command_line_measures_and_checks_a_saved_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = whole_numbers(2)
    splines = make_pipeline(FunctionTransformer(np.log1p), SplineTransformer(3), LOGISTIC)
    members = vote(splines, CalibratedClassifierCV(FOREST, method="isotonic", cv=2)).estimators
    model = StackingClassifier(members, cv=2).fit(framed(X), y)
    skops.io.dump(model, "model.skops")
    framed(X[:4]).to_csv("rows.csv", index=False)
    measure = "measure model.skops rows.csv --norm linf --bounds 0 5 --json -o run.standoff"
    done = CliRunner().invoke(main, measure, catch_exceptions=False)
    assert all(row["lower"] > 0 for row in json.loads(done.stdout)["rows"]), done.stderr
    assert CliRunner().invoke(main, "check run.standoff model.skops --strict").exit_code == 0

    spline = model.estimators_[0][1].bsplines_[0]
    spline.c = spline.c[:2]
    skops.io.dump(model, "model.skops")
    assert "a spline's knots and coefficients" in CliRunner().invoke(main, measure).stderr
