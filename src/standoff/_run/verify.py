"""Deciding a VNN-LIB property of an ONNX network. onnxruntime confirms each counterexample."""

from functools import partial
from itertools import cycle, islice

import numpy as np

from standoff._core.box_property import BoxProperty, Verdict
from standoff._core.clock import clock
from standoff._core.errors import StandoffError, Unsupported
from standoff._core.workers import Workers
from standoff._families.networks.read.onnx_model import OnnxModel
from standoff._families.networks.solve.properties import decide


def verify(model: OnnxModel, boxes: list[BoxProperty], seconds: float, n_jobs: int = -1) -> Verdict:
    with Workers(n_jobs) as workers:
        deadline = clock() + seconds
        try:
            builder, output = model.traced()
            graph = builder.graph(output)
            if boxes:
                model.require_same_outputs(graph, output.head, _samples(boxes))
        except Unsupported as cause:
            raise StandoffError(
                f"standoff cannot reason about {cause}. Replace that layer."
            ) from None
        if output.head and not all(map(_only_compares_outputs, boxes)):
            raise StandoffError(
                "The network ends in a softmax, so the property can only compare one output "
                "with another. Export the network without its softmax."
            )
        return decide(graph, output.head, boxes, partial(_confirm, model), deadline, workers)


def _samples(boxes: list[BoxProperty]) -> np.ndarray:
    """Return a few points of the boxes, short of any that would overflow."""
    some = list(islice(cycle(boxes), 8))
    low, high = np.clip([[box.low for box in some], [box.high for box in some]], -1e9, 1e9)
    return low + (high - low) * np.random.default_rng(0).random(low.shape)


def _only_compares_outputs(box: BoxProperty) -> bool:
    are_pairs = (np.diff(box.constraints.indptr) == 2).all()
    return bool(are_pairs and not box.constraints.sum(axis=1).any() and not box.constants.any())


def _confirm(model: OnnxModel, box: BoxProperty, point: np.ndarray) -> Verdict | None:
    """Round a point into the box, and return "sat" if onnxruntime's outputs there are unsafe."""
    point = point.astype(model.dtype)
    point = np.where(point < box.low, np.nextafter(point, point + np.inf), point)
    point = np.where(point > box.high, np.nextafter(point, point - np.inf), point)
    inputs = point.astype(float).clip(box.low, box.high)  # where no float32 lies inside
    outputs = model.decision_function(inputs[None])
    return Verdict("sat", inputs, outputs[0]) if box.margins(outputs)[0].min() <= 0 else None
