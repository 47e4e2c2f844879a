"""Recognising the networks of other libraries, without importing any that the caller has not.

Scores and probabilities give a label in different ways, so a reading needs evidence. A single
output is cut at 0 only if it is seen to be a logit. A probability of any making is asked about,
also in a module that cannot be traced.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import StandoffError
from standoff._domains.layout import Layout, has_parts
from standoff._domains.table import Table, from_tensor
from standoff._families.networks.read.onnx_model import OnnxModel, inputs_of, proto_of
from standoff._families.networks.read.runtime import Runtime

_PROBES, _PROBED_CELLS = 32, 1 << 17
_FACTORS = (1.0, -1.0, 30.0, -30.0, 1000.0, -1000.0)
_ROUNDING = 0.01  # by which a probability, even in half precision, may leave its range


def layout_of(model: Any, X: Any) -> Layout | None:
    """Return how `X` holds several inputs, if it does.

    A tuple of arrays of one shape is a tuple of rows, unless the model needs more than one input.
    """
    if not has_parts(X):
        return None
    is_module = _is_a(model, "torch.nn", "Module")
    is_session = _is_a(model, "onnxruntime", "InferenceSession")
    if not (is_module or is_session or _is_a(model, "onnx", "ModelProto")):
        if isinstance(X, Mapping):
            raise StandoffError(
                "X is a dict, which is for the inputs of a PyTorch module or an ONNX model, but "
                f"model is a {type(model).__name__}. Pass an array or a DataFrame."
            )
        return None
    if isinstance(X, Mapping) or len({tuple(part.shape) for part in X}) > 1:
        return Layout.of(X)
    if is_module:
        from standoff._families.networks.read.torch_module import lacks_arguments

        needs_several = lacks_arguments(model, from_tensor(X[0])[None])
    else:
        needs_several = len(model.get_inputs() if is_session else inputs_of(model.graph)) > 1
    return Layout.of(X) if needs_several else None


def runnable(
    model: Any,
    X: Any,
    output: str | int | None,
    threshold: float | None,
    layout: Layout | None = None,
) -> Any:
    """Return a module or an ONNX model as a classifier of rows like these; any other as it is.

    With a `layout`, the rows are flat.
    """
    if not is_network(model):
        if output is not None:
            raise StandoffError(
                "output chooses among the outputs of a PyTorch module or an ONNX model, but model "
                f"is a {type(model).__name__}. Leave it out."
            )
        return model
    if output is None and threshold is None:
        require_no_predict(model)
    model, rows = (
        as_runtime(model, X, output, threshold is not None, layout),
        _some_rows(Table(X).data),
    )
    if threshold is not None:
        _note_threshold(model, rows, threshold)
    elif not model.labels_itself:
        _require_evident_label(model, rows)
    return model


def is_network(model: Any) -> bool:
    kinds = ("onnx", "ModelProto"), ("onnxruntime", "InferenceSession"), ("torch.nn", "Module")
    return isinstance(model, OnnxModel) or any(_is_a(model, *kind) for kind in kinds)


def as_runtime(model: Any, X: Any, output: Any, by_scores: bool, layout: Layout | None) -> Runtime:
    """Return what runs a module or an ONNX model on rows like these."""
    data = Table(X).data
    if _is_a(model, "onnx", "ModelProto"):
        model = OnnxModel(model)
    elif _is_a(model, "onnxruntime", "InferenceSession"):
        model = OnnxModel(proto_of(model), model)
    if isinstance(model, OnnxModel):
        return model.predicting(output, by_scores).for_rows(data.shape[1:], layout)
    from standoff._families.networks.read.torch_module import SeveralInputs, TorchModule

    module = TorchModule(SeveralInputs(model, layout) if layout else model, data.shape[1:], output)
    module.require_same_call(_some_rows(data))
    return module


def require_no_predict(model: Any) -> None:
    if _is_a(model, "torch.nn", "Module") and callable(getattr(model, "predict", None)):
        raise StandoffError(
            "The module has a predict method, which may decide otherwise than the largest "
            "output of forward. To measure forward, pass torch.nn.Sequential(model), or give "
            "threshold=. To attack predict itself, pass a function that calls it."
        )


def _some_rows(data: Any) -> np.ndarray:
    """Return a few rows from all over the table."""
    some = data[:: max(1, -(-data.shape[0] // _probe_count(data.shape[1:])))]
    return some.toarray() if sparse.issparse(some) else np.asarray(some)


def _is_a(model: Any, library: str, kind: str) -> bool:
    return isinstance(model, getattr(sys.modules.get(library), kind, ()))


def _probe_count(shape: tuple[int, ...]) -> int:
    return int(np.clip(_PROBED_CELLS // max(prod(shape), 1), 1, _PROBES))


def _require_evident_label(model: Runtime, rows: np.ndarray) -> None:
    """Ask for `threshold=` where the largest output, or the sign of the only one, may be wrong."""
    if model.last_step in ("softmax", "dense") and model.output_count > 1:
        return
    if model.head or (model.is_logits and model.last_step != "sigmoid"):
        return
    if model.output_count == 1 and not _is_score(model, rows):
        raise StandoffError(
            "The network has one output, which was not seen on both sides of 0, so it may be a "
            "probability. Say where it is cut with threshold= (--threshold on the command line): "
            "0.5 for a probability, or 0 for a logit. For a regressor, tolerance= will do too."
        )
    if model.output_count > 1 and _are_separate_probabilities(model, rows):
        raise StandoffError(
            f"The network's {model.output_count} outputs look like separate probabilities, as for "
            "several labels at once. Say where each is cut with threshold= (--threshold on the "
            "command line). If the label is the largest, leave out the last sigmoid."
        )


def _note_threshold(model: Runtime, rows: np.ndarray, threshold: float) -> None:
    """Take the model for multi-label, unless its outputs are the shares of exclusive classes."""
    if model.output_count == 1 or model.head:
        return
    if _always(model, rows, _sum_to_one) or _always(model, rows, lambda y: _sum_to_one(np.exp(y))):
        return
    if 0 < threshold < 1 and not _are_separate_probabilities(model, rows):
        raise StandoffError(
            f"threshold={threshold:g} looks like a probability, but the network's "
            f"{model.output_count} outputs are scores. End it in a softmax for exclusive classes, "
            "or in a sigmoid for several labels at once."
        )
    model.note_multilabel(threshold)


def _is_score(model: Runtime, rows: np.ndarray) -> bool:
    low = high = 0.0
    for outputs in _probed(model, rows):
        low, high = outputs.min(initial=low), outputs.max(initial=high)
        largest = max(-low, high)
        if min(-low, high) > _ROUNDING * min(largest, 1.0):
            return True
        if model.last_step == "dense" and largest > 1 + _ROUNDING:
            return True
    return False


def _are_separate_probabilities(model: Runtime, rows: np.ndarray) -> bool:
    return model.last_step == "sigmoid" or (
        _always(model, rows, lambda y: abs(y - 0.5) <= 0.5 + _ROUNDING)
        and not _always(model, rows, _sum_to_one)
    )


def _sum_to_one(outputs: np.ndarray) -> np.ndarray:
    return abs(outputs.sum(axis=1) - 1) <= _ROUNDING


def _always(model: Runtime, rows: np.ndarray, holds: Callable[[np.ndarray], np.ndarray]) -> bool:
    with np.errstate(over="ignore"):
        return all(holds(outputs).all() for outputs in _probed(model, rows))


def _probed(model: Runtime, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the finite outputs for these rows and for noise, then for both ever farther out."""
    noise = np.random.default_rng(0).standard_normal((_probe_count(model.shape), *model.shape))
    for factor in _FACTORS:
        for points in (rows, noise):
            try:
                outputs = model.decision_function(points * factor).astype(float)
            except Exception:  # a model may refuse rows that it was never meant for
                continue
            yield outputs[np.isfinite(outputs).all(axis=1)]
