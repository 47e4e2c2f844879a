"""A linear model or a tree ensemble, with its steps, as a graph by itself.

Their own solvers are quicker, but only a graph can take in a formula between columns.
"""

import numpy as np

from standoff._core.errors import Unsupported
from standoff._domains.space import Space
from standoff._families.expressions.form import ExpressionGraph
from standoff._families.expressions.read.builder import Builder, Categorical
from standoff._families.expressions.read.members import Member
from standoff._families.expressions.read.outputs import Decision
from standoff._families.linear.form import LinearModel
from standoff._families.trees.form import TreeEnsemble
from standoff._preprocess.inputs import InputMap


class _Whole(Member):
    """A form whose columns are the graph's own coordinates."""

    def __init__(self, form: LinearModel | TreeEnsemble, space: Space) -> None:
        self.form, self.space, self.builder, self._probe = form, space, Builder(space), None
        self.numbers = list(range(space.table.width))
        self.codes = [
            Categorical(tuple(choice.coordinates.tolist()), np.arange(len(choice.values)))
            for choice in space.choices
        ]


def as_graph(form: LinearModel | TreeEnsemble, space: Space) -> ExpressionGraph:
    whole = _Whole(form, space)
    if len((rule := whole.decision_rule).pairs):
        raise Unsupported("a vote among pairs of classes, in a graph")
    refused = form.inputs.unreadable
    for k in space.nullable[refused[space.flags]]:
        whole.builder.require(k, nan=False)
    decision = Decision.by_leads(whole.scores.lead, rule.classes, rule.ties_to_last)
    return ExpressionGraph(
        nodes=tuple(whole.builder.nodes),
        margins=decision.margins,
        needed=decision.needed,
        inputs=InputMap.identity(refused, space.dtype, space.table.is_sparse),
        classes=form.classes,
        fingerprint=form.fingerprint,
        output_map=form.output_map,
    )
