"""A PyTorch or ONNX network as a classifier, and its reading as a `Network`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from scipy.special import expit, log_softmax, logit, softmax

from standoff._core.errors import MISREAD, StandoffError, Unsupported, listing
from standoff._families.networks.form import Network
from standoff._families.networks.graph import Graph, Pullback
from standoff._families.networks.read.builder import Builder, Tensor
from standoff._preprocess.links import Affine, Function, Overflow
from standoff._preprocess.outputs import OutputMap
from standoff._preprocess.probes import require_agreement

if TYPE_CHECKING:
    from standoff._preprocess.pipeline import Preprocessing

LOGITS = "logits"  # an output of this name holds class scores, whatever else there is

Key = str | int  # an output's name or, if it has none, its position

_HEADS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "": lambda scores: scores,
    "sigmoid": expit,
    "softmax": lambda scores: softmax(scores, axis=1),
    "log_softmax": lambda scores: log_softmax(scores, axis=1),
}
_PROBED_CELLS = 1 << 18
_FACTORS = np.array([[1000.0], [-1000.0], [1000.0], [-1000.0], [30.0], [-30.0]])


class Runtime(ABC):
    """The label is the largest output. A single one is cut at 0, or at 0.5 after a sigmoid.

    With `multilabel_`, each output has its own label: 1 where it is at least `cut`.
    """

    shape: tuple[int, ...]  # of one row
    single: bool
    classes_: np.ndarray
    output_count: int
    runs_itself = False
    labels_itself = False  # the network ends in a label, which follows from the outputs here
    is_logits = False  # by its name
    multilabel_ = False
    cut: float | None = None
    last_step = ""  # "dense", "sigmoid", "softmax" or "log_softmax", less any change of shape
    head = ""  # the last step, if it is a softmax, its logarithm, or a sigmoid that is cut
    differentiate: Callable[[np.ndarray], tuple[np.ndarray, Pullback]] | None = None

    @abstractmethod
    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """Return (rows, outputs)."""

    @abstractmethod
    def traced(self) -> tuple[Builder, Tensor]:
        """Return the layers, or raise `Unsupported`."""

    @abstractmethod
    def weights_name(self) -> str:
        """Return a fingerprint of the stored numbers, for a network that gets no bound."""

    def require_known_rounding(self) -> None:  # noqa: B027
        """Raise `Unsupported` if the layers that were read run in kernels that no bound covers."""

    def note_ending(self, count: int, last_step: str) -> None:
        self.output_count, self.last_step = count, last_step
        if count == 1:  # one class's share of a softmax is a sigmoid too
            self.head = "sigmoid" * (last_step in ("sigmoid", "softmax"))
        else:
            self.head = last_step * (last_step in ("softmax", "log_softmax"))

    def note_multilabel(self, cut: float | None) -> None:
        self.multilabel_, self.cut = True, cut
        self.head = "sigmoid" * (self.last_step == "sigmoid")

    def as_rows(self, X: Any) -> np.ndarray:
        rows = X.toarray() if sparse.issparse(X) else np.asarray(X)
        return rows.reshape(len(rows), *self.shape)

    def decision_function(self, X: Any) -> np.ndarray:
        return self.outputs(self.as_rows(X))

    def predict(self, X: Any) -> np.ndarray:
        return self.labels_of(self.decision_function(X))

    def labels_of(self, outputs: np.ndarray) -> np.ndarray:
        if np.isnan(outputs).any():
            raise ValueError("an output is NaN")
        if self.multilabel_:
            return (outputs >= self.cut).astype(int)
        if outputs.shape[1] == 1:
            return self.classes_[(outputs[:, 0] > 0.5 * (self.head == "sigmoid")).astype(int)]
        return self.classes_[outputs.argmax(axis=1)]

    def require_same_outputs(self, graph: Graph, head: str, rows: np.ndarray) -> None:
        """Compare a reading with the model, on these rows and far from them.

        Operations on the batch as a whole, and anything else that a trace misses, show here.
        """
        near = rows[: max(2, _PROBED_CELLS // prod(self.shape))]
        far = near[: len(_FACTORS)] * _FACTORS[: len(near)]
        # Far rows round more coarsely, and say nothing once they overflow.
        # A branch on the batch's first row shows only if that row is far, so each also goes alone.
        for some, factor in ((near, 1), (far, 30), *((row[None], 30) for row in far)):
            with np.errstate(all="ignore"):
                scores, real = graph.run(some)[0], self.decision_function(some)
                ours = _HEADS[head](scores)
            allowed = factor * (1e-3 if self.single else 1e-8) + 2 * graph.product_error
            allowed *= 1 + abs(scores).max(axis=1, keepdims=True)
            kept = np.isfinite(real).all(axis=1) | (some is near)
            require_agreement(ours[kept], real[kept], allowed[kept])


def read_runtime(model: Runtime, preprocess: "Preprocessing", threshold: float | None) -> Network:
    return _read(model, preprocess, partial(_rule, model, threshold))


def read_runtime_regressor(model: Runtime, preprocess: "Preprocessing", column: int) -> Network:
    """The prediction is one output. If that is the only one, a last sigmoid is its link."""
    if model.head not in ("", "sigmoid"):
        raise Unsupported(f"one output of a {model.head}, as a regressor")

    def rule(unit: float) -> dict[str, Any]:
        # A library's sigmoid may be a rational function, whose error is not relative near 0.
        link = Function("expit", 4 * unit), Affine(1.0, 1.0, 4 * unit), Affine(1.0, -1.0)
        contrast = np.eye(model.output_count)[column]
        return {
            "contrast": contrast,
            "output_map": OutputMap(link if model.head else (Overflow(unit),)),
        }

    return _read(model, preprocess, rule)


def _read(
    model: Runtime, preprocess: "Preprocessing", rule_for: Callable[[float], dict[str, Any]]
) -> Network:
    """`rule_for` gives the fields of the decision rule, from the unit roundoff."""
    if not preprocess.inputs.is_identity:
        raise Unsupported("a network that is given text or missing values")
    graph, unproven = None, None
    try:
        graph = _graph(model)
        model.require_known_rounding()
        probes = preprocess.probes(preprocess.inputs.unreadable)
        model.require_same_outputs(graph, model.head, probes)
        rule = rule_for(graph.unit)
    except Unsupported as cause:
        if model.differentiate is None and (graph is None or str(cause) == MISREAD):
            raise
        unproven, rule = str(cause), rule_for(0.0)
    return Network(
        inputs=preprocess.inputs,
        graph=None if unproven else graph,
        unproven=unproven,
        weights_name=model.weights_name() if unproven else "",
        differentiate=model.differentiate or (graph.run if graph and unproven else None),
        runs_itself=model.runs_itself,
        device=getattr(model, "device", None) if model.runs_itself else None,
        single=model.single or preprocess.inputs.dtype == np.float32,
        # Lines of labels are too many to list, so they are numbered as they come.
        classes=np.empty(0, object) if model.multilabel_ else model.classes_,
        multilabel=model.multilabel_,
        **rule,
    ).named()


def _graph(model: Runtime) -> Graph:
    """Return the layers up to the head."""
    builder, output = model.traced()
    if model.head == "sigmoid" or model.output_count == 1:
        output = builder.without_sigmoid(output)
    if output.head != model.head:
        raise Unsupported(f"a {model.head or output.head} that is followed by other steps")
    return builder.graph(output)


def _rule(model: Runtime, threshold: float | None, unit: float) -> dict[str, Any]:
    """Say how the label follows from the scores that are given to the head."""
    head, count = model.head, model.output_count
    threshold = model.cut if threshold is None else threshold
    if threshold is None and count > 1:
        return {"slack": 64 * unit * bool(head)}  # scores this close can have the same probability
    cut = 0.5 * (head == "sigmoid") if threshold is None else threshold
    contrast = None if model.multilabel_ else np.array([-1.0 * bool(head), 1.0][-count:])
    if not head:
        return {"contrast": contrast, "cut": cut, "slack": 2 * unit * abs(cut)}
    with np.errstate(all="ignore"):
        chance = np.exp(cut) if head == "log_softmax" else cut
        logits = logit(chance + np.array([-64, 0, 64]) * unit)
    if not np.isfinite(logits).all():
        raise Unsupported(f"a threshold of {cut:g}, which only rounding reaches")
    return {"contrast": contrast, "cut": float(logits[1]), "slack": float(np.ptp(logits))}


def wrong_shape(given: tuple[int, ...], expected: str) -> StandoffError:
    return StandoffError(
        f"Each row of X has the shape {given}, but the network takes {expected}. "
        "Reshape or transpose X, with one row for each input."
    )


def chosen_output(keys: Sequence[Key], output: Any) -> Key:
    """Return the key that `output=` stands for. Digits that are no name are a position."""
    if isinstance(output, bool) or not isinstance(output, str | Integral):
        raise StandoffError(f"output must be a name or a position, not {output!r}.")
    if isinstance(output, str) and output in keys:
        return output
    if str(output).removeprefix("-").isdecimal() and -len(keys) <= int(output) < len(keys):
        return keys[int(output)]
    raise StandoffError(f"The network has no output {output!r}. Choose from {listing(keys)}.")


def ambiguous_output(keys: Sequence[Key]) -> StandoffError:
    return StandoffError(
        f"The network has the outputs {listing(keys)}. Say which is the prediction with output= "
        f"(--output on the command line), or name it {LOGITS!r}."
    )
