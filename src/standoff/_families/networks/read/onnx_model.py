"""An ONNX model, run by onnxruntime."""

import json
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from standoff._core.errors import StandoffError, Unsupported, listing
from standoff._core.extras import extra
from standoff._families.networks.read.builder import Builder, Tensor
from standoff._families.networks.read.onnx_graph import read_graph
from standoff._families.networks.read.onnx_session import Session, distinct_classes
from standoff._families.networks.read.runtime import (
    LOGITS,
    Runtime,
    wrong_shape,
)

if TYPE_CHECKING:
    from standoff._domains.layout import Layout

CLASSES_KEY = "standoff.classes"  # in a model's metadata: its labels, as a JSON list

_DTYPES = {1: np.float32, 11: np.float64}  # by their numbers in `onnx.TensorProto`
_LAST_STEPS = {
    **{"Sigmoid": "sigmoid", "Softmax": "softmax", "LogSoftmax": "log_softmax"},
    **dict.fromkeys(["Conv", "Gemm", "MatMul"], "dense"),
}
# A probability is still one after these.
_KEEP_HEADS = {
    *("Cast", "Clip", "Dropout", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze"),
    *("Transpose", "Unsqueeze"),
}
_CELLS_PER_CALL = 1 << 19


class OnnxModel(Runtime):
    """It predicts by one output: a label, or class scores. If that is in doubt, by none yet."""

    def __init__(self, proto: Any, session: Any = None, output: str | None = None) -> None:
        self.proto, graph = proto, proto.graph
        inputs = inputs_of(graph)
        kinds = {value.type.tensor_type.elem_type for value in inputs}
        if len(kinds) != 1 or not kinds <= _DTYPES.keys():
            raise StandoffError(
                f"The ONNX model has the inputs {listing(value.name for value in inputs)}. "
                "Export it with inputs that are all float32 tensors, or all float64."
            )
        self._inputs = {
            value.name: [max(side.dim_value, 0) for side in value.type.tensor_type.shape.dim]
            for value in inputs
        }
        self._layout: Layout | None = None  # by the inputs' names, if a row holds them end to end
        self.dtype = _DTYPES[kinds.pop()]
        self.single = self.dtype == np.float32
        self._input, sides = next(iter(self._inputs.items()))
        self._batched = len(sides) != 1
        self._batch, self._sides = (sides[0], sides[1:]) if len(sides) > 1 else (1, sides)
        self.shape = tuple(self._sides)
        self._session = session if isinstance(session, Session) else Session(proto, session)
        self._nodes, self._names = self._session.nodes, self._session.names
        self.score_names = self._session.score_names
        self._output = self._session.evident_output if output is None else output
        self.labels_itself = self._output in self._session.label_names
        self.is_logits = self._output == LOGITS
        self._scores = "" if self.labels_itself else self._output or ""  # "" if there are none
        self._axis: int | None = None  # along which the graph takes the largest score
        self._unread = ""  # why a label has no scores

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxModel, (self.proto, None, self._output)  # a session cannot be pickled

    @property
    def is_sized(self) -> bool:
        """Say whether the model states the whole shape of its input."""
        return bool(self._sides) and all(self._sides)

    def predicting(self, output: Any, by_scores: bool) -> "OnnxModel":
        """Return the model with this output as its prediction or, for None, the evident one."""
        name = self._session.chosen(output, self._output, by_scores)
        return OnnxModel(self.proto, self._session, name)

    def for_rows(self, shape: tuple[int, ...], layout: "Layout | None" = None) -> "OnnxModel":
        """Take rows of this shape: the model's own, or flat, or with more or fewer axes of 1."""
        sides, given = self._sides, [side for side in shape if side != 1]
        if layout is not None or len(self._inputs) > 1:
            self._layout, self.shape, fits = self._matched(layout), shape, True
            self._batch = max(own[0] if own else 0 for own in self._inputs.values())
            self._batched = True
        elif self.is_sized:
            fits = given in ([side for side in sides if side != 1], [prod(sides)])
        else:
            pairs = zip(sides, shape, strict=False)
            fits = not sides or (len(sides) == len(shape) and all(a in (0, b) for a, b in pairs))
            self.shape = shape
        if not fits:
            raise wrong_shape(shape, str(tuple(side or "any" for side in sides)).replace("'", ""))
        if self.labels_itself:
            self._read_label()
        elif self._scores:
            self._read_scores()
        return self

    def _matched(self, layout: "Layout | None") -> "Layout":
        """Return the layout by the inputs' names. A tuple has them in the graph's order."""
        names = tuple(self._inputs)
        if layout is None:
            raise StandoffError(
                f"The ONNX model has the inputs {listing(names)}. Measure it in Python, with X as "
                "a tuple or a dict that holds an array for each."
            )
        keys = layout.keys if layout.is_named else names
        if len(layout.keys) != len(names) or set(keys) != set(names):
            raise StandoffError(
                f"X holds the inputs {listing(layout.keys)}, but the ONNX model has "
                f"{listing(names)}. Give an array for each, by name or in that order."
            )
        for key, shape in zip(keys, layout.shapes, strict=True):
            sides = self._inputs[str(key)]
            pairs = zip(sides[1:], shape, strict=False)
            if sides and (len(sides) != 1 + len(shape) or any(a not in (0, b) for a, b in pairs)):
                expected = str(tuple(side or "any" for side in sides[1:])).replace("'", "")
                raise wrong_shape(shape, f"{expected} as its input {key!r}")
        return replace(layout, keys=keys)

    def _feeds(self, rows: np.ndarray) -> dict[Any, np.ndarray]:
        if self._layout is not None:
            return dict(self._layout.split(rows))
        return {self._input: rows if self._batched else rows[0]}

    def shaped(self, X: Any, shape: tuple[int, ...]) -> Any:
        """Give flattened rows the model's shape, if the shape that they had fits it."""
        self.for_rows(shape)
        is_plain = isinstance(X, np.ndarray) or (len(self.shape) > 1 and hasattr(X, "to_numpy"))
        return np.asarray(X).reshape(len(X), *self.shape) if is_plain else X

    def stated_classes(self) -> list[Any]:
        texts = [entry.value for entry in self.proto.metadata_props if entry.key == CLASSES_KEY]
        return list(json.loads(texts[0])) if texts else []

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        return self._values(self._scores, rows)

    def predict(self, X: Any) -> np.ndarray:
        if not self.labels_itself:
            return super().predict(X)
        labels = self._values(str(self._output), self.as_rows(X))
        return labels.astype(int) if self.multilabel_ else labels[:, 0]

    def traced(self) -> tuple[Builder, Tensor]:
        if self._unread:
            raise Unsupported(self._unread)
        shapes = {
            name: part.shape for name, part in self._feeds(np.zeros((1, *self.shape))).items()
        }
        scores = self._nodes.source(self._scores, "ZipMap")
        builder, output = read_graph(self.proto, shapes, scores, self.single)
        if self._axis is not None and output.shape[self._axis] != output.size:
            raise Unsupported("an ArgMax that is not over all the scores of a row")
        return builder, output

    def require_known_rounding(self) -> None:
        self._session.require_plain_kernels()

    def weights_name(self) -> str:
        return sha256(self.proto.graph.SerializeToString()).hexdigest()

    def _read_label(self) -> None:
        label = str(self._output)
        columns = self._columns(label)
        try:
            rule = self._nodes.label_rule(label)
            self._scores = rule.scores
            count = self._columns(rule.scores)
            classes = distinct_classes(rule, count)
            if rule.cut is None:
                follows = columns == 1 and len(classes) == count > 1
            else:
                follows = columns == count and (count == 1 or classes.tolist() == [0, 1])
            if not follows:
                raise Unsupported("a label that does not follow from the scores of its row")
            self.classes_ = classes if columns == 1 else np.arange(count)
            self._axis, self.cut = rule.axis, rule.cut
            self.note_ending(count, self._last_step())
            if columns > 1:
                self.note_multilabel(rule.cut)
        except Unsupported as cause:
            self._unread = str(cause)
        if columns > 1 and not self.multilabel_:
            raise StandoffError(
                f"The output {label!r} holds {columns} labels for each row. Choose one label, or "
                f"class scores, from {listing(self._names)} with output=."
            )

    def _read_scores(self) -> None:
        count = self._columns(self._scores)
        self.note_ending(count, self._last_step())
        classes = self.stated_classes() or self._session.named_classes(self._scores, count)
        self.classes_ = np.array(classes or range(max(count, 2)))
        if len(self.classes_) != max(count, 2):
            raise StandoffError(
                f"The model lists {len(self.classes_)} classes under {CLASSES_KEY!r}, but has "
                f"{count} outputs. Mend or remove that entry."
            )

    def _last_step(self) -> str:
        name = self._nodes.source(self._scores, "ZipMap", *_KEEP_HEADS)
        bias = self._nodes.maker(name, "Add")
        if bias and any(self._nodes.maker(term, "MatMul") for term in bias.input):
            return "dense"
        node = self._nodes.maker(name)
        return _LAST_STEPS.get(node.op_type, "") if node else ""

    def _columns(self, name: str) -> int:
        """Count a value's entries for one row. Go row by row if it does not keep a batch apart."""
        try:
            count = self._values(name, np.zeros((1, *self.shape))).shape[1]
        except Exception as error:
            raise StandoffError(
                f"onnxruntime cannot run the model on rows of the shape {self.shape}: {error}"
            ) from None
        if not self._batch:
            size, self._batch = 2 + (count == 2), 1  # a size that cannot pass for the columns
            with suppress(Exception):  # onnxruntime's errors have no base of their own
                answer = self._call(name, np.zeros((size, *self.shape), self.dtype))
                self._batch = int((len(answer), answer.size) != (size, size * count))
        return count

    def _values(self, name: str, rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            rows = rows.astype(self.dtype)
        size, answers = self._batch or max(1, _CELLS_PER_CALL // prod(self.shape)), []
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            given = np.resize(some, (self._batch or len(some), *self.shape))
            answers.append(self._call(name, given).reshape(len(given), -1)[: len(some)])
        return np.concatenate(answers)

    def _call(self, name: str, given: np.ndarray) -> np.ndarray:
        return self._session.run(name, self._feeds(given))


def inputs_of(graph: Any) -> list[Any]:
    stored = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in stored]


def proto_of(session: Any) -> Any:
    """Read the model that a session was made from."""
    onnx, content = extra("onnx", "onnx"), session._model_bytes
    try:
        return onnx.load_from_string(content) if content else onnx.load(session._model_path)
    except Exception as error:
        raise StandoffError(
            f"The session's model cannot be read again as ONNX ({error}). Make the session from "
            "a .onnx file that is still there, or from its bytes."
        ) from None
