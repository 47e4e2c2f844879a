"""A graph whose margins are sums of trees on the table's own columns is a tree ensemble.

Bins in front of a linear model are the usual case. The solver for trees is much the quicker.
"""

import math

import numpy as np

from standoff._core.fingerprint import fingerprint
from standoff._domains.space import Space
from standoff._families.expressions.form import FREE, LOOKUP, SUM, TREES, ExpressionGraph, Forest
from standoff._families.trees.form import (
    LARGEST_VALUE,
    Cells,
    Scores,
    Splits,
    TreeEnsemble,
    with_sides,
)
from standoff._preprocess.links import Affine
from standoff._preprocess.outputs import OutputMap


def as_trees(form: ExpressionGraph, space: Space) -> TreeEnsemble | None:
    """Each class scores its margin over the first."""
    count, terms = len(form.classes), []
    base, errors = np.zeros((2, count))
    for c in range(1, count):
        margin = form.nodes[form.margins[c, 0]]
        if margin.op != SUM:
            return None
        base[c], errors[c] = margin.constant, margin.error
        for x, weight, error in zip(margin.operands, margin.weights, margin.errors, strict=True):
            if (own := _forest(form, space, x)) is None:
                return None
            slack = error * abs(own.leaves).max(axis=1, keepdims=True) * [-1, 1]
            terms.append((c, own._replace(leaves=np.sort(weight * own.leaves) + slack)))
    forest = Forest.joined([own for _, own in terms])
    top = max(abs(forest.leaves).max(), abs(base).max() / 1024, errors.max(), 1e-100)
    scale = LARGEST_VALUE / 2.0 ** math.ceil(math.log2(top))
    values = np.rint(forest.leaves.mean(axis=1, keepdims=True) * scale)
    errors = np.ceil(errors * scale + abs(base * scale - np.rint(base * scale)))
    scores = Scores(
        values=values,
        outputs=np.concatenate([np.full(len(own.roots), c) for c, own in terms]),
        base=np.rint(base * scale),
        leaf_error=np.ceil(abs(forest.leaves * scale - values).max(axis=1)),
        sum_error=int(np.sort(errors)[-2:].sum() + (form.needed[1, 0] == 0)),
    )
    cells, splits = _on_cells(form, space, forest)
    name, output_map = fingerprint(form.fingerprint), form.output_map
    output_map = output_map and OutputMap((Affine(1 / scale), *output_map.steps))
    return TreeEnsemble(
        cells=cells,
        splits=splits,
        scores=scores,
        inputs=form.inputs,
        classes=form.classes,
        fingerprint=name,
        output_map=output_map,
    )


def _forest(form: ExpressionGraph, space: Space, x: int) -> Forest | None:
    """Return trees that add up to a node, with columns or look-ups for features, or None."""
    node = form.nodes[x]
    if node.op == TREES and node.forest is not None:
        is_plain = all(k < space.width or form.nodes[k].op == LOOKUP for k in node.operands)
        features = np.array(node.operands, int)[node.forest.feature]
        return node.forest._replace(feature=features) if is_plain else None
    if node.op == FREE and space.table.width <= x < space.width:
        members, values = np.array([x]), np.ones(1)
    elif node.op == LOOKUP and np.isfinite(node.weights).all():
        members, values = np.array(node.operands), node.weights
    else:
        return None
    # A chain that asks for each category in turn.
    places, leaves = np.arange(len(members)), np.append(values, 0.0)
    children = np.column_stack([np.append(places[1:], ~len(members)), ~places])
    half, never = np.full(len(members), 0.5), np.zeros(len(members), bool)
    return Forest(places[:1], children, members, half, never, np.column_stack([leaves, leaves]))


def _on_cells(form: ExpressionGraph, space: Space, forest: Forest) -> tuple[Cells, Splits]:
    numeric, column, parts, cuts = space.table.width, forest.feature.copy(), [], []
    for k in range(numeric):
        which = np.flatnonzero(forest.feature == k)
        own = forest.threshold[which]
        cuts.append(np.unique(own[abs(own) < np.finfo(float).max]))
        past = (cuts[k].searchsorted(own) + 1) * (abs(own) < np.finfo(float).max)
        right = np.column_stack([(past == 0) & (own < 0), (past > 0) | (own < 0)])
        parts.append((which, np.column_stack([0 * past, past]), right))
    for x in np.unique(forest.feature[forest.feature >= numeric]).tolist():
        node, which = form.nodes[x], np.flatnonzero(forest.feature == x)
        member = node.operands[0] if node.op == LOOKUP else x
        place = next(j for j, choice in enumerate(space.choices) if member in choice.coordinates)
        values = node.weights if node.op == LOOKUP else space.choices[place].coordinates == x
        parts.append((which, np.arange(len(values)), values > forest.threshold[which, None]))
        column[which] = numeric + place
    sizes = [len(own) + 1 for own in cuts] + [len(choice.values) for choice in space.choices]
    categories = np.arange(numeric + len(space.nullable), space.width)
    ones, numbers = np.ones(len(categories)), np.repeat(np.arange(numeric), sizes[:numeric])
    cells = Cells(
        starts=np.cumsum([0, *sizes]),
        coordinate=np.append(numbers, categories),
        low=np.concatenate(
            [*(np.append(-np.inf, np.nextafter(own, np.inf)) for own in cuts), ones]
        ),
        high=np.concatenate([*(np.append(own, np.inf) for own in cuts), ones]),
        refused=np.append(np.zeros(len(numbers), bool), form.inputs.unreadable[categories]),
        cut_error=np.zeros(len(sizes)),
    )
    starts, none = np.zeros(len(column) + 1, int), np.empty(0, int)
    splits = Splits(forest.roots, forest.children, column, forest.missing_right, starts, none)
    return cells, with_sides(splits, parts)
