"""Sparse rows with unsorted or repeated entries get a true bound, or a note with the remedy."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.pipeline import make_pipeline

from standoff import measure
from tests.oracles.promises import assert_promises

POINTS, INPUT = np.array([[1.0, 2.0], [4.0, 0.5]]), np.array([[1.0, 1.5]])


def unsorted(rows):
    count = len(rows)
    return sparse.csr_matrix((rows[:, ::-1].ravel(), [1, 0] * count, 2 * np.arange(count + 1)))


def repeated(rows):
    halves, count = np.repeat(rows / 2, 2), len(rows)
    return sparse.csr_matrix((halves, [0, 0, 1, 1] * count, 4 * np.arange(count + 1)))


@pytest.mark.parametrize("side", ["training rows", "inputs"])
@pytest.mark.parametrize("spoil", [unsorted, repeated])
@pytest.mark.parametrize("metric", ["minkowski", "euclidean", "cosine", "l2", "manhattan"])
def test_only_metrics_made_of_products_are_proven_on_unsorted_rows(metric, spoil, side):
    points, row = (spoil(POINTS), INPUT) if side == "training rows" else (POINTS, spoil(INPUT))
    model = KNeighborsClassifier(1, metric=metric).fit(points, [0, 1])
    result = measure(model, row, queries=50)
    if spoil is repeated or metric in ("l2", "manhattan"):
        assert (result.lower[0], result.status[0]) == (0, "unsupported")
        assert f"{side} with {spoil.__name__} entries" in result.note[0]
        assert "sum_duplicates()" in result.note[0]
    else:
        assert_promises(result, model)
        assert result.lower[0] == pytest.approx(measure(model.fit(POINTS, [0, 1]), INPUT).lower[0])


@pytest.mark.filterwarnings("ignore")
def test_centroids_are_not_proven_on_unsorted_inputs():
    model = NearestCentroid(metric="manhattan").fit(POINTS, [0, 1])
    assert "unsorted" in measure(model, unsorted(INPUT), queries=50).note[0]


def test_a_pipeline_can_unsort_its_rows():
    swap = make_column_transformer(("passthrough", [1, 0]), sparse_threshold=1.0)
    model = make_pipeline(swap, KNeighborsClassifier(1, metric="manhattan"))
    model.fit(sparse.csr_matrix(np.vstack([POINTS, [0, 0]])), [0, 1, 1])
    model[-1]._fit_X.sort_indices()
    assert "a pipeline" in measure(model, sparse.csr_matrix(INPUT), queries=50).note[0]


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_tf_idf_rows_are_proven_and_left_as_they_are(metric):
    words = np.random.default_rng(0).integers(0, 20_000, (500, 30))
    rows = TfidfVectorizer().fit_transform(" ".join(f"w{i}" for i in text) for text in words)
    model = KNeighborsClassifier(1, metric=metric).fit(rows[:498], np.arange(498) % 2)
    order, inputs = model._fit_X.indices.copy(), rows[498:]
    result = measure(model, inputs, timeout=None)
    assert_promises(result, model)
    assert result.exact.all()
    assert not inputs.has_sorted_indices
    np.testing.assert_array_equal(model._fit_X.indices, order)


def test_a_float32_sum_over_sparse_columns_drops_small_terms():
    # Added to 1 in float32, each small entry is lost, so the first row seems the nearer.
    points = np.zeros((2, 2001), np.float32)
    points[0], points[:, 0] = 5e-8, [1, -1.00005]
    model = KNeighborsClassifier(1, metric="manhattan").fit(sparse.csr_matrix(points), [0, 1])
    row = np.zeros((1, 2001), np.float32)
    row[0, 0] = -4e-5
    result = measure(model, row, threat="l1", queries=20)
    row[0, 0] = -2e-5
    assert model.predict(row)[0] == result.label[0] or result.lower[0] <= 2e-5
