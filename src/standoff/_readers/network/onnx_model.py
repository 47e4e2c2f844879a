"""An ONNX model, run by onnxruntime."""

import json
from math import prod
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, listing
from standoff._core.extras import extra
from standoff._readers.network.builder import Builder, Tensor
from standoff._readers.network.onnx_graph import read_graph
from standoff._readers.network.runtime import Runtime, wrong_shape

CLASSES_KEY = "standoff.classes"  # in a model's metadata: its labels, as a JSON list

_DTYPES = {1: np.float32, 11: np.float64}  # by their numbers in `onnx.TensorProto`
# A probability is still one after these.
_KEEP_HEADS = {
    *("Cast", "Clip", "Dropout", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze"),
    *("Transpose", "Unsqueeze"),
}
_CELLS_PER_CALL = 1 << 19


class OnnxModel(Runtime):
    """Its scores are the first output that holds floats."""

    def __init__(self, proto: Any, session: Any = None) -> None:
        self.proto, graph = proto, proto.graph
        stored = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in stored]
        scores = [value for value in graph.output if value.type.tensor_type.elem_type in _DTYPES]
        if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type not in _DTYPES or not scores:
            raise StandoffError(
                f"The ONNX model has the inputs {listing(value.name for value in inputs)} and the "
                f"outputs {listing(value.name for value in graph.output)}. Export it with one "
                "input and an output of class scores, both float32 or float64 tensors."
            )
        self._input, self._output = inputs[0].name, scores[0].name
        self.dtype = _DTYPES[inputs[0].type.tensor_type.elem_type]
        self.single = self.dtype == np.float32
        sides = [max(side.dim_value, 0) for side in inputs[0].type.tensor_type.shape.dim]
        self._batched = len(sides) != 1
        self._batch, self._sides = (sides[0], sides[1:]) if len(sides) > 1 else (1, sides)
        self._session = session or _session(proto)
        self.head = "sigmoid" * (self._last_operator() in ("Sigmoid", "Softmax"))
        self.shape = tuple(self._sides)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxModel, (self.proto,)  # a session cannot be pickled, so a new one is made

    @property
    def is_sized(self) -> bool:
        """Say whether the model states the whole shape of its input."""
        return bool(self._sides) and all(self._sides)

    def for_rows(self, shape: tuple[int, ...]) -> "OnnxModel":
        """Take rows of this shape: the model's own, or flat, or with more or fewer axes of 1."""
        sides, given = self._sides, [side for side in shape if side != 1]
        if self.is_sized:
            fits = given in ([side for side in sides if side != 1], [prod(sides)])
        else:
            pairs = zip(sides, shape, strict=False)
            fits = not sides or (len(sides) == len(shape) and all(a in (0, b) for a, b in pairs))
            self.shape = shape
        if not fits:
            raise wrong_shape(shape, str(tuple(side or "any" for side in sides)).replace("'", ""))
        try:
            self.output_count = count = self.outputs(np.zeros((1, *self.shape))).shape[1]
        except Exception as error:
            raise StandoffError(
                f"onnxruntime cannot run the model on rows of the shape {shape}: {error}"
            ) from None
        self.classes_ = np.array(self.stated_classes() or range(max(count, 2)))
        if len(self.classes_) != max(count, 2):
            raise StandoffError(
                f"The model lists {len(self.classes_)} classes under {CLASSES_KEY!r}, but has "
                f"{count} outputs. Mend or remove that entry."
            )
        return self

    def shaped(self, X: Any, shape: tuple[int, ...]) -> Any:
        """Give flattened rows the model's shape, if the shape that they had fits it."""
        self.for_rows(shape)
        is_plain = isinstance(X, np.ndarray) or (len(self.shape) > 1 and hasattr(X, "to_numpy"))
        return np.asarray(X).reshape(len(X), *self.shape) if is_plain else X

    def stated_classes(self) -> list[Any]:
        texts = [entry.value for entry in self.proto.metadata_props if entry.key == CLASSES_KEY]
        return list(json.loads(texts[0])) if texts else []

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            rows = rows.astype(self.dtype)
        size, answers = self._batch or max(1, _CELLS_PER_CALL // prod(self.shape)), []
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            given = np.resize(some, (self._batch or len(some), *self.shape))
            (answer,) = self._session.run(
                [self._output], {self._input: given if self._batched else given[0]}
            )
            answers.append(answer.reshape(len(given), -1)[: len(some)])
        return np.concatenate(answers)

    def traced(self) -> tuple[Builder, Tensor]:
        shape = (1, *self.shape) if self._batched else self.shape
        return read_graph(self.proto, self._input, shape, self._output, self.single)

    def _last_operator(self) -> str:
        wanted = self._output
        for node in reversed(self.proto.graph.node):
            if wanted in node.output:
                if node.op_type not in _KEEP_HEADS:
                    return str(node.op_type)
                wanted = node.input[0]
        return ""


def of_session(session: Any) -> OnnxModel:
    """Read the model that an `onnxruntime.InferenceSession` was made from."""
    onnx, content = extra("onnx", "onnx"), session._model_bytes
    return OnnxModel(
        onnx.load_from_string(content) if content else onnx.load(session._model_path), session
    )


def _session(proto: Any) -> Any:
    runtime = extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    # Idle threads that spin would take the cores from the proofs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return runtime.InferenceSession(
            proto.SerializeToString(), options, ["CPUExecutionProvider"]
        )
    except Exception as error:
        raise StandoffError(
            f"onnxruntime cannot run the model ({str(error).strip()[:400]}). Export it again."
        ) from None
