"""The readers for scikit-learn's `MLPClassifier` and `MLPRegressor`."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from standoff._core.errors import Unsupported
from standoff._families.networks.form import Network
from standoff._families.networks.functions import RELU, SIGMOID, TANH
from standoff._families.networks.graph import Affine, Graph
from standoff._families.networks.read.builder import Builder, Tensor
from standoff._preprocess.links import Function, Overflow
from standoff._preprocess.outputs import OutputMap, predictions
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.probes import is_single, real_scores, require_agreement

_KINDS = {"relu": RELU, "logistic": SIGMOID, "tanh": TANH}


def read_perceptron(model: Any, preprocess: Preprocessing) -> Network:
    binary = model.out_activation_ == "logistic"
    if binary and (model.n_outputs_ > 1 or len(model.classes_) != 2):
        raise Unsupported("an MLPClassifier that does not give one of several labels to a row")
    graph, narrow = _layers(model, preprocess)
    form = Network(
        inputs=preprocess.inputs,
        graph=graph,
        contrast=np.ones(1) if binary else None,
        slack=32 * graph.unit,  # scores this close can have the same probability
        single=narrow,
        classes=model.classes_,
    )
    scores, features = _probed(graph, preprocess)
    ours = expit(np.hstack([-scores, scores])) if binary else softmax(scores, axis=1)
    allowed = (1e-3 if narrow else 1e-7) * (1 + abs(scores).max(axis=1, keepdims=True))
    require_agreement(ours, real_scores(features, model.predict_proba), allowed)
    return form.named()


def read_perceptron_regressor(model: Any, preprocess: Preprocessing, column: int) -> Network:
    if model.out_activation_ not in ("identity", "exp"):
        raise Unsupported(f"an MLPRegressor that ends in {model.out_activation_!r}")
    graph, narrow = _layers(model, preprocess)
    link = (
        Function("exp", graph.unit) if model.out_activation_ == "exp" else Overflow(graph.unit),
    )
    output_map, (scores, features) = OutputMap(link), _probed(graph, preprocess)
    allowed = (1e-3 if narrow else 1e-7) * (abs(scores).max() + abs(model.intercepts_[-1]).max())
    output_map.require_agreement(scores[:, column], allowed, predictions(model, features, column))
    return Network(
        inputs=preprocess.inputs,
        graph=graph,
        contrast=np.eye(model.n_outputs_)[column],
        output_map=output_map,
        single=narrow,
        classes=np.arange(2),
    ).named()


def _probed(graph: Graph, preprocess: Preprocessing) -> tuple[np.ndarray, Any]:
    """Return the graph's outputs for some rows, and those rows as the model is given them."""
    (points, features), inputs = preprocess.probed, preprocess.inputs
    return graph.run(points.clip(inputs.floor, inputs.ceiling))[0], features


def _layers(model: Any, preprocess: Preprocessing) -> tuple[Graph, bool]:
    """Return the graph, and whether any of it is in float32."""
    inputs = preprocess.inputs
    single = is_single(preprocess, model.coefs_[0].dtype.itemsize < 8)
    builder = Builder(preprocess.space.width, 2.0**-24 if single else 2.0**-53)
    x = Tensor(0, (1, preprocess.space.width))
    if not inputs.is_identity:
        matrix, errors = (sparse.csr_array(part.T) for part in (inputs.matrix, inputs.errors))
        layer = Affine(
            sources=(0,),
            matrix=matrix,
            bias=inputs.offset,
            errors=errors,
            error_offset=inputs.error_offset,
        )
        x = builder.affine(layer)
    for depth, (weights, bias) in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
        if depth and model.activation != "identity":
            x = builder.activated(x, _KINDS[model.activation])
        x = builder.dense(x, weights, bias)
    return builder.graph(x), single or inputs.dtype == np.float32
