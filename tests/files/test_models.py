import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.neighbors import (
    VALID_METRICS,
    KernelDensity,
    KNeighborsClassifier,
    NearestCentroid,
    RadiusNeighborsClassifier,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff import StandoffError
from standoff._io.models import load_model

X = np.random.default_rng(0).random((40, 2))
y = np.where(X[:, 0] > X[:, 1], "right", "left")
METRIC_PARAMS = {
    "seuclidean": {"V": np.array([1.0, 2.0])},
    "mahalanobis": {"VI": np.array([[2.0, 1.0], [1.0, 2.0]])},
}


@pytest.mark.parametrize(
    "model",
    [
        *(
            KNeighborsClassifier(
                3, algorithm=tree, leaf_size=2, metric=name, metric_params=METRIC_PARAMS.get(name)
            )
            for tree in ("kd_tree", "ball_tree")
            for name in VALID_METRICS[tree]
            if name != "pyfunc"
        ),
        KNeighborsClassifier(p=3, metric_params={"w": np.array([1.0, 2.0])}),
        KNeighborsClassifier(metric="cosine", weights="distance"),
        NearestCentroid(),
        RadiusNeighborsClassifier(0.5),
        make_pipeline(StandardScaler(), KNeighborsClassifier()),
    ],
)
def test_neighbour_models_predict_the_same_after_a_trip(model, reload):
    assert_array_equal(reload(model.fit(X, y)).predict(X + 0.1), model.predict(X + 0.1))


@pytest.mark.parametrize("rows", [np.float32(X), np.uint8(X * 255), sparse.csr_array(X)])
def test_other_kinds_of_training_rows(rows, reload):
    assert_array_equal(reload(KNeighborsClassifier(1).fit(rows, y)).predict(rows), y)


def test_our_own_estimator_is_trusted(reload):
    model = standoff.KLNeighborsClassifier(5, 5, abstain_label="unsure").fit(X, y)
    assert_array_equal(reload(model).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ([DecisionTreeClassifier().fit(X, y).tree_], "decision tree outside its estimator"),
        (make_pipeline(FunctionTransformer(partial(np.add, 1))), "functools.partial"),
        (KNeighborsClassifier(weights=np.linalg.norm), r"'numpy\.linalg\.norm'"),
        (KernelDensity().fit(X), "search tree outside a neighbours model"),
        (KNeighborsClassifier().fit(X, np.c_[y, y]), "several labels per row"),
        ({"weights": 1}, "holds a dict"),
    ],
)
def test_anything_else_is_refused_by_name(model, message, reload):
    with pytest.raises(StandoffError, match=message):
        reload(model)


def test_a_pickle_is_refused_with_advice(tmp_path):
    (tmp_path / "model.skops").write_bytes(pickle.dumps(KNeighborsClassifier()))
    with pytest.raises(StandoffError, match=r"pickle.*skops\.io\.dump"):
        load_model(tmp_path / "model.skops")


def with_field(nodes, name, position, value):
    nodes[name][position] = value
    return nodes


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
@pytest.mark.parametrize(
    ("slot", "damage"),
    [
        (0, lambda rows: rows + 1),
        (1, lambda order: order + 1),
        (2, lambda nodes: with_field(nodes, "idx_end", -1, 99)),
        (2, lambda nodes: with_field(nodes, "idx_start", 3, -1)),
        (2, lambda nodes: with_field(nodes, "is_leaf", -1, 0)),
        (3, lambda bounds: bounds[:, :1].copy()),
        (6, lambda node_count: node_count + 2),
    ],
)
def test_a_damaged_tree_is_refused_wherever_it_sits(algorithm, slot, damage, reload):
    model = KNeighborsClassifier(algorithm=algorithm, leaf_size=2).fit(X, y)
    state = list(model._tree.__getstate__())
    state[slot] = damage(state[slot])
    model._tree.__setstate__(tuple(state))
    with pytest.raises(StandoffError, match="search tree does not match"):
        reload(make_pipeline(model))


def test_stray_label_and_column_indices_are_refused(reload):
    model = KNeighborsClassifier().fit(sparse.csr_array(X), y)
    model._y[0] = 2
    with pytest.raises(StandoffError, match="not one of its classes"):
        reload(model)
    model._fit_X.indices[0] = 2
    with pytest.raises(StandoffError, match="indices must be < 2"):
        reload(model)
