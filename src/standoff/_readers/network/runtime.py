"""A network of another library, as a classifier that is labelled by its largest output."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, log_softmax, logit, softmax

from standoff._core.errors import StandoffError, Unsupported
from standoff._forms.network.form import Network
from standoff._forms.network.graph import Graph, Pullback
from standoff._readers.network.builder import Builder, Tensor
from standoff._readers.pipeline import Front
from standoff._readers.weights import require_agreement

_HEADS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "": lambda scores: scores,
    "sigmoid": expit,
    "softmax": lambda scores: softmax(scores, axis=1),
    "log_softmax": lambda scores: log_softmax(scores, axis=1),
}
_PROBED_CELLS = 1 << 18
_STRETCHES = np.array([[1000.0], [-1000.0], [1000.0], [-1000.0], [30.0], [-30.0]])


class Runtime(ABC):
    """A single output is cut as a logit, at 0, unless it comes from a sigmoid."""

    shape: tuple[int, ...]  # of one row
    single: bool
    classes_: np.ndarray
    runs_itself = False
    head = ""  # the last step, if it is a softmax, its logarithm, or a single output's sigmoid
    differentiate: Callable[[np.ndarray], tuple[np.ndarray, Pullback]] | None = None

    @abstractmethod
    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """Return (rows, outputs)."""

    @abstractmethod
    def traced(self) -> tuple[Builder, Tensor]:
        """Return the layers, or raise `Unsupported`."""

    def weights_name(self) -> str:
        """Return a fingerprint of the stored numbers, for a network that cannot be read."""
        return ""

    def decision_function(self, X: Any) -> np.ndarray:
        rows = X.toarray() if sparse.issparse(X) else np.asarray(X)
        return self.outputs(rows.reshape(len(rows), *self.shape))

    def predict(self, X: Any) -> np.ndarray:
        outputs = self.decision_function(X)
        if np.isnan(outputs).any():
            raise ValueError("an output is NaN")
        if outputs.shape[1] == 1:
            return self.classes_[(outputs[:, 0] > 0.5 * (self.head == "sigmoid")).astype(int)]
        return self.classes_[outputs.argmax(axis=1)]


def read_runtime(model: Runtime, front: Front, threshold: float | None) -> Network:
    if not front.inputs.is_identity:
        raise Unsupported("a network that is given text or missing values")
    count = model.outputs(np.zeros((1, *model.shape))).shape[1]
    form = Network(
        inputs=front.inputs,
        graph=None,
        differentiate=model.differentiate,
        runs_itself=model.runs_itself,
        single=model.single or front.inputs.dtype == np.float32,
        classes=model.classes_,
    )
    try:
        builder, output = model.traced()
        output = builder.without_sigmoid(output)
        if count == 1 and (output.head == "sigmoid") != (model.head == "sigmoid"):
            raise Unsupported("a sigmoid that is followed by other steps")
        graph = builder.graph(output)
        require_same_outputs(model, graph, output.head, front.probes(front.inputs.unreadable))
        rule = _rule(output.head, count, threshold, graph.unit)
        return replace(form, graph=graph, **rule).named()
    except Unsupported as cause:
        if model.differentiate is None:
            raise
        rule = _rule(model.head, count, threshold, 0.0)
        return replace(form, unproven=str(cause), weights_name=model.weights_name(), **rule).named()


def require_same_outputs(model: Runtime, graph: Graph, head: str, rows: np.ndarray) -> None:
    """Compare a reading with the model, on these rows and far from them.

    Operations on the batch as a whole, and anything else that a trace misses, show here.
    """
    near = rows[: max(2, _PROBED_CELLS // prod(model.shape))]
    far = near[: len(_STRETCHES)] * _STRETCHES[: len(near)]
    # Far rows round more coarsely, and say nothing once they overflow.
    # A branch on the batch's first row shows only when that row is far, so each also goes alone.
    for some, leeway in ((near, 1), (far, 30), *((row[None], 30) for row in far)):
        with np.errstate(all="ignore"):
            scores, real = graph.run(some)[0], model.decision_function(some)
            ours = _HEADS[head](scores)
        allowed = leeway * (1e-3 if model.single else 1e-8) + 2 * graph.coarseness
        allowed *= 1 + abs(scores).max(axis=1, keepdims=True)
        kept = np.isfinite(real).all(axis=1) | (some is near)
        require_agreement(ours[kept], real[kept], allowed[kept])


def _rule(head: str, count: int, threshold: float | None, unit: float) -> dict[str, Any]:
    """Say how the label follows from the scores that are given to the head."""
    if threshold is None and count > 1:
        return {"slack": 64 * unit * bool(head)}  # scores this close can have the same probability
    cut = 0.5 * (head == "sigmoid") if threshold is None else threshold
    contrast = np.array([-1.0 * bool(head), 1.0][-count:])
    if not head:
        return {"contrast": contrast, "cut": cut, "slack": 2 * unit * abs(cut)}
    with np.errstate(all="ignore"):
        chance = np.exp(cut) if head == "log_softmax" else cut
        leads = logit(chance + np.array([-64, 0, 64]) * unit)
    if not np.isfinite(leads).all():
        raise Unsupported(f"a threshold of {cut:g}, which only rounding reaches")
    return {"contrast": contrast, "cut": float(leads[1]), "slack": float(np.ptp(leads))}


def wrong_shape(given: tuple[int, ...], expected: str) -> StandoffError:
    return StandoffError(
        f"Each row of X has the shape {given}, but the network takes {expected}. "
        "Reshape or transpose X, with one row for each input."
    )
