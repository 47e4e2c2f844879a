"""An ONNX graph in onnxruntime: which of its outputs is the prediction, and running it."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, Unsupported, listing
from standoff._core.extras import extra
from standoff._families.networks.read.onnx_labels import LabelRule, Nodes, class_names
from standoff._families.networks.read.runtime import LOGITS, ambiguous_output, chosen_output

# Azure's provider runs no operator that we read. It is in onnxruntime's own default list.
_PLAIN_PROVIDERS = ("CPUExecutionProvider", "AzureExecutionProvider")
_BFLOAT16 = "mlas.enable_gemm_fastmath_arm64_bfloat16"


class Session:
    """A model with the caller's `InferenceSession`, or else with one of ours."""

    def __init__(self, proto: Any, given: Any = None, threads: int = 0) -> None:
        self.proto, self.nodes, self._threads = proto, Nodes(proto.graph), threads
        # Of a file, nobody has said on how many threads it will run.
        self.is_serial = bool(given and given.get_session_options().intra_op_num_threads == 1)
        self._session = given or new_session(proto, threads=threads)
        self._inner: dict[str, Any] = {}
        types = {value.name: value.type for value in self._session.get_outputs()}
        self.names = list(types)
        self.score_names = [
            name
            for name, kind in types.items()
            if kind in ("tensor(float)", "tensor(double)", "tensor(float16)")
            or self.nodes.maker(name, "ZipMap")
        ]
        tensors = (name for name, kind in types.items() if kind.startswith("tensor"))
        self.label_names = [name for name in tensors if name not in self.score_names]

    def __reduce__(self) -> tuple[Any, ...]:
        # onnxruntime's own cannot be pickled.
        return Session, (self.proto, None, self._threads), {"is_serial": self.is_serial}

    @cached_property
    def evident_output(self) -> str | None:
        return _evident(self.names, self.label_names)

    def chosen(self, output: Any, usual: str | None, by_scores: bool) -> str:
        """Return the name of this output or, for None, of the usual or the evident one."""
        names = self.score_names if by_scores else self.names
        name: Any
        if output is not None:
            name = chosen_output(self.names, output)
        elif (name := usual) not in names:
            name = _evident(names, self.label_names)
        if name is None and names:
            raise ambiguous_output(names)
        if by_scores and name not in names:
            advice = f"Or choose from {listing(names)} with output=." if names else ""
            raise StandoffError(
                f"threshold cuts scores, but the output {name or self.names[0]!r} is a label. "
                f"Leave threshold out. {advice}".strip()
            )
        if name not in (*self.score_names, *self.label_names):
            raise StandoffError(
                f"The output {name!r} holds neither labels nor scores. Choose another with output=."
            )
        return str(name)

    def run(self, name: str, feeds: dict[Any, np.ndarray]) -> np.ndarray:
        """Return one value. An inner one only checks the reading, or guides a search."""
        if name not in (*self.names, *self._inner):
            self._inner[name] = new_session(self.proto, name, self._threads)
        (answer,) = self._inner.get(name, self._session).run([name], feeds)
        if zipped := self.nodes.maker(name, "ZipMap"):
            keys = class_names(zipped).tolist()
            return np.array([[line[key] for key in keys] for line in answer], np.float32)
        return answer

    def named_classes(self, scores: str, count: int) -> list[Any]:
        """Return what the graph itself calls the classes of these scores, if anything."""
        if (zipped := self.nodes.maker(scores, "ZipMap")) and count > 1:
            return list(class_names(zipped).tolist())
        for name in self.label_names:
            with suppress(Unsupported):
                rule = self.nodes.label_rule(name)
                classes = distinct_classes(rule, count).tolist()
                if rule.decided == self.nodes.source(scores):
                    return classes if len(classes) == max(count, 2) else []
        return []

    def require_plain_kernels(self) -> None:
        """Raise `Unsupported` unless each layer is a sum of products in the graph's own dtype.

        On the CPU that holds at every level of optimisation, given the allowance for fused steps.
        """
        for provider in self._session.get_providers():
            if provider not in _PLAIN_PROVIDERS:
                raise Unsupported(
                    f"the rounding of {provider}; for bounds, use CPUExecutionProvider"
                )
        with suppress(RuntimeError):  # which is how it says that an entry is not set
            if self._session.get_session_options().get_session_config_entry(_BFLOAT16) == "1":
                raise Unsupported(f"products in bfloat16; for bounds, turn off {_BFLOAT16}")


def _evident(names: list[str], label_names: list[str]) -> str | None:
    """Return the output that is the prediction beyond doubt, if one is."""
    labels = [name for name in names if name.lower().endswith(("label", "labels"))]
    if len(names) > 1 and labels and not set(labels) & set(label_names):
        return None  # floats of that name may be labels or scores
    candidates = [name for name in labels if name in label_names]
    candidates = candidates or [name for name in names if name == LOGITS] or names
    return candidates[0] if len(candidates) == 1 else None


def distinct_classes(rule: LabelRule, count: int) -> np.ndarray:
    with suppress(IndexError):
        classes = np.array(rule.classes(count if rule.cut is None else 2).tolist())
        if len(set(classes.tolist())) == len(classes):
            return classes
    raise Unsupported("a label that does not name each class once")


def new_session(proto: Any, also: str | None = None, threads: int = 0) -> Any:
    """Return a session on the CPU. `also` is an inner value to have as an output."""
    runtime, content = extra("onnxruntime", "onnx"), proto.SerializeToString()
    if also is not None:
        more = type(proto)()
        more.graph.output.add(name=also)
        content += more.SerializeToString()  # Protocol Buffers merges messages that are joined
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    # Idle threads that spin would take the cores from the proofs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise StandoffError(
            f"onnxruntime cannot run the model ({str(error).strip()[:400]}). Export it again."
        ) from None
