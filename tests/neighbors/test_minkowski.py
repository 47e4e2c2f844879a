"""Neighbours whose boundaries are not flat, against a fine grid in the plane."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid, RadiusNeighborsClassifier

from standoff import Threat, measure
from tests.oracles.promises import ORDERS, assert_promises
from tests.oracles.seeds import SEEDS

MODELS = {
    "manhattan": lambda k: KNeighborsClassifier(k, p=1),
    "chebyshev": lambda k: KNeighborsClassifier(k, metric="chebyshev"),
    "minkowski": lambda k: KNeighborsClassifier(k, p=3, metric_params={"w": np.array([0.5, 2])}),
    "weighted": lambda k: KNeighborsClassifier(k + 1, weights="distance", algorithm="brute"),
    "weighted cosine": lambda k: KNeighborsClassifier(k + 1, weights="distance", metric="cosine"),
    "radius": lambda k: RadiusNeighborsClassifier(0.15 * k, outlier_label=-1),
    "weighted radius": lambda k: RadiusNeighborsClassifier(
        0.2 * k, weights="distance", p=1, outlier_label="most_frequent"
    ),
    "medians": lambda k: NearestCentroid(metric="manhattan"),
}
GRID = np.dstack(np.meshgrid(*[np.linspace(0, 1, 101)] * 2)).reshape(-1, 2)


@pytest.mark.filterwarnings("ignore:Outlier label")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", MODELS)
def test_no_point_of_a_grid_flips_below_the_bound(kind, seed):
    random = np.random.default_rng([seed, 500])
    points, inputs = random.random((15, 2)), random.random((8, 2))
    if seed % 2:
        points, inputs[0] = np.round(points, 1), np.round(points[0], 1)
    model = MODELS[kind](1 + seed % 4).fit(points, np.arange(15) % 3)
    threat = Threat(
        ["l2", "l1", "linf"][seed % 3], bounds=(0, 1), target=[None, None, 1][seed // 2 % 3]
    )
    result = measure(model, inputs, threat=threat, queries=100, timeout=0.05)
    assert_promises(result, model)
    labels = model.predict(GRID)
    for x, label, lower in zip(inputs, result.label, result.lower, strict=True):
        flips = (labels != label) & (threat.target is None or labels == threat.target)
        sizes = np.linalg.norm(GRID[flips] - x, ORDERS[threat.norm], axis=1)
        assert lower <= sizes.min(initial=np.inf)


def test_the_triangle_inequality_gives_a_fair_share_of_the_witness(blobs):
    points, labels, inputs = blobs
    result = measure(MODELS["weighted cosine"](2).fit(points, labels), inputs, queries=300)
    assert np.isfinite(result.upper).all()
    assert np.median(result.lower / result.upper) > 0.15


def test_leaving_every_ball_counts_only_if_the_model_then_answers():
    points, labels = [[0.0], [10.0]], [0, 1]
    answers = RadiusNeighborsClassifier(1.0, outlier_label=1).fit(points, labels)
    raises = RadiusNeighborsClassifier(1.0).fit(points, labels)
    for model, distance in ((answers, 0.75), (raises, 8.75)):
        result = measure(model, [[0.25]], timeout=None)
        np.testing.assert_allclose([result.lower[0], result.upper[0]], distance, rtol=1e-4)
