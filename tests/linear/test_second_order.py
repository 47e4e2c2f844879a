"""Gaussian and kernel scores in the plane, against a fine grid that the model labels itself."""

import numpy as np
import pytest
from scipy.optimize import brentq
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from standoff import Threat, check, measure
from tests.oracles.promises import ORDERS
from tests.oracles.seeds import FEW_SEEDS
from tests.oracles.tables import flips, pick

MODELS = {
    "gaussian": GaussianNB(),
    "rotated gaussian": make_pipeline(PCA(), GaussianNB()),
    "qda": QuadraticDiscriminantAnalysis(),
    "rbf": SVC(gamma=1.0),
    "rbf, ties broken": SVC(break_ties=True),
    "cubic": SVC(kernel="poly", coef0=1.0),
    "square": SVC(kernel="poly", degree=2, coef0=-1.0, C=0.1),
}
AXIS = np.linspace(-4, 4, 161)
GRID = np.stack(np.meshgrid(AXIS, AXIS), axis=-1).reshape(-1, 2)


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("name", MODELS)
def test_the_bracket_holds_the_nearest_flip_on_a_grid(name, seed):
    random = np.random.default_rng([seed, *name.encode()])
    classes, norm = random.integers(2, 5), ["l2", "l1", "linf"][(seed + len(name)) % 3]
    y = np.arange(60) % classes
    X = random.normal(size=(classes, 2))[y] + random.normal(size=(60, 2)) * (1 + y[:, None]) / 4
    X, unit = X.clip(-4, 4), 10 ** random.uniform(-4, 4, 2)
    dtype = pick(random, [np.float64, np.float32])
    model = make_pipeline(StandardScaler(), clone(MODELS[name])).fit((X * unit).astype(dtype), y)
    target = pick(random, [None, None, 1])
    threat = Threat(norm, bounds=(-4.001 * unit, 4.001 * unit), scale=unit, target=target)

    result = measure(model, (X[:20] * unit).astype(dtype), threat=threat, queries=500)

    assert check(result, model, strict=True).skipped == 0
    labels = model.predict((GRID * unit).astype(dtype))
    sizes = np.linalg.norm(GRID - X[:20, None], ORDERS[norm], axis=2)
    truth = np.where(flips(labels, result.label[:, None], threat), sizes, np.inf).min(axis=1)
    assert (result.lower <= truth).all()
    if (near := np.isfinite(truth)).any():
        assert np.median(result.lower[near] / truth[near]) > 0.05
        assert np.median(result.upper[near] / truth[near]) < 1.01


@pytest.mark.parametrize(
    ("model", "norm", "least"),
    [
        (QuadraticDiscriminantAnalysis(reg_param=0.05), "l2", 0.999),
        (SVC(), "l2", 0.85),
        (SVC(), "l1", 0.8),
        (SVC(kernel="poly"), "l2", 0.7),
    ],
)
def test_refined_bounds_come_near_the_witness(model, norm, least):
    X, y = load_digits(n_class=3, return_X_y=True)
    result = measure(model.fit(X[8:] / 16, y[8:]), X[:8] / 16, threat=norm)
    assert check(result, model, strict=True).skipped == 0
    assert np.median(result.lower / result.upper) > least


@pytest.mark.parametrize("unit", [1.0, 1e-6])
@pytest.mark.parametrize(
    "priors", [np.float32([0.375, 0.625]), np.uint8([3, 5]), np.array([3e30, 5e30])]
)
def test_priors_may_have_any_dtype_and_any_sum(priors, unit):
    model = QuadraticDiscriminantAnalysis(priors=priors, tol=0)
    model.fit(unit * np.array([[-3.0], [-1], [1], [3]]), [0, 0, 1, 1])
    boundary = brentq(lambda x: model.decision_function([[x * unit]])[0], -2, 2, xtol=1e-14)
    moves = np.array([-1, -1e-6, 1e-6, 1])
    result = measure(model, unit * (boundary + moves[:, None]), threat=Threat(scale=unit))
    assert (result.lower <= abs(moves)).all()
    assert (result.lower[[0, -1]] > 0.99).all()
    check(result, model)


@pytest.mark.parametrize("model", [GaussianNB(), SVC()])
def test_a_threshold_moves_the_boundary(model, blobs):
    model.fit(blobs[0], blobs[1] > 0)
    scores = getattr(model, "predict_proba", None) or model.decision_function
    result = measure(model, blobs[2], threshold=0.7)
    np.testing.assert_allclose(scores(result.witness).reshape(10, -1)[:, -1], 0.7, atol=1e-3)
    assert (result.lower > 0).all()
    assert check(result, model, strict=True).skipped == 0


@pytest.mark.parametrize("model", [GaussianNB(), SVC(), SVC(kernel="poly")])
def test_columns_that_the_model_drops_cannot_flip_it(model, blobs):
    model = make_pipeline(SelectKBest(k=2), model).fit(*blobs[:2])
    threat = Threat(frozen=model[0].get_support(indices=True).tolist())
    result = measure(model, blobs[2], threat=threat, queries=100)
    assert (result.lower > 1e70).all()
    assert check(result, model, strict=True).skipped == 0


@pytest.mark.parametrize("seed", FEW_SEEDS)
def test_witnesses_behind_a_float32_rotation_flip_however_it_rounds(seed):
    X = np.float32(np.random.default_rng(seed).normal(300, 1, (60, 8)))
    model = make_pipeline(PCA(svd_solver="full"), SVC()).fit(X, X[:, 0] > X[:, 1])
    result = measure(model, X[:30])
    assert (model.predict(result.witness.astype(float)) != result.label).all()
    assert check(result, model, strict=True).skipped == 0
