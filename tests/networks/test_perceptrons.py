"""`MLPClassifier` against HiGHS, and against trying every input."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import standoff
from standoff import StandoffError, Threat
from tests.oracles.networks import distance, steps_of_mlp
from tests.oracles.promises import ORDERS, assert_promises
from tests.oracles.seeds import SEEDS


def assert_near(result, row, oracle, share=1e-4):
    told = f"{result.lower[row]=} {result.upper[row]=} {oracle=} {result.note[row]}"
    assert result.lower[row] <= oracle * (1 + 1e-6) + 1e-6, told  # the oracle's own accuracy
    assert result.lower[row] >= oracle * (1 - share) - 2e-6, told
    assert result.upper[row] <= oracle * (1 + share) + 2e-6, told


@pytest.mark.parametrize("norm", ["linf", "l1", "l0"])
@pytest.mark.parametrize("seed", SEEDS)
def test_brackets_meet_at_the_mixed_integer_optimum(fit_mlp, norm, seed):
    random = np.random.default_rng(seed)
    X = random.random((40, (4, 14)[seed % 2 and norm != "l0"]))
    model = fit_mlp(X, classes=2 + seed % 3, hidden=((6, 5), (5, 4, 4))[seed % 3 == 1], seed=seed)
    target = 1 if seed % 3 == 2 else None
    scale = None if norm == "l0" else random.uniform(0.5, 2, X.shape[1])
    threat = Threat(norm, bounds=(0, 1), scale=scale, target=target, frozen=[0], increase_only=[1])
    result = standoff.measure(model, X[:2], threat=threat, timeout=None)
    assert standoff.check(result, model, strict=True).skipped == 0
    for row, (x, label) in enumerate(zip(X, result.label, strict=False)):
        low, high = np.append(x[:2], x[2:] * 0), np.append(x[0], x[1:] * 0 + 1)
        units = 1.0 if scale is None else scale
        most = result.upper[row] * 1.01
        if label != target:
            oracle = distance(
                steps_of_mlp(model), x, label, norm, low, high, most, False, units, target
            )
            assert_near(result, row, oracle)


@pytest.mark.parametrize("norm", ORDERS)
@pytest.mark.parametrize("seed", SEEDS)
def test_integers_and_categories_against_every_input(fit_mlp, norm, seed):
    grid = pd.DataFrame(itertools.product(range(7), range(6), "abc", "xy"), columns=[*"pqcd"])
    encoder = make_column_transformer((StandardScaler(), [*"pq"]), (OneHotEncoder(), [*"cd"]))
    activation = ("relu", "relu", "tanh")[seed % 3]
    X = grid.sample(14, random_state=seed)
    X = pd.concat([X, grid.iloc[[0, 3, 4]]])
    model = fit_mlp(
        X, 2 + seed % 2, seed=seed, wrap=lambda m: make_pipeline(encoder, m), activation=activation
    )
    scale = None if norm == "l0" else {"p": 2.5}
    threat = Threat(norm, bounds={"p": (0, 6), "q": (0, 5)}, integer=[*"pq"], scale=scale)
    result = standoff.measure(model, X[:4], threat=threat, timeout=None)
    assert standoff.check(result, model, strict=True).skipped == 0
    labels = model.predict(grid)
    for row, (_, x) in enumerate(X[:4].iterrows()):
        costs = np.column_stack([(grid.p - x.p) / 2.5, grid.q - x.q, grid.c != x.c, grid.d != x.d])
        sizes = np.linalg.norm(
            costs[labels != result.label[row]].astype(float), ORDERS[norm], axis=1
        )
        assert result.lower[row] <= sizes.min(initial=np.inf)
        assert_near(result, row, sizes.min(initial=np.inf))


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
@pytest.mark.parametrize("norm", ["l2", "linf", "l1"])
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_every_activation_against_a_fine_grid(fit_mlp, activation, norm, seed):
    X = np.random.default_rng(seed).normal(size=(16, 2)).clip(-2, 2)
    model = fit_mlp(X, seed=seed, activation=activation)
    result = standoff.measure(model, X[:3], threat=Threat(norm, bounds=(-2, 2)), timeout=0.1)
    assert_promises(result, model)
    grid = np.stack(np.meshgrid(*[np.linspace(-2, 2, 200)] * 2), axis=-1).reshape(-1, 2)
    labels = model.predict(grid)
    for row, x in enumerate(X[:3]):
        sizes = np.linalg.norm(grid[labels != result.label[row]] - x, ORDERS[norm], axis=1)
        assert 0 < result.lower[row] <= sizes.min(initial=np.inf)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e7])
def test_pipelines_at_odd_scales_are_exact(fit_mlp, unit):
    X = (np.random.default_rng(0).random((40, 5)) + 3) * unit
    model = fit_mlp(X, wrap=lambda m: make_pipeline(StandardScaler(), PCA(4), m))
    result = standoff.measure(model, X[:3], threat="linf", timeout=None)
    assert_promises(result, model)
    origin, probes = model[:-1].transform(X[:1]), model[:-1].transform(X[0] + unit * np.eye(5))
    steps = [((probes - origin).T, origin[0]), *steps_of_mlp(model[-1])]
    for row, x in enumerate((X[:3] - X[0]) / unit):
        oracle = distance(
            steps, x, result.label[row], "linf", -9, 9, 1.01 * result.upper[row] / unit
        )
        assert_near(
            replace(result, lower=result.lower / unit, upper=result.upper / unit), row, oracle
        )


def test_a_clipping_scaler_is_sound(fit_mlp):
    X = np.random.default_rng(1).random((30, 3))
    model = fit_mlp(X, wrap=lambda m: make_pipeline(MinMaxScaler(clip=True), m))
    result = standoff.measure(model, X[:4] * 1.4, threat="linf")
    assert_promises(result, model)
    assert (result.lower > 0).all()


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_float32_stops_short_by_its_rounding(fit_mlp, seed):
    X = np.random.default_rng(seed).random((40, 5), np.float32)
    model = fit_mlp(X, seed=seed)
    model.coefs_, model.intercepts_ = (
        [a.astype("f") for a in p] for p in (model.coefs_, model.intercepts_)
    )
    result = standoff.measure(model, X[:3], threat=Threat("linf", bounds=(0, 1)), timeout=None)
    assert_promises(result, model)
    assert result.witness.dtype == np.float32
    for row, x in enumerate(X[:3].astype(float)):
        assert model.predict(result.witness[[row]])[0] != result.label[row]
        oracle = distance(
            steps_of_mlp(model), x, result.label[row], "linf", 0, 1, result.upper[row]
        )
        assert_near(result, row, oracle, share=0.02)


def test_a_bound_allows_for_what_float32_really_does(fit_mlp):
    """Two large terms cancel, so rounding alone flips the row long before exact arithmetic does."""
    model = fit_mlp(np.random.default_rng(0).random((9, 1), np.float32), classes=2, hidden=(2,))
    model.coefs_ = [np.float32([[1, 0]]), np.float32([[1], [-1]])]
    model.intercepts_ = [np.float32([4096, 4096]), np.float32([0])]
    result = standoff.measure(model, np.float32([[0.01]]), threat="linf")
    tried = np.linspace(0, 0.01, 10_001, dtype=np.float32)[:, None]
    nearest = 0.01 - tried[model.predict(tried) == 0].max()
    assert 0 < result.lower[0] <= nearest < 0.0099


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_threshold_moves_the_cut(fit_mlp, wrapped):
    X = np.random.default_rng(2).random((40, 4))
    model = fit_mlp(X, classes=2)
    measured = (
        FixedThresholdClassifier(FrozenEstimator(model), threshold=0.3).fit(X, model.predict(X))
        if wrapped
        else model
    )
    threat, threshold = Threat("linf", bounds=(0, 1)), None if wrapped else 0.3
    result = standoff.measure(measured, X[:3], threat=threat, threshold=threshold, timeout=None)
    assert standoff.check(result, measured, strict=True).proved == 3
    steps = [*steps_of_mlp(model), (np.eye(2), np.array([0, -np.log(0.3 / 0.7)]))]
    for row, x in enumerate(X[:3]):
        assert_near(result, row, distance(steps, x, result.label[row], "linf", 0, 1))


@pytest.mark.parametrize("norm", ORDERS)
def test_a_budget_gives_the_verdicts_of_the_full_brackets(fit_mlp, norm):
    X = np.random.default_rng(3).random((30, 14))
    model, threat = fit_mlp(X), Threat(norm, bounds=(0, 1))
    full = standoff.measure(model, X[:8], threat=threat, timeout=None)
    budget = float(np.median(full.upper))
    result = standoff.measure(model, X[:8], threat=threat, budget=budget, timeout=None)
    assert_promises(result, model)
    assert list(result.verdict(budget)) == list(full.verdict(budget))
    assert "open" not in result.verdict(budget)


def test_a_network_that_never_flips_is_proven_so(fit_mlp):
    X = np.random.default_rng(0).random((20, 3))
    model = fit_mlp(X)
    model.intercepts_[-1][0] += 1e4
    result = standoff.measure(model, X[:2], threat=Threat("l2", bounds=(0, 1)))
    assert_promises(result, model)
    assert np.isinf(result.lower).all()


def test_tied_scores_get_no_bound(fit_mlp):
    X = np.random.default_rng(0).random((20, 3))
    model = fit_mlp(X)
    model.coefs_[-1][:], model.intercepts_[-1][:] = model.coefs_[-1][:, :1], 0
    assert (standoff.measure(model, X[:2], queries=50).lower == 0).all()


def test_no_time_still_gives_a_valid_bracket(fit_mlp):
    X = np.random.default_rng(0).random((30, 14))
    model = fit_mlp(X)
    assert_promises(standoff.measure(model, X[:4], timeout=0), model)


@pytest.mark.parametrize("norm", ["linf", "l2", "l0"])
def test_forged_bounds_and_proofs_fail_the_check(fit_mlp, norm, tmp_path):
    X = np.random.default_rng(4).random((30, 14))
    model = fit_mlp(X, hidden=(12, 12))
    model.intercepts_[-1][model.predict(X[:1])[0]] += 12
    standoff.save(
        standoff.measure(model, X[:1], threat=Threat(norm, bounds=(0, 1))), tmp_path / "run"
    )
    result = standoff.load(tmp_path / "run")
    assert standoff.check(result, model, strict=True).proved == 1
    proof, random = result._certificates, np.random.default_rng(0)
    claim = replace(result, lower=result.upper * 1.05 + (norm == "l0"), upper=np.full(1, np.inf))
    weights = np.where(np.arange(len(proof.weights)) == 0, claim.lower, proof.weights)
    forgeries = [proof, replace(proof, weights=weights), replace(proof, weights=weights * np.nan)]
    for _ in range(20):
        steps = np.where(
            random.random(len(proof.steps)) < 0.05, random.integers(-3, 99), proof.steps
        )
        forgeries.append(replace(proof, steps=steps.astype(np.int32), weights=weights))
    for forged in forgeries:
        with pytest.raises(StandoffError, match="does not prove"):
            standoff.check(replace(claim, _certificates=forged), model)
    with pytest.raises(StandoffError, match="another model"):
        standoff.check(result, fit_mlp(X, seed=1))


def test_a_patch_on_a_model_that_is_no_network_gets_a_witness():
    def model(rows):
        return (rows[:, 1, 1] + rows[:, 2, 2] > 1.5).astype(int)

    result = standoff.measure(model, np.zeros((1, 4, 4)), threat=Threat("patch", bounds=(0, 1)))
    standoff.check(result, model)
    assert result.status[0] == "unsupported"
    assert 2 <= result.upper[0] <= 4
