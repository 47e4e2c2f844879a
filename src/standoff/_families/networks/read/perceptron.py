"""The reader for scikit-learn's `MLPClassifier`."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from standoff._core.errors import Unsupported
from standoff._families.networks.form import Network
from standoff._families.networks.functions import RELU, SIGMOID, TANH
from standoff._families.networks.graph import Affine
from standoff._families.networks.read.builder import Builder, Tensor
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.probes import is_single, real_scores, require_agreement

_KINDS = {"relu": RELU, "logistic": SIGMOID, "tanh": TANH}


def read_perceptron(model: Any, preprocess: Preprocessing) -> Network:
    binary = model.out_activation_ == "logistic"
    if binary and (model.n_outputs_ > 1 or len(model.classes_) != 2):
        raise Unsupported("an MLPClassifier that does not give one of several labels to a row")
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
    graph = builder.graph(x)
    narrow = single or inputs.dtype == np.float32
    form = Network(
        inputs=inputs,
        graph=graph,
        contrast=np.ones(1) if binary else None,
        slack=32 * graph.unit,  # scores this close can have the same probability
        single=narrow,
        classes=model.classes_,
    )
    points, features = preprocess.probed
    scores, _ = graph.run(points.clip(inputs.floor, inputs.ceiling))
    ours = expit(np.hstack([-scores, scores])) if binary else softmax(scores, axis=1)
    allowed = (1e-3 if narrow else 1e-7) * (1 + abs(scores).max(axis=1, keepdims=True))
    require_agreement(ours, real_scores(features, model.predict_proba), allowed)
    return form.named()
