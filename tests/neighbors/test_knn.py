"""The exact neighbour solver, against enumeration of neighbour sets."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

from standoff import KLNeighborsClassifier, Threat, measure
from tests.oracles.neighbours import ABSTAIN, euclidean_scores, flip_distance
from tests.oracles.promises import assert_brackets, assert_promises
from tests.oracles.seeds import SEEDS

NORMS = ["l2", "l1", "linf"]


def small_problem(random, k, rows=9):
    """Rows and inputs in the unit cube. Half the time on a grid, for ties and duplicates."""
    width, classes = random.integers(1, 5), random.integers(2, 5)
    points = random.random((max(rows, k + 2) + 3, width))
    if random.random() < 0.5:
        points = np.round(points * 4) / 4
        points[1], points[-1] = points[0], points[2]
    labels = random.permutation(np.arange(len(points) - 3) % classes)
    if random.random() < 0.3:
        labels[classes:] *= random.random(len(labels) - classes) < 0.5
        labels[:classes] = np.arange(classes)
    return points[:-3], labels, points[-3:]


def random_threat(random, norm, labels, inputs):
    tight = (
        inputs.min(axis=0) - 0.125 * random.integers(0, 2, inputs.shape[1]),
        inputs.max(axis=0),
    )
    bounds = [None, (0, 1), (0, None), tight][random.integers(4)]
    target = random.choice(labels) if random.random() < 0.3 else None
    return Threat(norm, bounds=bounds, target=target)


def assert_exact(model, scores, labels, k, inputs, threat, quorum=1):
    result = measure(model, inputs, threat=threat, timeout=None)
    assert_promises(result, model)
    for row, x in enumerate(inputs):
        question = (scores, labels, k, x, result.label[row], threat, quorum)
        assert_brackets(result, row, flip_distance(*question), flip_distance(*question, 1e-7))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("k", range(1, 7))
def test_every_k_agrees_with_enumeration(k, norm, seed):
    random = np.random.default_rng([seed, k, NORMS.index(norm)])
    points, labels, inputs = small_problem(random, k)
    algorithm = ["brute", "kd_tree", "ball_tree"][seed % 3]
    model = KNeighborsClassifier(k, algorithm=algorithm, leaf_size=2).fit(points, labels)
    threat = random_threat(random, norm, labels, inputs)
    assert_exact(model, euclidean_scores(points), labels, k, inputs, threat)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("norm", NORMS)
def test_one_neighbour_agrees_with_a_solver_that_tries_every_target_point(norm, seed):
    random = np.random.default_rng([seed, 100])
    width = [2, 5, 12, 70][seed % 4]
    labels = random.integers(0, 3, 150 if width < 70 else 40)
    points = (random.random((3, width))[labels] + random.normal(0, 0.3, (len(labels), width))).clip(
        0, 1
    )
    inputs = (points[:2] + random.normal(0, 0.1, (2, width))).clip(0, 1)
    model = KNeighborsClassifier(1).fit(points, labels)
    threat = random_threat(random, norm, labels, inputs)
    assert_exact(model, euclidean_scores(points), labels, 1, inputs, threat)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("k", "quorum"), [(2, 2), (3, 2), (3, 3), (4, 2), (4, 3), (5, 4)])
def test_the_k_l_rule_agrees_with_enumeration(k, quorum, seed):
    random = np.random.default_rng([seed, k, quorum, 200])
    points, labels, inputs = small_problem(random, k)
    model = KLNeighborsClassifier(k, quorum, abstain_label=ABSTAIN).fit(points, labels)
    threat = random_threat(random, NORMS[seed % 3], labels, inputs)
    assert_exact(model, euclidean_scores(points), labels, k, inputs, threat, quorum)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "minkowski", "cosine"])
def test_other_flat_metrics_agree_with_enumeration(metric, seed):
    random = np.random.default_rng([seed, 300])
    k, width = 1 + seed % 3, 3
    points, labels = random.normal(size=(9, width)), np.arange(9) % 3
    inputs, weights, mixing = (
        random.normal(size=(3, width)),
        random.random(width) + 0.1,
        random.normal(size=(width, width)),
    )
    matrix, parameters = {
        "seuclidean": (np.diag(1 / weights), {"V": weights}),
        "minkowski": (np.diag(weights), {"w": weights}),
        "mahalanobis": (mixing @ mixing.T, {"VI": mixing @ mixing.T}),
        "cosine": (None, None),
    }[metric]
    scores, bounds = euclidean_scores(points, matrix), None
    if metric == "cosine":
        points[0] = 0  # at distance 1 from everything
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        scores = points / lengths.clip(1e-300), np.zeros(9)
        inputs[:, 0], bounds = abs(inputs[:, 0]) + 0.5, ([0.5, -np.inf, -np.inf], np.inf)
        bounds = (bounds[0], [np.inf] * 3)  # keeps clear of the origin, where everything ties
    algorithm = "brute" if metric == "cosine" or seed % 2 else "ball_tree"
    model = KNeighborsClassifier(k, metric=metric, metric_params=parameters, algorithm=algorithm)
    threat = Threat(NORMS[seed // 2 % 3], bounds=bounds)
    assert_exact(model.fit(points, labels), scores, labels, k, inputs, threat)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("priors", ["uniform", [0.7, 0.2, 0.1]])
def test_nearest_centroid_agrees_with_enumeration(priors, seed):
    random = np.random.default_rng([seed, 400])
    labels = np.arange(30) % 3
    points = (random.normal(size=(3, 4))[labels] + random.normal(size=(30, 4))) * [1, 10, 0.1, 1]
    model = NearestCentroid(priors=priors).fit(points, labels)
    scores = euclidean_scores(model.centroids_)
    if priors != "uniform":
        slopes, intercepts = euclidean_scores(
            model.centroids_, np.diag(model.within_class_std_dev_**-2)
        )
        scores = slopes, intercepts + np.log(priors)
    threat = Threat(NORMS[seed % 3], target=[None, 2][seed % 2])
    assert_exact(model, scores, np.arange(3), 1, points[:4], threat)
