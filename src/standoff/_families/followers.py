"""From a form over a table's own coordinates to one over a `SpaceWithFollowers`.

Linked columns are `points @ decoding`, one more linear step in front of all others. A form that
cuts columns has its cuts worked out for each combination instead. Only an expression graph can take
in a derived column's formula; in any other form that column stays a coordinate.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._core.family import Form
from standoff._core.roundoff import DOUBLE, LARGEST
from standoff._domains.followers import Formula, Link, SpaceWithFollowers
from standoff._domains.rules import Rules
from standoff._domains.space import Space
from standoff._families.expressions import form as graphs
from standoff._families.expressions.form import ExpressionGraph, Node, add_sum
from standoff._families.expressions.read.whole import as_graph
from standoff._families.linear.form import LinearModel
from standoff._families.networks.form import Network
from standoff._families.networks.graph import Affine, Pullback
from standoff._families.on_grid import composed, on_grid
from standoff._families.reading import read
from standoff._families.side_constraints.quotients import are_quotients
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.grid import with_joined_column
from standoff._preprocess.inputs import InputMap


def read_coupled(
    model: Any, space: Space, rules: Rules, as_given: Callable[..., Any], cut: Any
) -> Form:
    """Return the model's form over a space that may have followers, as best suits the rules."""
    plain = space.plain if isinstance(space, SpaceWithFollowers) else space
    form: Any = read(model, plain, partial(as_given, space=plain), cut)
    if _needs_graph(form, rules):
        with suppress(Unsupported):
            if plain.grid is None:
                form = as_graph(form, plain)
            else:
                values = plain.without_grid()
                own: Any = read(model, values, partial(as_given, space=values), cut)
                form = on_grid(as_graph(own, values), plain, plain.grid)
    if isinstance(space, SpaceWithFollowers) and (space.links or isinstance(form, ExpressionGraph)):
        form = composed(form, partial(_Decoding, space, rules))
    return cast(Form, form)


def _needs_graph(form: Any, rules: Rules) -> bool:
    """Say whether a form that is solved exactly can take these rules only as a graph."""
    if not isinstance(form, LinearModel | TreeEnsemble):
        return False
    cut: Any = form.cells.columns if isinstance(form, LinearModel) else []
    names_cut = rules.relations is not None and rules.relations.matrix[:, cut].any()
    has_formulas = rules.formulas and not (isinstance(form, TreeEnsemble) and are_quotients(rules))
    return bool(has_formulas or names_cut or (form.inputs.clips and rules.couples_columns))


