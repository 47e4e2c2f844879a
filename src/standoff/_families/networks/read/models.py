"""Recognising the networks of other libraries, without importing any that the caller has not."""

import sys
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import StandoffError
from standoff._domains.table import Table
from standoff._families.networks.read.onnx_model import OnnxModel
from standoff._families.networks.read.onnx_sessions import proto_of
from standoff._families.networks.read.probabilities import (
    note_threshold,
    probe_count,
    require_evident_label,
)


def runnable(model: Any, X: Any, output: str | int | None, threshold: float | None) -> Any:
    """Return a module or an ONNX model as a classifier of rows like these; any other as it is."""
    if _is_a(model, "onnx", "ModelProto"):
        model = OnnxModel(model)
    elif _is_a(model, "onnxruntime", "InferenceSession"):
        model = OnnxModel(proto_of(model), model)
    if not (isinstance(model, OnnxModel) or _is_a(model, "torch.nn", "Module")):
        if output is not None:
            raise StandoffError(
                "output chooses among the outputs of a PyTorch module or an ONNX model, but model "
                f"is a {type(model).__name__}. Leave it out."
            )
        return model
    data = Table(X).data
    shape, rows = data.shape[1:], _some_rows(data)
    if isinstance(model, OnnxModel):
        model = model.predicting(output, threshold is not None).for_rows(shape)
    else:
        from standoff._families.networks.read.torch_module import TorchModule

        model = TorchModule(model, shape, output)
        model.require_same_call(rows)
    if threshold is not None:
        note_threshold(model, rows, threshold)
    elif not model.labels_itself:
        require_evident_label(model, rows)
    return model


def _some_rows(data: Any) -> np.ndarray:
    """Return a few rows from all over the table."""
    some = data[:: max(1, -(-data.shape[0] // probe_count(data.shape[1:])))]
    return some.toarray() if sparse.issparse(some) else np.asarray(some)


def _is_a(model: Any, library: str, kind: str) -> bool:
    return isinstance(model, getattr(sys.modules.get(library), kind, ()))
