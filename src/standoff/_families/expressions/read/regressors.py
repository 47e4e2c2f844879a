"""A regressor behind engineered features, or made of other regressors, as a graph."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.preprocessing import FunctionTransformer

from standoff._core.errors import MISREAD, Unsupported
from standoff._core.roundoff import SINGLE
from standoff._families.expressions import functions
from standoff._families.expressions.form import SUM, ExpressionGraph, Node
from standoff._families.expressions.read.builder import Builder
from standoff._families.expressions.read.flow import Flow, Reading
from standoff._families.expressions.read.members import Member
from standoff._families.expressions.read.models import MOST_COLUMNS, graph_of, own_row
from standoff._families.expressions.read.outputs import Decision, shared
from standoff._families.expressions.read.probes import Enclose
from standoff._families.trees.read.regressors import is_tree_regressor
from standoff._preprocess import links
from standoff._preprocess.outputs import OutputMap, Step
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.steps import unwrapped
from standoff._preprocess.targets import as_function, inverse_steps

_COMPOSITIONS = (StackingRegressor, TransformedTargetRegressor, VotingRegressor)
_FUNCTIONS = {"exp": functions.EXP, "expm1": functions.EXPM1}


def has_parts(model: Any, preprocess: Preprocessing) -> bool:
    steps, last = unwrapped(model)
    return preprocess.space.width <= MOST_COLUMNS and bool(steps or type(last) in _COMPOSITIONS)


def read_regression(
    model: Any,
    preprocess: Preprocessing,
    read: Callable[[Any, Preprocessing], Any],
    enclose: Enclose,
) -> ExpressionGraph:
    """Return the raw form. `read` gives that of a basic regressor."""
    b = Builder(preprocess.space)
    reading = Reading(model, b, preprocess, own_row(model, preprocess), read)
    score, output_map = _score(model, Flow.start(reading))
    decision = Decision(np.array([[0, b.negative(score)], [score, 0]]), np.zeros((2, 2)))
    form = graph_of(reading, decision, np.arange(2), enclose, None)
    return replace(form, output_map=output_map)


def with_signs(form: ExpressionGraph, signs: np.ndarray) -> ExpressionGraph:
    """Return the form whose classes score these multiples of the raw score."""
    nodes, score = list(form.nodes), int(form.margins[1, 0])
    by_factor = {0.0: 0, 1.0: score, -1.0: int(form.margins[0, 1])}
    for factor in (2.0, -2.0) if len(signs) > 2 else ():
        by_factor[factor] = len(nodes)
        nodes.append(Node(SUM, (score,), np.array([factor]), np.zeros(1)))
    margins = np.array([[by_factor[own - other] for other in signs] for own in signs])
    return replace(form, nodes=tuple(nodes), margins=margins, needed=np.zeros(margins.shape))


def _score(model: Any, flow: Flow) -> tuple[int, OutputMap]:
    """Return a node, and the monotone steps from there to the prediction."""
    steps, last = unwrapped(model)
    flow = _opened(flow, steps, last)
    b, kind = flow.builder, type(last)
    if kind is TransformedTargetRegressor:
        inner = flow.giving(lambda rows: last.regressor_.predict(rows).reshape(-1, 1), list)
        score, output_map = _score(last.regressor_, flow)
        try:
            return score, output_map.then(inverse_steps(last.transformer_, inner.sample, 0))
        except Unsupported:
            if type(last.transformer_) is not FunctionTransformer:
                raise
        node = _through(b, score, output_map)  # a function that is not monotone, such as a square
        (node,) = (
            replace(inner, make=lambda: [node]).then([as_function(last.transformer_)]).numbers()
        )
    elif kind is VotingRegressor:
        node = _average(last, shared(last, flow))
    elif kind is StackingRegressor:
        members = [_prediction(each, shared(last, flow)) for each in last.estimators_]
        stacked = flow.giving(
            last.transform, lambda: [*members, *(flow.features if last.passthrough else ())]
        )
        return _score(last.final_estimator_, stacked)
    else:
        member = Member(last, flow)
        score, output_map = member.scores.lead(1, 0), member.form.output_map
        _watch(last, flow, _through(b, score, output_map))
        return score, output_map
    _watch(last, flow, node)
    return node, OutputMap((links.Affine(),))


def _opened(flow: Flow, steps: list[Any], last: Any) -> Flow:
    return replace(flow, make=lambda: flow.features, feeds_trees=is_tree_regressor(last)).then(
        steps
    )


def _watch(model: Any, flow: Flow, node: int) -> None:
    flow.giving(model.predict, lambda: [node]).watch(MISREAD)


def _prediction(model: Any, flow: Flow) -> int:
    return _through(flow.builder, *_score(model, flow))


def _average(model: Any, flow: Flow) -> int:
    members = [_prediction(each, flow) for each in model.estimators_]
    weights = np.asarray(model._weights_not_none or np.ones(len(members)), float)
    rounding = (2 * len(members) + 8) * np.finfo(flow.giving(model.predict, list).dtypes[0]).eps
    if not (weights >= 0).all():
        raise Unsupported("a VotingRegressor with a negative weight")
    return flow.builder.sum(members, weights / weights.sum(), relative=float(rounding))


def _through(b: Builder, score: int, output_map: OutputMap) -> int:
    def applied(x: int, step: Step) -> int:
        if isinstance(step, links.Affine):
            underflow = 1e-37 if step.unit >= SINGLE else 0.0
            return b.sum([x], [step.scale], step.shift, relative=16 * step.unit, error=underflow)
        if isinstance(step, links.Overflow):
            return b.single(x, step.unit >= SINGLE)
        if isinstance(step, links.Levels):
            return b.steps(x, np.arange(len(step.values) - 1) + 0.5, step.values)
        if isinstance(step, links.Mean):
            return b.sum([x], [step.step / step.count], step.centre, relative=2.0**-50)
        if isinstance(step, links.Function) and step.name == "expit":
            return b.sigmoid(x, step.unit)
        if isinstance(step, links.Function) and step.name in _FUNCTIONS:
            return b.function(_FUNCTIONS[step.name], x, step.unit)
        raise Unsupported("this link or transform of the target, within a larger model")

    return reduce(applied, output_map.steps, score)
