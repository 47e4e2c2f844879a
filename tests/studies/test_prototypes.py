import pickle

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import standoff
from standoff import Threat
from standoff._studies.hardening import prototypes
from standoff._studies.hardening.prototype_margins import margins
from tests.oracles.seeds import SEEDS
from tests.studies.cases import applicants, clouds, encoded
from tests.studies.contexts import context_for, models_of

OWN = np.array([[2, 5]])  # of 8 prototypes


def margin_of(points, row, room, is_linf):
    scores = np.float32(points @ row - (points**2).sum(axis=1) / 2)[None]
    return margins(np.float32(points), scores, OWN, np.float32(room)[None], is_linf, 50.0)


def least_change(lead, other, row, room, is_linf):
    """Bisect on the size. The best change of a size solves a small convex program."""
    slope, gap = other - lead, ((row - other) ** 2 - (row - lead) ** 2).sum() / 2
    if gap <= 0:
        return gap / np.linalg.norm(slope[np.where(slope > 0, *room[::-1]) > 0], 2 - is_linf)
    if slope @ np.where(slope > 0, room[1], -room[0]) <= gap:
        return np.inf
    if is_linf:
        return optimize.brentq(
            lambda r: slope @ np.clip(r * np.sign(slope), -room[0], room[1]) - gap, 0, 9
        )
    closes = {"type": "ineq", "fun": lambda t: slope @ t - gap, "jac": lambda t: slope}
    bounds = optimize.Bounds(-room[0], room[1])
    found = optimize.minimize(
        lambda t: t @ t, 0 * row, bounds=bounds, constraints=closes, tol=1e-10
    )
    return np.linalg.norm(found.x)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_linf", [False, True])
def test_the_margin_and_its_gradient(seed, is_linf):
    random = np.random.default_rng(seed)
    points, room = random.normal(size=(8, 6)), random.choice([0.1, 0.5, 3], (2, 6))
    room[:, 0], room[0, 1] = 0, 0  # a frozen column, and one that only rises
    for row in points[[0, 3]] + random.normal(0, 0.2, (2, 6)):
        (size,), (pair,), (change,), (per_gap,) = margin_of(points, row, room, is_linf)
        expected = min(
            max(least_change(points[i], points[j], row, room, is_linf) for i in range(2, 5))
            for j in (0, 1, 5, 6, 7)
        )
        assert size == pytest.approx(min(expected, 50), rel=2e-3)
        gradient = np.zeros(points.shape)
        gradient[pair] += per_gap * np.array([[1], [-1]]) * (row + change - points[pair])
        step = random.normal(0, 1e-3, points.shape)
        up, down = (margin_of(points + s * step, row, room, is_linf).size[0] for s in (1, -1))
        assert (up - down) / 2 == pytest.approx((gradient * step).sum(), rel=0.05, abs=2e-5)


def proven(model, rows, threat, budget):
    return standoff.measure(model, *rows, threat=threat, budget=budget).robust_accuracy(budget)[0]


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_prototypes_ignore_the_columns_that_are_cheap_to_move(norm):
    (X, y), test = clouds(120, 0, 4, 4.0), clouds(200, 1, 4, 4.0)
    model = make_pipeline(StandardScaler(), PCA(), KNeighborsClassifier(3))
    threat = Threat(norm, scale=[0.01, 0.01, 6, 6])
    context = context_for(model, X, y, threat, 1.0)
    labels = model.predict(test[0])
    hardened = next(models_of(prototypes.defence, context))
    assert proven(model, test, threat, 1.0) < 0.5
    assert proven(pickle.loads(pickle.dumps(hardened)), test, threat, 1.0) > 0.85
    assert type(hardened[-1]) is KNeighborsClassifier
    assert (model.predict(test[0]) == labels).all()


def test_frames_sparse_rows_and_a_deadline_that_has_passed():
    X, y = applicants(60)
    numbers = X[["age"]].assign(half=X.age / 2)
    for model, rows in (
        (encoded(KNeighborsClassifier(1)), X),
        (encoded(KNeighborsClassifier(1)).set_params(columntransformer__sparse_threshold=1), X),
        (KNeighborsClassifier(1), numbers),
        (KNeighborsClassifier(1), sparse.csr_array(numbers.to_numpy("float32"))),
    ):
        context = context_for(model, rows, y, Threat("l2", target="yes"), 1.0, deadline=0.0)
        hardened = next(models_of(prototypes.defence, context))
        assert set(hardened.predict(rows)) == {"yes", "no"}


def test_other_metrics_get_no_prototypes():
    context = context_for(KNeighborsClassifier(1, p=1), *clouds(20), "l2", 0.5)
    assert prototypes.defence(context) is None
