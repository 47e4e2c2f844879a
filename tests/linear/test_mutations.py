"""Break one part of a solver, and its checker or an oracle must notice."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from standoff import Threat, check, measure
from standoff._core.errors import CheckFailed
from standoff._core.structs import read_only
from standoff._families.linear.form import GaussianScores, KernelScores
from standoff._families.linear.solve import second_order, separable, solver, taylor
from standoff._families.linear.solve.taylor import GaussianExpansion, KernelExpansion
from standoff._families.linear.variables import LinearScores
from standoff._preprocess.jacobian import Jacobian


@pytest.fixture(autouse=True)
def no_second_order_attack(monkeypatch):
    """A witness under a wrong bound would let `measure` see the fault before `check` does."""
    monkeypatch.setattr(second_order._Attack, "run", lambda *_: None)
    monkeypatch.setattr(second_order._Attack, "toward", lambda _, goals: goals)


def scale(monkeypatch, owner, name, factor):
    """Multiply what a function returns. The fault stays in place for `check`."""
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: factor * function(*arguments))


def assert_caught(model, rows, threat, mutate):
    assert check(measure(model, rows, threat=threat, queries=1), model).proved == len(rows)
    mutate()
    result = measure(model, rows, threat=threat, queries=1)
    with pytest.raises(CheckFailed, match="lower bound"):
        check(result, model)


@pytest.mark.parametrize(
    ("model", "norm", "owner", "name"),
    [
        (QDA(), "linf", GaussianExpansion, "_curvature"),
        (QDA(), "l1", GaussianExpansion, "_curvature"),
        (QDA(), "l2", GaussianExpansion, "gradients"),
        (SVC(), "l2", taylor, "gammainc"),
        (SVC(), "l2", taylor, "_on_unit_ball"),
        (SVC(), "linf", taylor, "_on_unit_ball"),
        (SVC(), "l1", KernelExpansion, "_second_order"),
        (SVC(), "linf", KernelExpansion, "gradients"),
        (SVC(kernel="poly"), "l2", KernelExpansion, "_powers_from"),
        (SVC(kernel="poly"), "l1", KernelExpansion, "_second_order"),
        (SVC(kernel="poly", break_ties=True), "linf", KernelExpansion, "gradients"),
    ],
)
def test_a_taylor_term_that_is_too_small(model, norm, owner, name, blobs, monkeypatch):
    model.fit(*blobs[:2])
    assert_caught(model, blobs[2], norm, lambda: scale(monkeypatch, owner, name, 0.999))


@pytest.mark.parametrize(("model", "owner"), [(QDA(), GaussianScores), (SVC(), KernelScores)])
def test_wrong_scores_that_the_reader_let_through(model, owner, blobs, monkeypatch):
    def mutate():
        scale(monkeypatch, owner, "values", 1.0001)
        monkeypatch.setattr(
            "standoff._families.linear.read.second_order.require_agreement", lambda *_: None
        )

    assert_caught(model.fit(*blobs[:2]), blobs[2], "linf", mutate)


@pytest.mark.parametrize(("model", "module"), [(QDA(), taylor), (GaussianNB(), separable)])
def test_no_rounding_error_for_float32_gaussians(model, module, blobs, monkeypatch):
    X, rows = blobs[0].astype(np.float32), blobs[2].astype(np.float32)
    monkeypatch.setattr(separable, "GAP", 0.0)  # or the room under a witness would hide the fault
    model.fit(X, blobs[1])
    assert_caught(model, rows, "l2", lambda: monkeypatch.setattr(module, "_SAFETY", 0.0))


@pytest.mark.parametrize("classifier", [QDA(), SVC()])
def test_no_rounding_error_for_a_float32_scaler(classifier, blobs, monkeypatch):
    X, rows = (blobs[0] + 100).astype(np.float32), (blobs[2] + 100).astype(np.float32)
    model = make_pipeline(StandardScaler(), classifier).fit(X, blobs[1])
    assert_caught(model, rows, "l2", lambda: scale(monkeypatch, Jacobian, "rounding_error", 0.0))


@pytest.mark.parametrize("threat", ["l2", "linf", Threat("l1", target=2), Threat(target=2)])
def test_too_little_rounding_error_in_a_linear_proof(threat, blobs, monkeypatch):
    X, rows = (blobs[0] + 10).astype(np.float32), (blobs[2] + 10).astype(np.float32)
    model, solve = (
        LogisticRegression(C=100, max_iter=1000).fit(X, blobs[1]),
        solver.ProgramSolver.solve,
    )
    model.coef_, model.intercept_ = np.float32(model.coef_), np.float32(model.intercept_)

    def careless(self, task, pose, safety, caution):
        return solve(self, task, pose, 1e-9, caution)

    rows = rows[model.predict(rows) != 2]
    assert_caught(
        model, rows, threat, lambda: monkeypatch.setattr(solver.ProgramSolver, "solve", careless)
    )


def test_a_wrong_dual_norm_in_the_closed_form(blobs, monkeypatch):
    model, project = LogisticRegression().fit(*blobs[:2]), solver.project_rows

    def overstated(p, unit_steps, safety, caution, lower, perturbations):
        project(p, unit_steps, safety, caution, lower, perturbations)
        lower *= 1 + 1e-6
        perturbations *= 1.01

    assert_caught(
        model, blobs[2], "l2", lambda: monkeypatch.setattr(solver, "project_rows", overstated)
    )


def test_no_rounding_error_in_the_code_that_the_linear_checker_shares(monkeypatch):
    """The checker is fooled too, so this takes an oracle: the model's labels on a fine line."""
    model = LogisticRegression().fit(np.eye(2, dtype=np.float32), [0, 1])
    model.coef_, model.intercept_ = np.float32([[1, 1]]), np.float32([-1001])
    line = np.float32([[x, 1000] for x in np.linspace(1.01, 0.99, 20001)])
    truth = line[0, 0] - line[model.predict(line) == 0, 0].max()
    threat, pose = Threat(frozen=[1]), LinearScores.subproblem
    assert 0 < measure(model, line[:1], threat=threat).lower[0] <= truth

    def exact(self, task):
        p = pose(self, task)
        return p._replace(score_errors=read_only(0 * p.score_errors))

    monkeypatch.setattr(LinearScores, "subproblem", exact)
    assert measure(model, line[:1], threat=threat).lower[0] > truth
