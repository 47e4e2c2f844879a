"""Deciding a VNN-LIB property of an ONNX network. onnxruntime confirms each counterexample."""

from functools import partial
from itertools import cycle, islice
from math import prod

import numpy as np

from standoff._core.box_property import BoxProperty, Verdict
from standoff._core.clock import clock
from standoff._core.errors import MISREAD, CheckFailed, Unsupported
from standoff._core.workers import Workers
from standoff._families.networks.box_specification import posed
from standoff._families.networks.check.checker import Replayer
from standoff._families.networks.check.graph_bounds import LayerBounds
from standoff._families.networks.flat_network import flatten
from standoff._families.networks.graph import Graph
from standoff._families.networks.read.onnx_model import OnnxModel
from standoff._families.networks.solve.properties import decide

_DIGITS = (12, 7, 6, 5, 4, 3, 2, 1, 0)


def verify(
    model: OnnxModel,
    boxes: list[BoxProperty],
    seconds: float,
    n_jobs: int = -1,
    arithmetic: str = "model",
    certifies: bool = False,
) -> Verdict:
    with Workers(n_jobs) as workers:
        deadline, confirm = clock() + seconds, partial(_confirm, model)
        graph, head, unproven = _reading(model, boxes, arithmetic)
        outputs = model.decision_function
        verdict = decide(
            graph, head, boxes, confirm, deadline, workers, outputs, unproven, certifies
        )
    return verdict._replace(arithmetic=arithmetic)


def check_verdict(verdict: Verdict, model: OnnxModel, boxes: list[BoxProperty]) -> None:
    """Raise `CheckFailed` unless the counterexample, or each box's proof, holds for these files."""
    if (inputs := verdict.inputs) is not None:
        if len(inputs) == prod(model.shape):
            outputs = model.decision_function(np.array([inputs], float))[0]
            if any(box.contains(inputs) and box.is_met(inputs, outputs) for box in boxes):
                return
        raise CheckFailed("The counterexample does not meet this property, on this network.")
    graph, head, unproven = _reading(model, boxes, verdict.arithmetic)
    try:
        if graph is None or unproven:
            raise Unsupported(unproven)
        graph, unsafe = posed(graph, head, boxes)
    except Unsupported as cause:
        raise CheckFailed(
            f"No proof can apply, since standoff cannot reason about {cause}."
        ) from None
    if verdict.proofs is None or len(verdict.proofs) != len(boxes):
        raise CheckFailed("The certificate is for a property with another number of input boxes.")
    replayer = Replayer(LayerBounds(graph), flatten(graph), None)
    for number, (box, own, proof) in enumerate(zip(boxes, unsafe, verdict.proofs, strict=True), 1):
        if proof is None or not replayer.box_holds(box.low, box.high, own, proof):
            raise CheckFailed(
                f"The certificate does not prove box {number} of this property, on this network. "
                "Do not rely on it; verify again."
            )


def _reading(
    model: OnnxModel, boxes: list[BoxProperty], arithmetic: str
) -> tuple[Graph | None, str, str]:
    """Return the graph, any softmax after it, and any part of the model that it leaves out."""
    graph, head = None, ""
    try:
        builder, output = model.traced()
        if output.size != model.output_count:
            raise Unsupported(MISREAD)
        graph, head = builder.graph(output), output.head
        if boxes:
            model.require_same_outputs(graph, head, _samples(boxes))
    except Unsupported as cause:
        return graph, head, str(cause)
    return graph.without_rounding() if arithmetic == "real" else graph, head, ""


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
