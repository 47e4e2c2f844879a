"""Gaussian naive Bayes, against enumeration and a general solver, with the model's own labels."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from standoff import Threat, check, measure
from standoff._core.errors import CheckFailed
from tests.oracles import tables
from tests.oracles.promises import ORDERS, assert_promises
from tests.oracles.seeds import SEEDS
from tests.oracles.tables import pick


def clouds(random, classes, columns, rows=120):
    y = np.arange(rows) % classes
    spreads = random.uniform(0.3, 1.5, (classes, columns))
    return random.normal(size=spreads.shape)[y] + random.normal(size=(rows, columns)) * spreads[
        y
    ], y


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("norm", ORDERS)
def test_whole_numbers_and_categories_against_enumeration(norm, seed):
    random = np.random.default_rng([seed, *norm.encode()])
    classes = random.integers(2, 5)
    X, y = tables.random_table(random, classes, jitter=0.3)
    X.loc[y == 0, "a"] *= random.random() < 0.7  # or else it has no variance in that class
    front = tables.random_front(random, mixes=False)
    front[0].set_params(sparse_threshold=0)
    priors = pick(random, [None, random.dirichlet(np.ones(classes))])
    last = GaussianNB(priors=priors, var_smoothing=pick(random, [1e-9, 1e-2, 1.0]))
    if classes == 2 and random.random() < 0.5:
        last = FixedThresholdClassifier(last, threshold=pick(random, [0.02, 0.8]))
    model = tables.fitted(make_pipeline(*front, last), X, y)
    rows, threat = (
        tables.random_table(random, classes)[0][:3],
        tables.random_rules(random, norm, classes),
    )

    result = measure(model, rows, threat=threat, timeout=None)

    tables.assert_valid(result, model)
    pairs = zip(rows.iterrows(), result.label, strict=True)
    truth = np.array([tables.least_flip(model, row, own, threat) for (_, row), own in pairs])
    assert (result.lower <= truth).all()
    assert result.exact.all(), (result.lower, result.upper, truth, result.note)
    np.testing.assert_allclose(result.upper, truth, rtol=1e-4)


def local_search(model, row, label, threat, random):
    """The least flip that SLSQP finds from some starts. It varies the rises, falls and size."""
    count, best = len(row), np.inf

    def point(v):
        return row + v[:count] - v[count:-1]

    def constraints(v, target):
        scores, moves = model.predict_joint_log_proba([point(v)])[0], v[:count] + v[count:-1]
        used = {"l2": np.sqrt(moves @ moves + 1e-18), "l1": moves.sum(), "linf": moves}
        return np.append(
            scores[target] - np.delete(scores, target) - 1e-6, v[-1] - used[threat.norm]
        )

    box = [(0, room) for room in (*(threat.bounds[1] - row), *(row - threat.bounds[0]), 100)]
    for target in model.classes_ if threat.target is None else [threat.target]:
        for _ in range(2 * (target != label)):
            rule = {"type": "ineq", "fun": constraints, "args": (target,)}
            start, slope = random.uniform(0, 1, 2 * count + 1), np.eye(2 * count + 1)[-1]
            found = minimize(
                lambda v: v[-1],
                start,
                jac=lambda _, s=slope: s,
                bounds=box,
                constraints=rule,
                options={"maxiter": 25},
            )
            if model.predict([point(found.x)])[0] == target:
                best = min(best, np.linalg.norm(point(found.x) - row, ORDERS[threat.norm]))
    return best


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("norm", ["l2", "l1", "linf"])
def test_real_columns_against_a_general_solver(norm, seed):
    random = np.random.default_rng([seed, *norm.encode()])
    X, y = clouds(random, 3, 4)
    model, X = GaussianNB().fit(X, y), X.clip(-3, 3)
    threat = Threat(norm, bounds=(-3, 3), target=[None, 1][seed % 2])
    result = measure(model, X[:12], threat=threat, timeout=None)
    assert_promises(result, model)
    assert result.exact.all(), (result.lower, result.upper)
    row = np.flatnonzero(result.label != 1)[0]
    assert result.lower[row] <= local_search(model, X[row], result.label[row], threat, random)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_float_inside_a_bound_flips(dtype, seed):
    """One column moves, so the floats just under each bound can be put to the model."""
    random = np.random.default_rng(seed)
    (X, y), unit = clouds(random, random.integers(2, 7), 3), 10 ** random.uniform(-6, 6)
    X[:, 2] = pick(random, [X[:, 2], 0.0])  # every class has the same mean and variance there
    X = ((X + pick(random, [0, 1000])) * unit).astype(dtype)
    front = pick(random, [[], [StandardScaler()], [MinMaxScaler(clip=True)]])
    model, rows = make_pipeline(*front, GaussianNB()).fit(X, y), X[:6].copy()
    rows[::2, 2] += dtype(0.01 * unit)
    result = measure(model, rows, threat=Threat(frozen=[1, 2], scale=unit))
    assert check(result, model).proved == np.sum(result.lower > 0)
    shares = np.append(np.linspace(0, 1, 300), 1 - np.geomspace(1e-15, 1e-2, 700))
    for row, label, lower in zip(rows, result.label, result.lower.clip(max=1e6), strict=True):
        points = np.tile(row, (2 * len(shares), 1))
        points[:, 0] = float(row[0]) + np.append(shares, -shares) * lower * unit
        inside = abs(points[:, 0].astype(float) - float(row[0])) < lower * unit
        assert (model.predict(points)[inside] == label).all()


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("norm", ["l2", "l0"])
def test_a_bound_ends_where_float32_squares_overflow(norm):
    X, y = np.float32([[-1, -1], [1, 1], [-9, -9], [9, 9]]), [0, 0, 1, 1]
    row, far = np.float32([[5, 5]]), np.float32([[1e20, 5]])
    model, threat = GaussianNB().fit(X, y), Threat(norm, increase_only=[0, 1])
    assert model.predict(row) != model.predict(far)
    result = measure(model, row, threat=threat, queries=10)
    assert 0 < result.lower[0] <= np.linalg.norm((far - row)[0].astype(float), ORDERS[norm])
    assert_promises(result, model)
    wide = GaussianNB().fit(X.astype(float), y)
    assert measure(wide, row.astype(float), threat=threat).lower[0] == np.inf


@pytest.mark.parametrize(("y", "upper"), [([0, 0, 1, 1], 3), ([1, 1, 0, 0], 2)])
def test_a_tie_is_a_flip_only_where_the_model_says_so(y, upper):
    model = GaussianNB().fit([[-3.0], [-1], [1], [3]], y)
    result = measure(model, np.array([[-2.0]]), threat=Threat("l1", integer=True))
    assert 1.999 < result.lower[0] <= 2
    assert result.upper[0] == upper


def test_features_that_mix_columns_get_a_second_order_bound(blobs):
    model = make_pipeline(PCA(2), GaussianNB()).fit(*blobs[:2])
    result = measure(model, blobs[2])
    assert_promises(result, model)
    assert result._certificates.method == "curved"
    assert np.median(result.lower / result.upper) > 0.99


@pytest.mark.parametrize("norm", ["l2", "l1"])
def test_forged_proofs_fail(norm):
    random = np.random.default_rng(0)
    X, y = clouds(random, 3, 4)
    X = np.rint(3 * X)
    model = GaussianNB().fit(X, y)
    rows = X[model.predict(X) != 1][:12]
    result = measure(model, rows, threat=Threat(norm, integer=True, target=1))
    proofs, leaves = result._certificates, result._certificates.steps < 0
    assert not leaves.all()
    forgeries = [
        replace(proofs, weights=-proofs.weights),
        replace(proofs, weights=0 * proofs.weights),
        replace(proofs, weights=np.nan * proofs.weights),
        replace(proofs, steps=np.where(leaves, -1, 1 << 20).astype(np.int32)),
        replace(proofs, steps=np.full_like(proofs.steps, -1)),
        replace(proofs, steps=np.zeros_like(proofs.steps)),
    ]
    for forged in forgeries:
        with pytest.raises(CheckFailed, match="does not prove"):
            check(replace(result, _certificates=forged), model)
    no_witness = {"upper": np.full(len(rows), np.inf), "witness": rows}
    assert check(replace(result, lower=result.lower / 2, **no_witness), model).proved == len(rows)
    with pytest.raises(CheckFailed, match=f"So do {len(rows) - 1} more"):
        check(replace(result, lower=result.upper * 1.0001, **no_witness), model)


@pytest.mark.parametrize("norm", ["l2", "l1"])
def test_no_multiplier_proves_too_much(norm):
    """The largest ones overflow in the first column only, which is the row's whole lead."""
    model = GaussianNB().fit(np.outer([-1.0, 1, 0, 2], np.ones(4)), [0, 0, 1, 1])
    row = np.array([[-4.0, 1.5, 1.5, 1.5]])
    result = measure(model, row, threat=norm)
    claim, proofs = {"lower": 1.1 * result.upper, "witness": row}, result._certificates
    for weight in (5e-324, 1.0, 1e300, 2e307, 5e307, 1.7e308, np.inf):
        forged = replace(proofs, weights=np.full_like(proofs.weights, weight))
        with pytest.raises(CheckFailed, match="does not prove"):
            check(replace(result, _certificates=forged, upper=np.array([np.inf]), **claim), model)


@pytest.mark.parametrize("norm", ORDERS)
def test_a_search_without_time_still_has_a_bound(norm):
    X, y = clouds(np.random.default_rng(0), 6, 12)
    model = GaussianNB().fit(X, y)
    result = measure(model, X[:6], threat=Threat(norm, target=1), timeout=1e-9, queries=20)
    assert_promises(result, model)
    assert (result.lower > 0).all()


@pytest.mark.parametrize("model", [GaussianNB(), QuadraticDiscriminantAnalysis(tol=0)])
def test_variances_that_underflow_float32_are_refused(model):
    X, y = clouds(np.random.default_rng(0), 2, 2)
    X = np.float32(1e-19 * X)
    result = measure(model.fit(X, y), X[:1], queries=20)
    assert "too small or too large for float32" in result.note[0]
