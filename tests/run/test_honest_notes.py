"""A bracket that stays open says so, and its note names the real cause."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler

import standoff
from standoff import StandoffError, Threat
from standoff._families.linear.solve.solver import LinearSolver

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 3))
y = X[:, 0] > 0


def test_a_bound_of_0_is_not_exact_just_because_the_units_are_small():
    result = standoff.measure(lambda rows: rows[:, 0] > 0, X * 1e-8, queries=300)
    assert (result.upper < 1e-6).all()
    assert not result.exact.any()


def test_a_bound_of_0_is_exact_on_the_boundary():
    model = LogisticRegression(fit_intercept=False).fit([[-1.0, 0], [1, 0]], [0, 1])
    result = standoff.measure(model, [[0.0, 5]])
    assert result.exact.all()
    assert standoff.check(result, model, strict=True).skipped == 0
    assert not replace(result, lower=np.zeros(1), upper=np.full(1, 1e-7)).exact.any()


def test_a_run_that_proves_nothing_fails_a_strict_check():
    model = make_pipeline(KernelPCA(2, kernel="rbf"), LogisticRegression()).fit(X, y)
    result = standoff.measure(model, X[:3], queries=200)
    assert standoff.check(result, model) == (0, 3)
    with pytest.raises(StandoffError, match=r"no certificate, since .* KernelPCA"):
        standoff.check(result, model, strict=True)


@pytest.mark.parametrize("norm", ["l2", "l1"])
@pytest.mark.parametrize("steps", [[], [RobustScaler()]])
@pytest.mark.parametrize("seed", range(5))
def test_rows_on_a_cut_of_naive_bayes_pass_their_check(seed, steps, norm):
    rows = np.random.default_rng(seed).integers(0, 2 + 3 * (seed % 2), (40, 5)).astype(float)
    model = make_pipeline(*steps, BernoulliNB()).fit(rows, rows.sum(axis=1) > rows.mean() * 5)
    result = standoff.measure(model, rows, threat=norm)
    assert standoff.check(result, model).proved == np.sum(result.lower > 0)


def test_a_real_lack_of_memory_widens_the_bracket(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(LinearSolver, "solve", exhausted)
    result = standoff.measure(LogisticRegression().fit(X, y), X[:2], queries=200)
    assert (result.lower == 0).all()
    assert all("emory" in note for note in result.note)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_too_many_classes_for_a_target_are_named():
    rows = RANDOM.normal(size=(600, 250))
    model = RidgeClassifier().fit(rows, np.arange(600) % 200)
    result = standoff.measure(model, rows[1:4], threat=Threat(target=0), timeout=None)
    assert all("at most 128 other classes" in note for note in result.note[~result.exact])
    assert standoff.check(result, model).proved == 3


def test_a_float32_network_is_not_told_to_pass_float64_rows():
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1), torch.nn.Sigmoid()
    module, rows = torch.nn.Sequential(*layers), torch.randn(8, 4).double()
    result = standoff.measure(module, rows, threat="linf", timeout=None)
    assert not result.exact.all()
    assert all("module.double()" in note for note in result.note[~result.exact])
    assert standoff.measure(module.double(), rows, threat="linf", timeout=None).exact.all()
