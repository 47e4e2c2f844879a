"""Writing a stack of PyTorch layers as an ONNX model."""

import json
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from standoff._families.networks.read.onnx_model import CLASSES_KEY

_OPSET, _FORMAT = 17, 8


def exported(
    layers: nn.Sequential, shape: tuple[int, ...], classes: list[Any], preprocess: list[Any]
) -> Any:
    """Return a model for rows of this shape. `preprocess` lists steps, as `_step` gives them."""
    nodes, tensors, value = list[Any](), list[Any](), "rows"
    for place, (operator, arrays, options) in enumerate([*preprocess, *map(_step, layers)]):
        names = [f"{operator}{place}.{k}" for k in range(len(arrays))]
        tensors += map(numpy_helper.from_array, arrays, names)
        nodes.append(helper.make_node(operator, [value, *names], [f"{operator}{place}"], **options))
        value = nodes[-1].output[0]
    nodes[-1].output[0] = "scores"
    rows = helper.make_tensor_value_info("rows", TensorProto.FLOAT, ["rows", *shape])
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["rows", len(classes)])
    model = helper.make_model(
        helper.make_graph(nodes, "network", [rows], [scores], tensors),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_FORMAT,
        producer_name="standoff",
    )
    helper.set_model_props(model, {CLASSES_KEY: json.dumps(classes)})
    return model


def _step(layer: nn.Module) -> tuple[str, list[np.ndarray], dict[str, Any]]:
    """Return a layer's operator, its stored inputs and its attributes."""
    arrays = [parameter.detach().cpu().numpy() for parameter in layer.parameters()]
    match layer:
        case nn.Conv2d():
            return "Conv", arrays, {"strides": layer.stride, "pads": layer.padding * 2}
        case nn.Linear():
            return "Gemm", arrays, {"transB": 1}
        case nn.MaxPool2d() | nn.AvgPool2d():
            operator = "MaxPool" if isinstance(layer, nn.MaxPool2d) else "AveragePool"
            return (
                operator,
                [],
                {"kernel_shape": [layer.kernel_size] * 2, "strides": [layer.stride] * 2},
            )
    return {nn.ReLU: "Relu", nn.Flatten: "Flatten", nn.Dropout: "Identity"}[type(layer)], [], {}