class _Decoding:
    def __init__(self, space: SpaceWithFollowers, rules: Rules, inputs: InputMap) -> None:
        self.space, self.rules, self.added = space, rules, space.width - space.plain.width
        self.follows = np.zeros(space.plain.width, bool)
        for link in space.links:
            self.follows[link.coordinates] = True
        # Each member's plain coordinates, as a clipping scaler leaves them.
        values = space.decoding[space.plain.width :].toarray()
        self.values = inputs.clip(values, space.nullable, space.flags) * self.follows
        own = space.decoding[: space.plain.width]
        self.matrix = sparse.csr_array(sparse.vstack([own, sparse.csr_array(self.values)]))
        matrix, errors = self.before(inputs.matrix, inputs.errors)
        self.inputs = replace(
            inputs,
            matrix=sparse.csr_array(matrix),
            errors=sparse.csr_array(errors),
            floor=self._padded(np.where(self.follows, -np.inf, inputs.floor), -np.inf),
            ceiling=self._padded(np.where(self.follows, np.inf, inputs.ceiling), np.inf),
            unreadable=abs(self.matrix) @ inputs.unreadable > 0,
            is_identity=inputs.is_identity and not self.added,
        )

    def before(self, matrix: Any, errors: Any, decoding: Any = None) -> tuple[Any, Any]:
        """Compose with `x @ matrix`, which is off by `|x| @ errors`."""
        decoding = self.matrix if decoding is None else decoding
        terms = np.diff(decoding.indptr)
        is_member = np.isin(np.arange(len(terms)), range(self.space.plain.width, self.space.width))
        ours = sparse.diags_array(is_member * (terms + 4) * 2 * DOUBLE) @ abs(decoding)
        return decoding @ matrix, (abs(decoding) + ours) @ errors + ours @ abs(matrix)

    def before_linear(self, form: LinearModel) -> LinearModel:
        """The cell that holds a linked number is one more thing that each member sets."""
        cells, own = form.cells, self.follows[form.cells.columns]
        holds = cells.holding(self.values[:, cells.columns]) & own
        for link in self.space.links:
            places = link.members - self.space.plain.width
            holds[places] &= np.isin(cells.columns, link.coordinates)
        to_cells = sparse.csr_array(np.pad(1.0 * holds, ((self.space.plain.width, 0), (0, 0))))
        others = sparse.eye_array(len(own), format="csr")[np.flatnonzero(~own)]
        decoding = sparse.csr_array(sparse.block_array([[self.matrix, to_cells], [None, others]]))
        slopes, errors = self.before(form.slopes.T, form.errors.T, decoding)
        barred = self._padded(np.zeros_like(self.follows), (holds & cells.barred).any(axis=1))
        return replace(
            form,
            inputs=replace(form.inputs, unreadable=form.inputs.unreadable | barred),
            slopes=np.ascontiguousarray(slopes.T),
            errors=np.ascontiguousarray(errors.T),
            cells=replace(cells, **{name: values[~own] for name, values in vars(cells).items()}),
            lattice_step=form.lattice_step * (not (self.values % 1).any()),
        )

    def before_trees(self, form: TreeEnsemble) -> TreeEnsemble:
        cells, splits, unreadable = form.cells, form.splits, form.inputs.unreadable.copy()
        for link in self.space.links:
            values, plain = {}, self._plain(link)
            for k in np.flatnonzero(
                np.isin(cells.coordinate[cells.starts[:-1]], link.coordinates)
            ).tolist():
                own = slice(cells.starts[k], cells.starts[k + 1])
                if k >= self.space.table.width:
                    values[k] = plain[:, cells.coordinate[own]].argmax(axis=1)
                    continue
                values[k], slack = plain[:, k], 2 * cells.cut_error[k] * abs(plain[:, k])
                least, most = (
                    cells.high[own].searchsorted(np.nan_to_num(values[k] + d))
                    for d in (-slack, slack)
                )
                if (least != most).any():
                    raise Unsupported("a cut within rounding of a value that the threat lists")
                unreadable[link.members] |= cells.refused[own][least] & ~np.isnan(values[k])
            cells, splits = with_joined_column(link.members, values, cells, splits)
        inputs = replace(form.inputs, unreadable=unreadable)
        return replace(form, cells=cells, splits=splits, inputs=inputs)

    def before_network(self, form: Network) -> Network:
        graph, differentiate, matrix = form.graph, form.differentiate, self.matrix
        if graph is not None:
            first = Affine(
                sources=(0,),
                matrix=sparse.csr_array(matrix.T),
                bias=np.zeros(graph.width),
                errors=sparse.csr_array(abs(matrix.T) * graph.unit),  # of its cast of the input
            )
            later = (replace(k, sources=tuple(s + 1 for s in k.sources)) for k in graph.layers)
            graph = replace(graph, width=self.space.width, layers=(first, *later))
        if differentiate is None:
            return replace(form, graph=graph)

        def by_members(points: np.ndarray) -> tuple[np.ndarray, Pullback]:
            scores, pullback = differentiate(points @ matrix)
            return scores, lambda weights: pullback(weights) @ matrix.T

        return replace(form, graph=graph, differentiate=by_members)

    def before_expressions(self, form: ExpressionGraph) -> ExpressionGraph:
        """A follower gets a node for its value, which takes over its domain and its uses."""
        width, free = self.space.plain.width, Node(graphs.FREE, takes_nan=False)
        nodes, places = [*form.nodes[:width], *[free] * self.added], np.arange(len(form.nodes))
        unreadable, tables = self.inputs.unreadable.copy(), {}
        used = {k for node in form.nodes if node.op != graphs.LOOKUP for k in node.operands}
        for link in self.space.links:
            plain, members = self._plain(link), tuple(link.members.tolist())
            for k in link.coordinates.tolist():
                own, values, nodes[k], tables[k] = nodes[k], plain[:, k], free, (members, plain)
                if k not in self.space.flags:
                    outside = (values < own.floor) | (values > own.ceiling)
                    unreadable[link.members] |= outside | (np.isnan(values) & (not own.takes_nan))
                if k in used:
                    places[k] = len(nodes)
                    nodes.append(Node(graphs.LOOKUP, members, values))
        derived = {}
        for formula in self.space.formulas:
            own, nodes[formula.coordinate] = nodes[formula.coordinate], free
            derived[formula.coordinate] = places[formula.coordinate] = _add_formula(
                nodes, formula, self.rules
            )
            nodes[-1] = nodes[-1]._replace(
                floor=max(own.floor, -LARGEST),
                ceiling=min(own.ceiling, LARGEST),
                takes_nan=own.takes_nan and formula.flag >= 0,
            )
        places[width:] += len(nodes) - width
        for node in form.nodes[width:]:
            if node.op == graphs.LOOKUP and node.operands[0] in tables:
                members, plain = tables[node.operands[0]]
                taken = plain[:, list(node.operands)].argmax(axis=1)
                nodes.append(node._replace(operands=members, weights=node.weights[taken]))
            else:
                nodes.append(node._replace(operands=tuple(places[list(node.operands)].tolist())))
        return replace(
            form,
            nodes=tuple(nodes),
            margins=places[form.margins],
            inputs=replace(self.inputs, unreadable=unreadable),
            derived={k: int(node) for k, node in derived.items()},
        )

    def _plain(self, link: Link) -> np.ndarray:
        """Return the plain coordinates of a link's members, with NaN for a blank number."""
        space, values = self.space, self.values[link.members - self.space.plain.width]
        values[:, space.nullable] = np.where(
            values[:, space.flags], np.nan, values[:, space.nullable]
        )
        return values

    def _padded(self, plain: np.ndarray, members: Any) -> np.ndarray:
        return np.append(plain, np.broadcast_to(members, self.added))


def _add_formula(nodes: list[Node], formula: Formula, rules: Rules) -> int:
    product = -1
    for factor, divides in zip(formula.factors, formula.divides, strict=True):
        used = np.flatnonzero(factor.slopes)
        is_copy = len(used) == 1 and factor.slopes[used[0]] == 1 and not factor.offset
        if is_copy and not rules.grouped[used[0]]:
            own = int(used[0])
        else:
            own = add_sum(nodes, factor, (len(used) + 4) * 2 * DOUBLE, rules, {})
        if product >= 0:
            op = graphs.DIVIDE if divides else graphs.MULTIPLY
            nodes.append(Node(op, (product, own), constant=1.0 * divides))
        product = own if product < 0 else len(nodes) - 1
    if formula.slack:
        nodes.append(Node(graphs.SUM, (product,), np.ones(1), np.full(1, formula.slack)))
    return len(nodes) - 1
