"""From a form over a table's values to the same form over the levels of a `Grid`.

The values are `x = levels @ matrix + offset`, up to the grid's slack. That is one more affine step
with a rounding error, in front of all others. A form that cuts columns has its cuts moved instead.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE
from standoff._domains.grid import Grid
from standoff._domains.space import Space
from standoff._families.composite.form import MultiLabel
from standoff._families.expressions.form import FREE, SUM, ExpressionGraph, Node
from standoff._families.linear.form import LinearModel
from standoff._families.networks.form import Network
from standoff._families.networks.graph import Affine, Pullback
from standoff._families.trees.form import TreeEnsemble
from standoff._preprocess.inputs import InputMap


def on_grid(form: Any, space: Space, grid: Grid) -> Any:
    return composed(form, lambda inputs: _Decoding(space, grid, inputs))


def composed(form: Any, decoding_for: Callable[[InputMap], Any]) -> Any:
    """Put a change of coordinates in front of a form. It has a method for each kind."""
    if isinstance(form, MultiLabel):
        return replace(
            form, members={k: composed(f, decoding_for) for k, f in form.members.items()}
        )
    decoding = decoding_for(form.inputs)
    form = replace(form, inputs=decoding.inputs)
    if isinstance(form, LinearModel):
        return decoding.before_linear(form)
    if isinstance(form, Network):
        return decoding.before_network(form)
    if isinstance(form, TreeEnsemble):
        return decoding.before_trees(form)
    if isinstance(form, ExpressionGraph):
        return decoding.before_expressions(form)
    return form  # it sees a row only through `inputs`


class _Decoding:
    def __init__(self, space: Space, grid: Grid, inputs: InputMap) -> None:
        self.space, self.grid = space, grid
        self.inputs = self._before_steps(inputs)

    def before(self, matrix: Any, offset: Any, errors: Any, error_offset: Any) -> tuple[Any, ...]:
        """Compose with `x @ matrix + offset`, which is off by `|x| @ errors + error_offset`."""
        grid, space, count = self.grid, self.space, matrix.shape[0]
        rest = 0, count - len(grid.step)
        step, origin = np.pad(grid.step, rest, constant_values=1), np.pad(grid.origin, rest)
        # A blank is held at 0, both as a level and as a value, so its flag takes the origin off.
        blanks = -origin[space.nullable], (space.flags, space.nullable)
        own = sparse.csr_array(sparse.diags_array(step) + sparse.coo_array(blanks, (count, count)))
        ours = (count + 8) * 2 * DOUBLE
        slack = sparse.diags_array(np.pad(grid.on * grid.slack, rest) + ours)
        errors = errors * (1 + grid.slack + ours) + slack @ abs(matrix)
        error_offset = abs(origin) @ errors + error_offset + ours * abs(offset)
        return own @ matrix, origin @ matrix + offset, abs(own) @ errors, error_offset

    def _before_steps(self, inputs: InputMap) -> InputMap:
        parts = self.before(inputs.matrix, inputs.offset, inputs.errors, inputs.error_offset)
        ends, numbers = np.stack([inputs.floor, inputs.ceiling]), len(self.grid.step)
        ends[:, :numbers] = self.grid.levels(ends[:, :numbers])
        return replace(
            inputs,
            **dict(zip(("matrix", "offset", "errors", "error_offset"), parts, strict=True)),
            floor=ends[0],
            ceiling=ends[1],
            is_identity=False,
        )

    def before_linear(self, form: LinearModel) -> LinearModel:
        cells, grid, at = form.cells, self.grid, form.cells.columns
        first, last = grid.within(cells.first, cells.last, at)
        after = np.where(np.isneginf(cells.after), -np.inf, np.roll(last, 1))
        if (np.isfinite(after) & (first <= after)).any():
            raise Unsupported("a cut within rounding of a point of the grid")
        if grid.origin[np.intersect1d(at, self.space.nullable)].any():
            raise Unsupported("cuts in a column that has blanks, and a grid that starts off 0")
        slopes, intercepts, errors, error_offset = self.before(
            form.slopes.T, form.intercepts, form.errors.T, form.error_offset
        )
        return replace(
            form,
            slopes=np.ascontiguousarray(slopes.T),
            intercepts=intercepts,
            errors=np.ascontiguousarray(errors.T),
            error_offset=error_offset,
            cells=replace(cells, after=after, first=first, last=last),
            lattice_step=0.0,
        )

    def before_trees(self, form: TreeEnsemble) -> TreeEnsemble:
        """A level whose floats lie on both sides of a cut belongs to both cells."""
        cells = form.cells
        numbers = cells.coordinate < len(self.grid.step)
        at, low, high = cells.coordinate[numbers], cells.low.copy(), cells.high.copy()
        # The error of a cut is relative to its value, so it widens the cells before they move.
        error = cells.cut_error[at] * self.grid.on[at]
        low[numbers], high[numbers] = self.grid.within(
            low[numbers] * (1 - error * np.sign(low[numbers])),
            high[numbers] * (1 + error * np.sign(high[numbers])),
            at,
        )
        cut_error = cells.cut_error.copy()
        cut_error[np.flatnonzero(self.grid.on)] = 0
        return replace(form, cells=cells._replace(low=low, high=high, cut_error=cut_error))

    def before_expressions(self, form: ExpressionGraph) -> ExpressionGraph:
        """A node for each value follows the levels. A cut between two levels moves to them."""
        grid, width, on = self.grid, self.space.width, np.flatnonzero(self.grid.on)
        places = np.arange(len(form.nodes)) + len(on) * (np.arange(len(form.nodes)) >= width)
        places[on], nodes = width + np.arange(len(on)), list(form.nodes[:width])
        for k in on.tolist():
            step, origin, own = grid.step[[k]], float(grid.origin[k]), nodes[k]
            value = own._replace(op=SUM, operands=(k,), weights=step, constant=origin)
            nodes.append(value._replace(errors=step * grid.slack, error=abs(origin) * grid.slack))
            nodes[k] = Node(FREE, takes_nan=own.takes_nan)
        for node in form.nodes[width:]:
            operands, forest = np.array(node.operands, int), node.forest
            if forest is not None:
                at, threshold = operands[forest.feature], forest.threshold.copy()
                features, cut = (
                    places[at],
                    np.flatnonzero(np.isin(at, on) & (abs(threshold) < 1e100)),
                )
                first, last = grid.within(
                    np.nextafter(threshold[cut], np.inf), threshold[cut], at[cut]
                )
                clear = cut[first > last]
                features[clear], threshold[clear] = at[clear], last[first > last]
                operands, feature = np.unique(features, return_inverse=True)
                forest = forest._replace(feature=feature, threshold=threshold)
            else:
                operands = places[operands]
            nodes.append(node._replace(operands=tuple(operands.tolist()), forest=forest))
        return replace(form, nodes=tuple(nodes), margins=places[form.margins])

    def before_network(self, form: Network) -> Network:
        grid, graph, differentiate = self.grid, form.graph, form.differentiate
        if graph is not None:
            same, zero = sparse.eye_array(graph.width, format="csr"), np.zeros(graph.width)
            # The network casts its input to its own dtype.
            matrix, bias, errors, error_offset = self.before(same, zero, same * graph.unit, zero)
            first = Affine(
                sources=(0,),
                matrix=sparse.csr_array(matrix.T),
                bias=bias,
                errors=sparse.csr_array(errors.T),
                error_offset=error_offset,
            )
            later = (replace(k, sources=tuple(s + 1 for s in k.sources)) for k in graph.layers)
            form = replace(form, graph=replace(graph, layers=(first, *later)))
        if differentiate is None:
            return form

        def by_levels(points: np.ndarray) -> tuple[np.ndarray, Pullback]:
            scores, pullback = differentiate(grid.values(points))
            return scores, lambda weights: pullback(weights) * grid.step

        return replace(form, differentiate=by_levels)
