"""Deciding a VNN-LIB property of an ONNX network. onnxruntime confirms each counterexample."""

from functools import partial
from itertools import cycle, islice

import numpy as np

from standoff._core.box_property import BoxProperty, Verdict
from standoff._core.clock import clock
from standoff._core.errors import MISREAD, Unsupported
from standoff._core.workers import Workers
from standoff._families.networks.read.onnx_model import OnnxModel
from standoff._families.networks.solve.properties import decide

_DIGITS = (12, 7, 6, 5, 4, 3, 2, 1, 0)


def verify(model: OnnxModel, boxes: list[BoxProperty], seconds: float, n_jobs: int = -1) -> Verdict:
    with Workers(n_jobs) as workers:
        deadline, graph, head, unproven = clock() + seconds, None, "", ""
        try:
            builder, output = model.traced()
            if output.size != model.output_count:
                raise Unsupported(MISREAD)
            graph, head = builder.graph(output), output.head
            if boxes:
                model.require_same_outputs(graph, head, _samples(boxes))
        except Unsupported as cause:
            unproven = str(cause)
        confirm, outputs = partial(_confirm, model), model.decision_function
        return decide(graph, head, boxes, confirm, deadline, workers, outputs, unproven)


def _samples(boxes: list[BoxProperty]) -> np.ndarray:
    """Return a few points of the boxes, short of any that would overflow."""
    some = list(islice(cycle(boxes), 8))
    low, high = np.clip([[box.low for box in some], [box.high for box in some]], -1e9, 1e9)
    return low + (high - low) * np.random.default_rng(0).random(low.shape)


def _confirm(model: OnnxModel, box: BoxProperty, point: np.ndarray) -> Verdict | None:
    """Return "sat" if a rounding of the point, with onnxruntime's outputs, meets the property."""
    with np.errstate(all="ignore"):
        roundings = [point.astype(model.dtype)]
        if any(constraint.relation == "=" for constraint in box.written):
            # A search ends only near an equality. Short decimals often meet it.
            roundings += [point.astype(float).round(digits) for digits in _DIGITS]
        for inputs in filter(None, map(box.decimals, roundings)):
            outputs = model.decision_function(np.array([inputs], float))[0]
            if box.is_met(inputs, outputs):
                return Verdict("sat", inputs, outputs)
    return None
