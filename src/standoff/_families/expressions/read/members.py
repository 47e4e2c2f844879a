"""A classifier of one of the basic families, as nodes.

Its own reader states it: for the table's columns if that reader can follow the steps in front, and
otherwise for a table of its features. In every family, the class scores are then linear in some
nodes: columns, sums of trees, squares, kernel values, a hidden layer or counts of neighbours.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPClassifier, MLPRegressor

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.registry import is_plug_in
from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._domains.space import Categories, Space, category_key
from standoff._domains.table import Table, dense, like_given
from standoff._families.categories import categories_of
from standoff._families.expressions import functions
from standoff._families.expressions.form import Forest
from standoff._families.expressions.read.builder import Builder, Categorical
from standoff._families.expressions.read.flow import Flow
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import GaussianScores, LinearModel, SecondOrderModel
from standoff._families.neighbors.form import KnnModel
from standoff._families.trees.form import EVERY_CLASS, Link, TreeEnsemble
from standoff._families.trees.read.boosters import reads_absent_as_missing
from standoff._preprocess.pipeline import MISTRANSFORMED, Preprocessing
from standoff._preprocess.probes import real_scores

_FAR = 1e300
_FIXED_POINT = 2.0**-30  # trees' scores are coarser than this, and CatBoost's softmax is finer


@dataclass(frozen=True, eq=False)
class Scores:
    """`weights @ terms + constants`, give or take `errors @ |terms| + offsets`."""

    builder: Builder
    terms: list[int]
    weights: np.ndarray
    constants: np.ndarray
    errors: np.ndarray
    offsets: np.ndarray
    is_exact: bool = False  # every sum is one of whole numbers
    _leads: dict[tuple[int, int], int] = field(default_factory=dict)

    def mixed(self, shares: np.ndarray) -> int:
        """Return a weighted sum of the scores."""
        # A difference of two weights is rounded, in proportion to both.
        rounding = 0.0 if self.is_exact else 2 * np.count_nonzero(shares) * DOUBLE
        return self.builder.sum(
            self.terms,
            shares @ self.weights,
            float(shares @ self.constants),
            errors=abs(shares) @ (self.errors + rounding * abs(self.weights)),
            error=float(abs(shares) @ (self.offsets + rounding * abs(self.constants))),
            relative=None if self.is_exact else 0.0,
        )

    def score(self, c: int) -> int:
        return self.mixed(np.eye(len(self.constants))[c])

    def lead(self, c: int, other: int) -> int:
        if c < other:
            return self.builder.negative(self.lead(other, c))
        if (c, other) not in self._leads:
            self._leads[c, other] = self.mixed(
                np.subtract(*np.eye(len(self.constants))[[c, other]])
            )
        return self._leads[c, other]


class Member:
    """A form, with the node for each of its space's numbers and categories."""

    def __init__(self, model: Any, flow: Flow) -> None:
        self.model, self.builder, self._refusal = model, flow.builder, ""
        self._probe: Preprocessing | None = None  # for a form over a table of its features
        try:
            if flow.preprocess is None:
                raise Unsupported
            self.form, self.space = flow.reading.read(model, flow.preprocess), flow.preprocess.space
            features = Flow.start(flow.reading).features
        except Unsupported as cause:
            self._refusal = str(cause)
            if flow.preprocess is not None and not flow.preprocess.steps:
                raise
            flow.watch(MISTRANSFORMED)
            self._read_on_features(flow)
            features = self._as_taken(flow)
        b, space, refused = self.builder, self.space, self.form.inputs.unreadable
        self.numbers: list[int] = [features[k] for k in space.table.numeric]  # type: ignore[misc]
        for k in space.nullable[refused[space.flags]]:
            b.require(self.numbers[k], nan=False)
        self.codes: list[Categorical] = []  # each category's place among the form's
        for choice in space.choices:
            coordinates, values = self._table(features[choice.position])
            self.codes.append(
                Categorical(coordinates, choice.codes(pd.Series(values, dtype=object)))
            )
            if (self.codes[-1].values < 0).any():
                raise Unsupported("categories that another step has changed")
            b.require(
                b.lookup(coordinates, refused[choice.coordinates][self.codes[-1].values]), high=0
            )

    def _table(self, feature: Any) -> Categorical:
        table = (
            feature if isinstance(feature, Categorical) else self.builder.categorical.get(feature)
        )
        if table is None or not len(table.values):
            raise Unsupported("a split on categories, of a column that is read as numbers")
        return table

    def _read_on_features(self, flow: Flow) -> None:
        try:
            table, known = Table(flow.sample), {}
        except StandoffError:
            raise Unsupported("features that do not form a table with distinct names") from None
        for position, own in categories_of(self.model, table).items():
            values = self._table(flow.features[position]).values
            distinct = {category_key(value): value for value in (*own.known, *values)}
            known[position] = Categories(np.fromiter(distinct.values(), object))
        if table.has_half:
            raise Unsupported("features in float16 (pass X as float64)")
        if table.is_sparse and reads_absent_as_missing(self.model) and flow.reading.stored_zeros:
            raise Unsupported("XGBoost behind steps that may store zeros (set sparse_threshold=0)")
        blankable = [
            k
            for k in range(len(table.all_columns))
            if k not in known or pd.isna(known[k].known).any()
        ]
        if table.is_sparse:
            table.data.eliminate_zeros()
            table.data.sort_indices()
            if type(self.model).__module__.startswith("sklearn."):  # none takes a sparse NaN
                blankable = []
                for x in flow.numbers():
                    self.builder.require(x, nan=False)
        space = self.space = Space(table, known, blankable)
        rebuilt = Preprocessing(
            [], space, lambda *rows: like_given(space.rebuild(*rows), space.given)
        )
        self.form, self._probe = flow.reading.read(self.model, rebuilt), rebuilt

    def _as_taken(self, flow: Flow) -> list[Any]:
        """Return the features, with those numbers ruled out on which the classifier raises."""
        b, space, features = self.builder, self.space, list(flow.features)
        numeric = space.table.numeric.tolist()
        nodes = flow.giving(lambda rows: rows, lambda: [features[k] for k in numeric]).numbers()
        refuses_infinity = bool(numeric) and not is_plug_in(self.model) and self._refuses_infinity()
        # LightGBM casts an array of integers to float32.
        casts = isinstance(flow.sample, np.ndarray) and flow.sample.dtype.kind in "iu"
        for k, x in zip(numeric, nodes, strict=True):
            if refuses_infinity:
                b.require_finite(x, True)
            features[k] = b.single(x, casts and type(self.model).__name__.startswith("LGBM"))
        return features

    def _refuses_infinity(self) -> bool:
        probe = cast(Preprocessing, self._probe)
        point, takes = probe.probes(self.form.inputs.unreadable)[:1], []
        for value in (1.0, -np.inf, np.inf):
            point[0, self.space.flags], point[0, 0] = 0, value
            with suppress(Unsupported):
                real_scores(probe.transformed(point), self.model.predict)
                takes.append(value)
        return takes == [1.0]

    @cached_property
    def coordinates(self) -> list[int]:
        """The form's own: numbers that are 0 where blank, flags, and one for each category."""
        b, inputs, nodes = self.builder, self.form.inputs, []
        for k, x in enumerate(self.numbers):
            clipped = b.clip(x, inputs.floor[k], inputs.ceiling[k])
            nodes.append(b.where(b.is_nan(x), b.constant(0.0), clipped))
        nodes += [b.is_nan(self.numbers[k]) for k in self.space.nullable]
        for choice, (coordinates, codes) in zip(self.space.choices, self.codes, strict=True):
            nodes += [b.lookup(coordinates, codes == code) for code in range(len(choice.values))]
        return nodes

    @property
    def unit(self) -> float:
        """The unit roundoff of what the classifier does with its scores."""
        if isinstance(self.form, TreeEnsemble):
            return max(self.link.precision, _FIXED_POINT)
        return SINGLE if getattr(self.form, "single", False) else DOUBLE

    @property
    def decision_rule(self) -> DecisionRule:
        return getattr(self.form, "decision_rule", DecisionRule(classes=len(self.form.classes)))

    @cached_property
    def scores(self) -> Scores:
        """In the order that the decision rule takes them."""
        form = self.form
        if isinstance(form, LinearModel):
            cells = zip(form.cells.columns, form.cells.after, form.cells.last, strict=True)
            terms = [*self.coordinates, *(self._in_cell(*cell) for cell in cells)]
            return Scores(
                self.builder, terms, form.slopes, form.intercepts, form.errors, form.error_offset
            )
        if isinstance(form, TreeEnsemble):
            return self._tree_scores()
        if isinstance(form, SecondOrderModel):
            return self._second_order(form)
        if (
            isinstance(form, KnnModel)
            and form.output_map is None
            and (form.quorum, form.vote_offset) == (1, 0)
            and form.rounding.metric is None
            and form.ties_to_first
        ):
            return self._votes(form)
        if type(self.model) in (MLPClassifier, MLPRegressor) and not is_plug_in(self.model):
            return self._perceptron()
        name = type(self.model).__name__
        raise Unsupported(self._refusal or f"this {name} as a part of a larger model")

    def _in_cell(self, k: int, after: float, last: float) -> int:
        return self.builder.steps(self.coordinates[k], [after, last], [0, 1, 0])

    def _plain(
        self, terms: list[int], weights: Any, constants: Any, relative: float, offsets: Any = 0.0
    ) -> Scores:
        weights = np.asarray(weights, float)
        constants = np.broadcast_to(constants, len(weights)).astype(float)
        offsets = offsets + relative * abs(constants)
        is_exact = relative == 0 and not offsets.any()
        return Scores(
            self.builder, terms, weights, constants, relative * abs(weights), offsets, is_exact
        )

    def _tree_scores(self) -> Scores:
        """The fixed-point scores, which settle ties as the form does."""
        scores, count = self.form.scores, len(self.form.classes)
        shares = np.eye(count) if count > 2 else np.array([[-1, 1]])
        terms = [
            self.ensemble(scores.values, scores.outputs, own, scores.leaf_error) for own in shares
        ]
        weights = np.eye(count)[:, : len(terms)] if count > 2 else np.array([[0.0], [1.0]])
        offsets = np.full(count, scores.sum_error / 2)
        return Scores(
            self.builder, terms, weights, scores.base.astype(float), 0 * weights, offsets, True
        )

    @property
    def link(self) -> Link:
        if (link := self.form.scores.link) is None:
            raise Unsupported(f"this {type(self.model).__name__} as a part of a larger model")
        return cast(Link, link)

    def leaf_means(self) -> list[int] | None:
        """Return a forest's probabilities, or None for another model."""
        if not isinstance(self.form, TreeEnsemble) or self.link.leaf_probabilities is None:
            return None
        b, values, count = self.builder, self.link.leaf_probabilities, len(self.form.splits.roots)
        # Multiples of one power of 2 add up exactly, so a tie among such leaves is known.
        is_inexact = (values * 2.0**27 % 1).any(axis=1) & (count > 1)
        outputs, errors = np.full(count, EVERY_CLASS), is_inexact * 2 * count * (count + 2) * DOUBLE
        totals = (self.ensemble(values, outputs, own, errors) for own in np.eye(values.shape[1]))
        return [b.divide(total, b.constant(count)) for total in totals]

    def ensemble(
        self, values: np.ndarray, outputs: np.ndarray, shares: np.ndarray, error: Any
    ) -> int:
        """Return the sum of the trees' values for the classes, weighted by their shares."""
        splits, (feature, threshold, missing_right, children) = self.form.splits, self._splits
        if values.shape[1] > 1:
            kept, own = np.ones(len(outputs), bool), values @ shares
        else:
            kept, own = shares[outputs] != 0, values[:, 0] * shares[outputs][self._owners]
        if not kept.any():
            return self.builder.constant(0.0)
        leaves = np.column_stack([own - error, own + error])
        return self.builder.trees(
            Forest(
                splits.roots[kept], children, feature, threshold, missing_right, leaves
            ).reached()
        )

    @cached_property
    def _owners(self) -> np.ndarray:
        """The tree of each leaf."""
        splits = self.form.splits
        owners, nodes = np.zeros(len(self.form.scores.values), int), splits.roots
        trees = np.arange(len(nodes))
        while len(nodes):
            owners[~nodes[nodes < 0]] = trees[nodes < 0]
            nodes, trees = splits.children[nodes[nodes >= 0]].ravel(), trees[nodes >= 0].repeat(2)
        return owners

    @cached_property
    def _splits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Turn splits on cells into thresholds. Any but a plain one is on a node of its own."""
        b, cells, splits, numbers = (
            self.builder,
            self.form.cells,
            self.form.splits,
            list(self.numbers),
        )
        for k, x in enumerate(numbers):
            if (
                first := cells.starts[k] + cells.refused[cells.starts[k] :].argmin()
            ) > cells.starts[k]:
                b.require(x, cells.low[first])
            numbers[k] = (
                b.sum([x], [1.0], relative=2 * cells.cut_error[k]) if cells.cut_error[k] else x
            )
        firsts, column = splits.breakpoints[splits.starts[:-1]], splits.column
        is_plain = (np.diff(splits.starts) == 1) & (firsts > 0) & (column < len(numbers))
        feature = np.append(numbers, np.zeros(len(self.codes))).astype(int)[column]
        threshold = np.where(
            is_plain, cells.high[(cells.starts[column] + firsts - 1) * is_plain], 0.5
        )
        if self._probe is not None and len(
            far := np.flatnonzero(abs(self.link.thresholds) >= _FAR)
        ):
            # No cell tells an infinity from a number, but a ratio can be one, and trees can tell.
            far = far[(self.link.thresholds[far] < np.inf) & (column[far] < len(numbers))]
            if splits.breakpoints[splits.starts[far + 1] - 1].any():
                raise Unsupported("trees that split off an infinity, and take a number for missing")
            is_plain[far], threshold[far] = True, self.link.thresholds[far]
        known: dict[tuple[int, bytes, bool], int] = {}
        for i in np.flatnonzero(~is_plain).tolist():
            turns, k = splits.breakpoints[splits.starts[i] : splits.starts[i + 1]], int(column[i])
            if (key := (k, turns.tobytes(), bool(splits.missing_right[i]))) not in known:
                own = np.arange(cells.starts[k], cells.starts[k + 1])
                right = turns.searchsorted(own - own[0], "right") % 2
                if k < len(numbers):
                    known[key] = b.steps(numbers[k], cells.high[own[:-1]], right, key[2])
                else:
                    coordinates, codes = self.codes[k - len(numbers)]
                    known[key] = b.lookup(coordinates, right[codes])
            feature[i] = known[key]
        return feature, threshold, splits.missing_right, splits.children

    @cached_property
    def features(self) -> list[int]:
        return self.builder.affine(self.coordinates, self.form.inputs)

    def _centred(self, origin: np.ndarray) -> list[int]:
        b = self.builder
        return [b.subtract(x, b.constant(at)) for x, at in zip(self.features, origin, strict=True)]

    def _second_order(self, form: SecondOrderModel) -> Scores:
        b, scores = self.builder, form.scores
        if isinstance(scores, GaussianScores):
            terms, owners, relative = list[int](), list[int](), 2 * scores.rounding
            for c, (mean, whitening) in enumerate(
                zip(scores.means, scores.whitenings, strict=True)
            ):
                centred = self._centred(mean)
                for direction in dense(whitening).T:
                    z = b.sum(centred, direction, relative=relative)
                    terms, owners = [*terms, b.multiply(z, z)], [*owners, c]
            weights = -0.5 * np.equal.outer(range(len(scores.means)), owners)
            return self._plain(
                terms, weights, scores.intercepts, relative, relative * scores.intercept_sizes
            )
        centred, gamma, terms = self._centred(scores.origin), scores.gamma, []
        relative = 8 * (len(centred) + 8) * DOUBLE
        square = b.sum([b.multiply(x, x) for x in centred], 1.0)
        for vector in scores.vectors:
            if scores.degree:
                product = b.sum(centred, gamma * vector, scores.constant, relative=relative)
                terms.append(b.power(product, scores.degree))
            else:
                weights, constant = gamma * np.append(2 * vector, -1), -gamma * vector @ vector
                exponent = b.sum([*centred, square], weights, constant, relative=relative)
                terms.append(b.function(functions.EXP, exponent))
        relative = 8 * (len(terms) + 8 * (scores.degree + 1)) * DOUBLE
        own = self._plain(terms, scores.duals, scores.intercepts, relative)
        parts = (form.score_map @ own.weights, form.score_map @ own.constants)
        return Scores(
            b,
            terms,
            *parts,
            2 * abs(form.score_map) @ own.errors,
            2 * abs(form.score_map) @ own.offsets,
        )

    def _perceptron(self) -> Scores:
        b, model, unit, terms = self.builder, self.model, self.unit, self.features
        activations = {
            "identity": lambda x: x,
            "logistic": lambda x: b.sigmoid(x, unit),
            "relu": lambda x: b.maximum(x, b.constant(0.0)),
            "tanh": lambda x: b.function(functions.TANH, x, unit),
        }
        for weights, bias in zip(model.coefs_[:-1], model.intercepts_[:-1], strict=True):
            relative = 1.1 * (len(terms) + 4) * unit
            sums = [
                b.sum(terms, w, float(c), relative=relative)
                for w, c in zip(weights.T, bias, strict=True)
            ]
            terms = list(map(activations[model.activation], sums))
        weights, bias = model.coefs_[-1].T, model.intercepts_[-1]
        if len(bias) == 1:
            weights, bias = np.vstack([0 * weights, weights]), np.append(0, bias)
        return self._plain(terms, weights, bias, 1.1 * (len(terms) + 4) * unit, self.form.slack)

    def _votes(self, form: KnnModel) -> Scores:
        """A class has `m` votes if its `m`-th point is nearer than the others' `k - m + 1`-th."""
        b, rounding, k, centred = (
            self.builder,
            form.rounding,
            form.n_neighbors,
            self._centred(form.origin),
        )
        square = b.sum([b.multiply(x, x) for x in centred], rounding.units**2)
        on_square = rounding.linear / 2 + rounding.quadratic + rounding.relative / 2
        relative, distances = rounding.relative + 4 * DOUBLE, []
        for i in range(len(form.labels)):
            slopes = form.shift - dense(form.slopes[[i]])[0]
            distances.append(
                b.sum(
                    [*centred, square],
                    np.append(slopes, 0.0),
                    -form.intercepts[i],
                    errors=np.append(4 * DOUBLE * abs(form.shift), on_square),
                    error=rounding.points[i] + rounding.constant + rounding.linear / 2,
                    relative=relative,
                )
            )
        counts, nodes = [], np.array(distances)
        for c in range(len(form.classes) == 2, len(form.classes)):
            own, rest = nodes[form.labels == c].tolist(), nodes[form.labels != c].tolist()
            gaps = (b.subtract(b.order(rest, k - m), b.order(own, m - 1)) for m in range(1, k + 1))
            counts.append(reduce(b.add, (b.above(gap, 0.0) for gap in gaps)))
        if len(form.classes) == 2:
            return self._plain(counts, [[-1], [1]], [k, 0], 0.0)
        return self._plain(counts, np.eye(len(counts)), 0.0, 0.0)
