"""From a model made of parts to its graph: read it, compare the two, and keep what is needed."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from sklearn.svm import SVC, NuSVC

from standoff._core.errors import Unsupported
from standoff._core.family import Form
from standoff._core.fingerprint import fingerprint
from standoff._domains.space import Space
from standoff._domains.table import sampled
from standoff._families.composite.cutoffs import CUT_OFFS, usual_method
from standoff._families.expressions.form import FREE, ExpressionGraph, Node, flattened
from standoff._families.expressions.read.as_trees import as_trees
from standoff._families.expressions.read.builder import Builder
from standoff._families.expressions.read.flow import Flow, Reading, Rows, Run
from standoff._families.expressions.read.outputs import COMPOSITIONS, Decision, cut_off, decision_of
from standoff._families.expressions.read.probes import Enclose, require_agreement
from standoff._families.trees.read.ensembles import is_trees
from standoff._preprocess.inputs import InputMap
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.steps import bagged, unwrapped

_ROWS_TRIED, MOST_COLUMNS = 32, 4096


def has_parts(model: Any, space: Space, threshold: float | None) -> bool:
    """Say whether a model is more than one bare classifier, on rows that a graph can hold."""
    steps, last = unwrapped(model)
    is_wrapper = type(last) in (*COMPOSITIONS, *CUT_OFFS) and (bagged(last) or not is_trees(last))
    is_cut = threshold is not None and type(last) in (SVC, NuSVC)
    fits = space.width <= MOST_COLUMNS and hasattr(model, "classes_")
    return fits and bool(is_wrapper or is_cut or steps)


def read_expressions(
    model: Any,
    preprocess: Preprocessing,
    threshold: float | None,
    read: Callable[[Any, Preprocessing], Any],
    enclose: Enclose,
) -> Form:
    """`read` gives the form of a basic classifier. `enclose` is the checker's own arithmetic."""
    space, classes = preprocess.space, np.asarray(model.classes_)
    reading = Reading(model, Builder(space), preprocess, own_row(model, preprocess), read)
    flow, places = Flow.start(reading), {label: k for k, label in enumerate(classes.tolist())}

    def predict(rows: Rows) -> np.ndarray:
        return np.array([places[label] for label in np.ravel(model.predict(rows())).tolist()])

    if threshold is None:
        decision = decision_of(model, flow)
    else:
        decision = cut_off(flow, model, threshold, usual_method(model), True)
    form = graph_of(reading, decision, classes, enclose, predict if threshold is None else None)
    return as_trees(form, space) or form


def graph_of(
    reading: Reading, decision: Decision, classes: np.ndarray, enclose: Enclose, predict: Run | None
) -> ExpressionGraph:
    """Compare the nodes with the model, and keep those that the decision needs."""
    space, nodes = reading.root.space, tuple(reading.builder.nodes)
    graph = flattened(nodes, space.width)
    require_agreement(reading, graph, enclose, decision, predict)
    nodes, renumbered = _needed(nodes, space.width, decision.margins)
    graph = flattened(nodes, space.width)
    # Products and logarithms may round another way on another machine, so they count as float32.
    with np.errstate(over="ignore"):
        numbers = [
            part.astype(np.float32)
            for part in (
                graph.weight,
                graph.constant,
                graph.threshold,
                graph.leaves,
                graph.knots,
                graph.floor,
            )
        ]
    return ExpressionGraph(
        nodes=nodes,
        margins=renumbered[decision.margins],
        needed=decision.needed,
        inputs=_refused_inputs(space, graph, enclose),
        classes=classes,
        fingerprint=fingerprint(
            classes.tolist(), graph.op, graph.operand, graph.children, *numbers
        ),
    )


def own_row(model: Any, preprocess: Preprocessing) -> Rows:
    index = sampled(np.arange(len(preprocess.space)), _ROWS_TRIED)
    for row in index:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            model.predict(preprocess.own_rows(row[None]))
            return partial(preprocess.own_rows, row[None])
    raise Unsupported("a model that raises on rows like these")


def _needed(
    nodes: tuple[Node, ...], width: int, margins: np.ndarray
) -> tuple[tuple[Node, ...], np.ndarray]:
    """Keep the coordinates, the margins, the nodes with a domain, and all their operands."""
    kept = np.arange(len(nodes)) < width
    kept[margins] = True
    for i, node in reversed(list(enumerate(nodes))):
        kept[i] |= node.op != FREE and (node.floor > -np.inf or node.ceiling < np.inf)
        kept[list(node.operands)] |= kept[i]
    places = np.cumsum(kept) - 1
    own = (nodes[i] for i in np.flatnonzero(kept))
    return tuple(n._replace(operands=tuple(places[list(n.operands)].tolist())) for n in own), places


def _refused_inputs(space: Space, graph: Any, enclose: Enclose) -> InputMap:
    """Find the categories and the blanks on which the model raises, whatever else a row holds."""
    width, count = space.width, len(space.nullable)
    unreadable = (graph.ceiling[:width] <= 0) & (np.arange(width) >= space.table.width)
    low, high = np.full((count, width), -np.inf), np.full((count, width), np.inf)
    low[:, space.table.width :], high[:, space.table.width :] = 0, 1
    low[range(count), space.nullable], high[range(count), space.nullable] = np.inf, -np.inf
    unreadable[space.flags] = [
        box is None for box in enclose(graph, low, high, np.ones(low.shape, bool))
    ]
    return InputMap.identity(unreadable, space.dtype, space.table.is_sparse)
