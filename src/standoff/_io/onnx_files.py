"""ONNX model files. They hold a graph and numbers, and loading one runs no code of theirs."""

import os
from math import prod
from typing import Any

from standoff._core.errors import StandoffError
from standoff._core.extras import extra
from standoff._io.reading import MOST_CELLS, FilePath, read_bytes, reading

_MOST_NODES = 100_000


def is_onnx(path: FilePath) -> bool:
    """Go by the name, or else by the first field, which is the format's version."""
    if os.fspath(path).lower().endswith((".onnx", ".onnx.gz")):
        return True
    if not os.path.isfile(path):
        return False
    with reading(path, "a model"), open(path, "rb") as stream:
        return stream.read(1) == b"\x08"


def load_onnx(path: FilePath, as_network: bool = True) -> Any:
    """Read a model, with gzip or without, and any weights that it keeps in files beside it."""
    from standoff._families.networks.read.onnx_model import OnnxModel, inputs_of
    from standoff._families.onnx_ml.operators import require_sound_operators

    onnx = extra("onnx", "onnx")
    with reading(path, "an ONNX model"):
        proto = onnx.load_from_string(read_bytes(path))
        if not proto.graph.node:
            raise ValueError("it has no operators")
        _check_graph(proto.graph)
        _check_sizes(onnx.shape_inference.infer_shapes(proto, data_prop=True).graph)
        # The library refuses locations outside the model's own folder.
        onnx.load_external_data_for_model(proto, os.path.dirname(os.path.abspath(path)))
        if not as_network:  # a table needs pandas and scikit-learn, which `verify` does without
            from standoff._families.onnx_ml.model import OnnxTable, is_for_tables

            if is_for_tables(proto.graph):
                return OnnxTable.of(proto)
        require_sound_operators(proto)
        model = OnnxModel(proto)
        is_settled = model.is_sized or len(inputs_of(proto.graph)) > 1  # no data file has several
        return model.for_rows(model.shape) if is_settled else model


def _check_graph(graph: Any) -> None:
    if len(graph.node) > _MOST_NODES:
        raise StandoffError(f"It has more than {_MOST_NODES:,} operators. Give a smaller network.")
    known = {"", *(value.name for value in (*graph.input, *graph.initializer))}
    for place, node in enumerate(graph.node):
        where = f"Node {node.name or place} ({node.op_type})"
        if node.op_type in ("Loop", "Scan"):
            raise StandoffError(f"{where} is a loop, which might never end. Unroll it.")
        if missing := [name for name in node.input if name not in known]:
            raise StandoffError(
                f"{where} reads {missing[0]!r}, which nothing before it gives. Export it again."
            )
        known.update(node.output)


def _check_sizes(graph: Any) -> None:
    shapes = [(tensor.name, list(tensor.dims)) for tensor in graph.initializer]
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes.append((value.name, [side.dim_value for side in value.type.tensor_type.shape.dim]))
    for name, sides in shapes:
        if prod(max(side, 1) for side in sides) > MOST_CELLS:
            raise StandoffError(
                f"Its value {name!r} has the shape {tuple(sides)}, more than {MOST_CELLS:,} "
                "numbers. Give a smaller network."
            )
