"""What cannot be reasoned about is named, proves nothing, and gets a searched witness."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.neighbors import KNeighborsClassifier

from standoff import Threat, check, measure
from tests.oracles.promises import assert_promises


class Contrary(KNeighborsClassifier):
    def predict(self, X):
        return 2 - super().predict(X)


def taxicab(first, second):
    return np.abs(first - second).sum()


@pytest.mark.parametrize(
    ("model", "norm", "named"),
    [
        (KNeighborsClassifier(1, metric=taxicab), "l2", "a callable metric"),
        (KNeighborsClassifier(3, metric="canberra"), "l1", "'canberra'"),
        (KNeighborsClassifier(3, weights=np.ones_like), "l2", "callable weights"),
        (KNeighborsClassifier(3, metric="cosine"), "l0", "'l0'"),
        (KNeighborsClassifier(1, metric="p", metric_params={"w": [0.1] * 4}), "l2", "k-d tree"),
        (Contrary(1), "linf", "Contrary"),
        (GaussianProcessClassifier(optimizer=None), "l2", "GaussianProcessClassifier"),
    ],
)
def test_an_unknown_part_is_named_and_still_attacked(model, norm, named, blobs):
    points, labels, inputs = blobs
    model.fit(points[:30], labels[:30])
    result = measure(model, inputs, threat=Threat(norm, bounds=(0, 1)), queries=400)
    assert_promises(result, model)
    assert np.isfinite(result.upper).all()
    assert (result.lower == 0).all()
    assert set(result.status) == {"unsupported"}
    assert set(result.evidence) == {"none"}
    assert all(named in note for note in result.note)
    assert check(result, model) == (0, len(result))


def test_a_precomputed_metric_is_named():
    distances = np.abs(np.arange(4.0) - np.arange(4.0)[:, None])
    model = KNeighborsClassifier(1, metric="precomputed").fit(distances, [0, 0, 1, 1])
    result = measure(model, distances, threat=Threat(bounds=(0, None)), queries=200)
    assert_promises(result, model)
    assert "'precomputed'" in result.note[0]


@pytest.mark.parametrize(
    ("norm", "distance"), [("l2", 0.2), ("linf", 1 / 7), ("l1", 0.25), ("l0", 1)]
)
def test_a_flat_boundary_is_nearly_reached_within_the_queries(norm, distance):
    asked = []

    def model(rows):
        asked.append(len(rows))
        return (rows @ [3, 4, 0] > 1).astype(int)

    result = measure(model, np.zeros((1, 3)), threat=norm, queries=3000)
    assert sum(asked) == result.queries[0] <= 3000
    assert distance <= result.upper[0] <= 1.15 * distance


def test_finding_nothing_proves_nothing():
    result = measure(lambda rows: np.zeros(len(rows), int), [[1.0, 2.0]], queries=300)
    assert (result.lower[0], result.upper[0], result.verdict(1.0)[0]) == (0, np.inf, "open")


def test_a_start_leads_to_a_flip_that_chance_would_miss():
    def model(rows):
        return np.where(np.abs(rows - 7).max(axis=1) < 0.01, "in", "out")

    result = measure(model, np.zeros((1, 5)), starts=np.full((1, 5), 7.0), queries=500)
    assert result.witness_label[0] == "in"
