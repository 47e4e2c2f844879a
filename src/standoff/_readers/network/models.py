"""Recognising the networks of other libraries, without importing any that the caller has not."""

import sys
from typing import Any

from standoff._core.table import Table
from standoff._readers.network.onnx_model import OnnxModel, of_session


def runnable(model: Any, X: Any, output: str | int | None, threshold: float | None) -> Any:
    """Return a module or an ONNX model as a classifier of rows like these; any other as it is."""
    if _is_a(model, "onnx", "ModelProto"):
        model = OnnxModel(model)
    elif _is_a(model, "onnxruntime", "InferenceSession"):
        model = of_session(model)
    if isinstance(model, OnnxModel):
        return model.for_rows(Table(X).data.shape[1:])
    if "torch" in sys.modules and _is_a(model, "torch.nn", "Module"):
        from standoff._readers.network.torch_module import TorchModule

        return TorchModule(model, Table(X).data.shape[1:])
    return model


def _is_a(model: Any, library: str, kind: str) -> bool:
    return isinstance(model, getattr(sys.modules.get(library), kind, ()))
