"""An ONNX model that takes a table, perhaps with one input for each column."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.failures import ModelFailed
from standoff._core.identifiers import identifier
from standoff._domains.layout import Layout
from standoff._domains.table import Table
from standoff._families.networks.read.onnx_labels import class_names
from standoff._families.networks.read.onnx_model import inputs_of, proto_of
from standoff._families.networks.read.onnx_session import Session, distinct_classes
from standoff._families.onnx_ml.inputs import Inputs
from standoff._families.onnx_ml.operators import require_sound_operators
from standoff._families.onnx_ml.steps import Steps

_FOR_TABLES = {
    *("Imputer", "LabelEncoder", "OneHotEncoder"),
    *("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"),
}


def is_for_tables(graph: Any, layout: Layout | None = None) -> bool:
    """Tell a pipeline from a network: by its operators, or by an input for each column."""
    shapes = [value.type.tensor_type.shape.dim for value in inputs_of(graph)]
    if not shapes or any(len(sides) not in (1, 2) for sides in shapes):
        return False
    by_column = len(shapes) > 1 and all(sides[-1].dim_value == 1 for sides in shapes)
    operators = {node.op_type for node in graph.node if node.domain == "ai.onnx.ml"}
    return bool(operators & _FOR_TABLES) or (by_column and layout is None)


def as_onnx_table(model: Any, X: Any, output: Any, by_scores: bool, layout: Layout | None) -> Any:
    """Return what runs an ONNX model for tables on rows like these, or else None."""
    if isinstance(model, getattr(sys.modules.get("onnxruntime"), "InferenceSession", ())):
        proto, given = proto_of(model), model
    elif isinstance(model, getattr(sys.modules.get("onnx"), "ModelProto", ())):
        proto, given = model, None
    elif not isinstance(model, OnnxTable):
        return None
    if not isinstance(model, OnnxTable):
        if not is_for_tables(proto.graph, layout):
            return None
        model = OnnxTable.of(proto, given)
    inputs = model.inputs.for_rows(len(Table(X).all_columns), layout)
    return OnnxTable(model.session, inputs, model.output).predicting(output, by_scores)


def onnx_table(model: Any, X: Any, output: Any, threshold: Any, layout: Layout | None) -> Any:
    """Return an ONNX model for tables as a classifier of rows like these, or else None."""
    model = as_onnx_table(model, X, output, threshold is not None, layout)
    if (
        model is not None
        and threshold is None
        and not model.labels_itself
        and model.score_count == 1
    ):
        raise StandoffError(
            f"The output {model.output!r} is a single score. Say where it is cut with threshold= "
            "(--threshold on the command line), or choose a label with output=."
        )
    return model


class OnnxTable:
    """It predicts by one output: a label, or class scores. If that is in doubt, by none yet."""

    def __init__(self, session: Session, inputs: Inputs, output: str | None) -> None:
        self.session, self.inputs, self.output = session, inputs, output
        self.labels_itself = output in session.label_names
        others = session.score_names if len(session.score_names) == 1 else [None]
        self.scores = others[0] if self.labels_itself else output  # beside a label, only a guide
        self.n_features_in_ = inputs.width
        if inputs.names is not None:
            self.feature_names_in_ = np.array(inputs.names, object)

    @classmethod
    def of(cls, proto: Any, given: Any = None) -> "OnnxTable":
        require_sound_operators(proto)
        # On one thread, the trees are added in an order that does not depend on the batch.
        session = Session(proto, given, threads=1)
        return cls(session, Inputs.of(inputs_of(proto.graph)), session.evident_output)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxTable, (self.session, self.inputs, self.output)

    def predicting(self, output: Any, by_scores: bool) -> "OnnxTable":
        """Return the model with this output as its prediction or, for None, the evident one."""
        return OnnxTable(
            self.session, self.inputs, self.session.chosen(output, self.output, by_scores)
        )

    @cached_property
    def graph_steps(self) -> Steps:
        """Other code takes a model with `steps` for a scikit-learn pipeline."""
        return Steps(self.session.proto.graph, self.inputs)

    @cached_property
    def score_count(self) -> int:
        """The number of columns of `scores`, by the graph's own word or else by running it."""
        if zipped := self.session.nodes.maker(str(self.scores), "ZipMap"):
            return len(class_names(zipped))
        return self._count(str(self.scores))

    def _count(self, name: str) -> int:
        row = np.zeros((1, self.inputs.width), object)
        for column, categories in self.graph_steps.categories.items():
            row[0, column] = next(iter(categories.known), "")
        try:
            return int(self._values(name, row).shape[1])
        except Exception as error:
            raise StandoffError(f"onnxruntime cannot run the model: {error}") from None

    @cached_property
    def classes_(self) -> np.ndarray:
        """It is missing if the graph does not list its labels."""
        if self.output is None or not self.inputs.width:
            raise AttributeError("classes_")
        if not self.labels_itself:
            named = self.session.named_classes(self.output, self.score_count)
            return np.array(named or range(max(self.score_count, 2)))
        with suppress(Unsupported):
            rule = self.session.nodes.label_rule(self.output)
            maker = self.session.nodes.maker(rule.scores)
            listed = class_names(maker) if maker else ()
            return distinct_classes(rule, len(listed) or self._count(rule.decided))
        raise AttributeError("classes_")

    def columns_among(self, given: Sequence[Any]) -> list[Any] | None:
        """Return the names of the model's columns, as these columns spell them."""
        if self.inputs.names is None:
            return None
        spellings = {identifier(name): name for name in given if isinstance(name, str)}
        return [name if name in given else spellings.get(name, name) for name in self.inputs.names]

    def predict(self, X: Any) -> np.ndarray:
        values = self._values(str(self.output), X)
        if self.labels_itself:
            if values.shape[1] > 1:
                raise ModelFailed(
                    f"The output {self.output!r} holds {values.shape[1]} labels for each row. "
                    "Export a model for each of them, or measure the one that was exported."
                )
            return values[:, 0]
        if np.isnan(values).any():
            raise ValueError("an output is NaN")
        return self.classes_[values.argmax(axis=1)]

    @property
    def decision_function(self) -> Any:
        if self.scores is None:
            raise AttributeError("decision_function")
        return lambda X: self._values(str(self.scores), X)

    def _values(self, name: str, X: Any) -> np.ndarray:
        given = list(getattr(X, "column_names", getattr(X, "columns", ())))
        if (names := self.columns_among(given)) and names != given and set(names) <= set(given):
            X = Table(X).reordered(names, "X").given
        return self.inputs.answers(lambda feeds: self.session.run(name, feeds), X)
