"""What a classifier's `predict_proba`, `decision_function` and `predict` return, as nodes."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, NuSVC

from standoff._core.errors import Unsupported
from standoff._core.partition_ensemble import PartitionEnsemble
from standoff._core.registry import is_plug_in
from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._core.row_hashes import canonical_cell
from standoff._families.composite import platt
from standoff._families.composite.cutoffs import CUT_OFFS, LINKS, cut_off_of
from standoff._families.expressions import functions
from standoff._families.expressions.form import ABOVE_ZERO
from standoff._families.expressions.read.builder import Builder, Categorical
from standoff._families.expressions.read.flow import Flow
from standoff._families.expressions.read.members import Member
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.read.ensembles import is_trees
from standoff._preprocess.steps import bagged, require_input_kept, unwrapped

PROBABILITIES, SCORES = "predict_proba", "decision_function"
COMPOSITIONS = (
    BaggingClassifier,
    CalibratedClassifierCV,
    OneVsRestClassifier,
    PartitionEnsemble,
    StackingClassifier,
    VotingClassifier,
)
_MOST_CLASSES, _MOST_MEMBER_COLUMNS = 64, 20_000
_SUM_TOLERANCE = 1e-5  # within which a temperature calibration takes a sum for 1


class Decision(NamedTuple):
    """Class `c` beats class `j` where the node `margins[c, j]` is at least `needed[c, j]`."""

    margins: np.ndarray
    needed: np.ndarray

    @classmethod
    def by_leads(
        cls, lead: Callable[[int, int], int], count: int, ties_to_last: bool = False
    ) -> "Decision":
        if count > _MOST_CLASSES:
            raise Unsupported(f"a model made of parts, with over {_MOST_CLASSES} classes")
        margins, places = np.zeros((count, count), int), np.arange(count)
        for c, other in permutations(range(count), 2):
            margins[c, other] = lead(c, other)
        return cls(margins, ABOVE_ZERO * ((places[:, None] > places) != ties_to_last))

    @classmethod
    def argmax(cls, b: Builder, scores: list[int], ties_to_last: bool = False) -> "Decision":
        def lead(c: int, other: int) -> int:
            return b.subtract(scores[c], scores[other]) if c > other else b.negative(lead(other, c))

        return cls.by_leads(lead, len(scores), ties_to_last)

    def indicators(self, b: Builder) -> list[int]:
        """Return a node for each class, which is 1 where that class is the label."""
        count = len(self.margins)

        def beats(c: int, other: int) -> int:
            if c < other:
                return b.negation(beats(other, c))
            return b.at_least(self.margins[c, other], self.needed[c, other])

        return [b.all_of([beats(c, j) for j in range(count) if j != c]) for c in range(count)]


def _opened(model: Any, flow: Flow) -> tuple[Any, Flow]:
    steps, model = unwrapped(model)
    return model, replace(flow, make=lambda: flow.features, feeds_trees=is_trees(model)).then(steps)


def shared(model: Any, flow: Flow) -> Flow:
    require_input_kept(model)
    return replace(flow, make=lambda: flow.features, is_shared=True)


def _is_composed(model: Any, *kinds: type) -> bool:
    is_forest = type(model) is BaggingClassifier and not bagged(model)
    return type(model) in kinds and not (is_plug_in(model) or is_forest)


def decision_of(model: Any, flow: Flow) -> Decision:
    (model, flow), b = _opened(model, flow), flow.builder
    if _is_composed(model, *CUT_OFFS):
        return cut_off(flow, *cut_off_of(model))
    if _is_composed(model, StackingClassifier):
        return decision_of(model.final_estimator_, _stacked(model, flow))
    if _is_composed(model, VotingClassifier) and model.voting == "hard":
        flow = shared(model, flow)
        if any(list(m.classes_) != list(range(len(model.classes_))) for m in model.estimators_):
            raise Unsupported("a vote among members with other classes than its own")
        votes = [decision_of(member, flow).indicators(b) for member in model.estimators_]
        return Decision.argmax(b, _weighted_totals(b, votes, model._weights_not_none, False))
    if _is_composed(model, PartitionEnsemble):
        return Decision.argmax(b, _partition_votes(model, flow))
    if _is_composed(model, VotingClassifier, BaggingClassifier, CalibratedClassifierCV):
        return Decision.argmax(b, outputs_of(model, flow, PROBABILITIES).numbers())
    if _is_composed(model, OneVsRestClassifier):
        method = SCORES if hasattr(model.estimators_[0], SCORES) else PROBABILITIES
        own = _last_outputs(model, flow, method)
        cut = [b.constant(0.5 * (method == PROBABILITIES))] * (len(own) == 1)
        return Decision.argmax(b, cut + own)
    member = Member(model, flow)
    scores, rule = member.scores, member.decision_rule
    if not len(rule.pairs):
        return Decision.by_leads(scores.lead, rule.classes, rule.ties_to_last)
    if type(model) is OneVsOneClassifier or rule.ranked:
        raise Unsupported("a vote among pairs of classes that breaks ties, within a larger model")
    wins = [b.above(scores.score(pair), 0.0) for pair in range(len(rule.pairs))]
    signs = [1.0 * (rule.pairs[:, 0] == c) - (rule.pairs[:, 1] == c) for c in range(rule.classes)]
    return Decision.argmax(b, [b.sum(wins, own, np.sum(own < 0), relative=None) for own in signs])


def cut_off(flow: Flow, model: Any, threshold: float, method: str, for_second: bool) -> Decision:
    """One class is the label where its own output is at least the threshold."""
    b, outputs = flow.builder, outputs_of(model, flow, method)
    nodes = outputs.numbers()
    if len(nodes) != (2 if method == PROBABILITIES else 1):
        raise Unsupported("a threshold on more than two classes")
    own = nodes[-1] if for_second else nodes[0] if len(nodes) == 2 else b.negative(nodes[0])
    cut = b.single(b.constant(threshold), _is_single(outputs))
    return Decision.argmax(b, [cut, own] if for_second else [own, cut], for_second)


def _is_single(outputs: Flow) -> bool:
    return np.float32 in outputs.dtypes


def outputs_of(model: Any, flow: Flow, method: str) -> Flow:
    """Return the columns of a method's result. They are compared with the real ones later."""
    name, whole = type(unwrapped(model)[1]).__name__, flow
    last, flow = _opened(model, flow)
    if is_plug_in(last) or not hasattr(model, method):
        raise Unsupported(f"the {method} of {name}")
    outputs = whole.giving(getattr(model, method), lambda: list(_outputs(last, flow, method)))
    outputs.watch(f"a {name} whose {method} is not as its stored parameters say")
    return outputs


def _outputs(model: Any, flow: Flow, method: str) -> list[int]:
    b = flow.builder
    if _is_composed(model, *CUT_OFFS):
        return outputs_of(cut_off_of(model)[0], flow, method).numbers()
    if _is_composed(model, StackingClassifier):
        return outputs_of(model.final_estimator_, _stacked(model, flow), method).numbers()
    if _is_composed(model, OneVsRestClassifier):
        own = _last_outputs(model, flow, method)
        return own if method == SCORES else _normalised(b, own, _unit(model, flow, method))
    if _is_composed(model, VotingClassifier):
        flow = shared(model, flow)
        parts = [outputs_of(member, flow, method) for member in model.estimators_]
        weights, single = model._weights_not_none, all(map(_is_single, parts))
        totals = _weighted_totals(b, [part.numbers() for part in parts], weights, single)
        count = len(parts) if weights is None else float(np.sum(weights, dtype=float))
        return [b.single(b.divide(x, b.single(b.constant(count), single)), single) for x in totals]
    if _is_composed(model, BaggingClassifier):
        return _bagged(model, flow, method)
    if _is_composed(model, CalibratedClassifierCV):
        flow = shared(model, flow)
        folds = [_calibrated(member, flow) for member in model.calibrated_classifiers_]
        return [
            b.divide(x, b.constant(len(folds))) for x in _weighted_totals(b, folds, None, False)
        ]
    member = Member(model, flow)
    return _decision_function(member) if method == SCORES else _probabilities(member, flow)


def _unit(model: Any, flow: Flow, method: str) -> float:
    return SINGLE if _is_single(flow.giving(getattr(model, method), list)) else DOUBLE


def _last_outputs(model: Any, flow: Flow, method: str) -> list[int]:
    flow = shared(model, flow)
    return [outputs_of(member, flow, method).numbers()[-1] for member in model.estimators_]


def _weighted_totals(b: Builder, parts: list[list[int]], weights: Any, single: bool) -> list[int]:
    """Add up each class's values in the members' order, as NumPy does, so that ties are exact."""
    if weights is not None:
        factors = [b.single(b.constant(weight), single) for weight in weights]
        parts = [
            [b.single(b.multiply(x, w), single) for x in part]
            for part, w in zip(parts, factors, strict=True)
        ]
    return [
        reduce(lambda x, y: b.single(b.add(x, y), single), own) for own in zip(*parts, strict=True)
    ]


def _normalised(b: Builder, values: list[int], unit: float) -> list[int]:
    """Make probabilities from each class's own. If all are 0, the classes share alike."""
    if len(values) == 1:
        return [b.single(b.negation(values[0]), unit > DOUBLE), values[0]]
    if len(values) < 8 and unit == DOUBLE:  # NumPy adds so few in their order
        total = reduce(b.add, values)
    else:
        total = b.sum(values, 1.0, relative=(len(values) + 2) * unit)
    is_zero, alike = b.steps(total, [-ABOVE_ZERO, 0.0], [0, 1, 0]), b.constant(1 / len(values))
    return [b.single(b.where(is_zero, alike, b.divide(x, total)), unit > DOUBLE) for x in values]


def _stacked(model: Any, flow: Flow) -> Flow:
    if isinstance(model._label_encoder, list):
        raise Unsupported("a StackingClassifier that gives several labels to a row")
    b, common, features = flow.builder, shared(model, flow), list[Any]()
    methods = [method for method in model.stack_method_ if method is not None]
    for member, method in zip(model.estimators_, methods, strict=True):
        if method == "predict":
            label = decision_of(member, common).indicators(b)
            features.append(b.sum(label, np.arange(len(label)), relative=None))
        else:
            own = outputs_of(member, common, method).numbers()
            features += own[method == PROBABILITIES and len(model.classes_) == 2 :]
    features += flow.features if model.passthrough else []
    return replace(flow.giving(model.transform, lambda: features), is_shared=False)


def _bagged(model: Any, flow: Flow, method: str) -> list[int]:
    b, count, parts = flow.builder, model.n_estimators, []
    if count != len(model.estimators_):
        raise Unsupported("a BaggingClassifier with other members than n_estimators says")
    for columns, member in bagged(model):
        own = replace(flow.then([columns]), is_shared=False)
        if hasattr(member, method):
            nodes = outputs_of(member, own, method).numbers()
        else:
            nodes = decision_of(member, own).indicators(b)
        if method == PROBABILITIES:
            places = np.asarray(member.classes_, int).tolist()
            nodes = [
                nodes[places.index(c)] if c in places else b.constant(0.0)
                for c in range(model.n_classes_)
            ]
        parts.append(nodes)
    # Each job adds up its own members first.
    if model.n_jobs in (None, 1) and method == PROBABILITIES:
        totals = _weighted_totals(b, parts, None, False)
    else:
        is_whole = method == PROBABILITIES and not hasattr(model.estimators_[0], method)
        relative = None if is_whole else (count + 2) * _unit(model, flow, method)
        totals = [b.sum(own, 1.0, relative=relative) for own in zip(*parts, strict=True)]
    return [b.divide(total, b.constant(count)) for total in totals]


def _partition_votes(model: PartitionEnsemble, flow: Flow) -> list[int]:
    """Its members see numbers as float64, and every blank as NaN."""
    b, given, votes = flow.builder, flow, [list[int]() for _ in model.classes_]
    if len(model.estimators_) * len(given.features) > _MOST_MEMBER_COLUMNS:
        raise Unsupported("a PartitionEnsemble with so many members and columns")

    def features() -> list[Any]:
        return [
            x._replace(values=np.fromiter(map(canonical_cell, x.values), object))
            if isinstance(x, Categorical)
            else x
            for x in given.features
        ]

    flow = shared(model, given.giving(model._checked_rows, features))
    for member, codes in zip(model.estimators_, model.estimators_classes_, strict=True):
        is_constant = type(member) is DummyClassifier and len(codes) == 1
        own = [b.constant(1.0)] if is_constant else decision_of(member, flow).indicators(b)
        if len(own) != len(codes):
            raise Unsupported("a PartitionEnsemble whose members can abstain")
        for code, node in zip(codes, own, strict=True):
            votes[code].append(node)
    return [b.sum(own, 1.0, relative=None) if own else b.constant(0.0) for own in votes]


def _calibrated(member: Any, flow: Flow) -> list[int]:
    b, inner, count = flow.builder, member.estimator, len(member.classes)
    method = SCORES if hasattr(inner, SCORES) else PROBABILITIES
    earlier = len(flow.reading.coarse)
    outputs = outputs_of(inner, flow, method)
    scores, unit = outputs.numbers(), SINGLE if _is_single(outputs) else DOUBLE
    # Under a temperature, the model inside is fitted to the places of labels that are text.
    is_by_place = member.method == "temperature" and len(inner.classes_) == count
    if not (is_by_place or np.array_equal(inner.classes_, member.classes)):
        raise Unsupported("a calibrated model that was fitted without one of the classes")
    scores = scores[-1:] if count == 2 else scores
    if member.method == "temperature":
        if count > 2 and method == PROBABILITIES and (coarse := flow.reading.coarse[earlier:]):
            # One far row would have the whole batch taken for scores.
            raise Unsupported(
                f"a temperature calibration of a {type(coarse[0]).__name__} among {count} classes, "
                "whose probabilities may not sum to 1 (use sigmoid or isotonic)"
            )
        logits = _logits(b, scores, method, unit)
        return _tempered(b, logits, float(member.calibrators[0].beta_), unit)
    chances = []
    for x, calibrator in zip(scores, member.calibrators, strict=True):
        if member.method == "isotonic":
            chances.append(_isotonic(b, x, calibrator))
        else:
            logit = b.sum([x], [-calibrator.a_], -float(calibrator.b_), relative=4 * unit)
            chances.append(b.sigmoid(logit, unit))
    return _normalised(b, chances, DOUBLE)


def _isotonic(b: Builder, x: int, calibrator: Any) -> int:
    """Between two equal values it is exact, and so is a tie there, if it never overshoots one."""
    scores, chances = calibrator.X_thresholds_, calibrator.y_thresholds_
    if len(scores) == 1:
        return b.constant(chances[0])
    unit = SINGLE if scores.dtype == np.float32 else DOUBLE
    knots = np.column_stack([scores, chances]).astype(float)
    chance = b.polyline(b.single(x, unit > DOUBLE), knots, 8 * unit)
    shares = np.linspace(0, 1, 9)[:, None]
    inside = (
        (scores[:-1] + np.diff(scores) * shares).astype(scores.dtype).clip(scores[:-1], scores[1:])
    )
    inside[-2] = np.nextafter(scores[1:], scores[:-1])
    real = calibrator.predict(inside.ravel()).reshape(inside.shape)
    is_exact = (real[0] == chances[:-1]) & (real[-1] == chances[1:])
    is_exact &= ((real >= chances[:-1]) & (real <= chances[1:])).all(axis=0)
    return chance if is_exact.all() else b.sum([chance], [1.0], error=8 * unit)


def _logits(b: Builder, scores: list[int], method: str, unit: float) -> list[int]:
    """A temperature takes logarithms if all the rows of a batch lie in [0, 1] and sum to 1.

    So a row whose scores do can go either way.
    """
    if len(scores) == 1:
        if method == SCORES:
            return [b.negative(scores[0]), scores[0]]
        scores = _normalised(b, scores, unit)
    shifted = (
        b.sum([b.maximum(x, b.constant(0.0))], [1.0], 1e-12, relative=4 * unit) for x in scores
    )
    logs = [b.function(functions.LOG, x, unit) for x in shifted]
    if method == PROBABILITIES:
        return logs
    total = b.sum(scores, 1.0, relative=(len(scores) + 2) * unit)
    inside = [b.steps(x, [-ABOVE_ZERO, 1.0], [0, 1, 0]) for x in scores]
    sums_to_one = b.steps(total, [1 - 2 * _SUM_TOLERANCE, 1 + 2 * _SUM_TOLERANCE], [0, 1, 0])
    takes_logs = b.all_of([*inside, sums_to_one, b.above(b.anything(0.0, 1.0), 0.5)])
    return [b.where(takes_logs, *pair) for pair in zip(logs, scores, strict=True)]


def _tempered(b: Builder, scores: list[int], beta: float, unit: float) -> list[int]:
    def lead(c: int, other: int) -> int:
        return b.sum([scores[c], scores[other]], [beta, -beta], relative=8 * unit)

    return _softmax(b, lead, len(scores), 1.0, unit)


def _softmax(
    b: Builder, lead: Callable[[int, int], int], count: int, scale: float, unit: float
) -> list[int]:
    if count == 2:
        second = b.sigmoid(lead(1, 0), unit, scale)
        return [b.sum([second], [-1.0], 1.0, error=32 * unit), second]
    chances = []
    for c in range(count):
        leads = (b.sum([lead(j, c)], [scale], relative=4 * unit) for j in range(count) if j != c)
        # Past this, the probability is within its error of 0.
        ratios = [b.function(functions.EXP, b.minimum(x, b.constant(50.0)), unit) for x in leads]
        total = b.sum(ratios, 1.0, 1.0, relative=(count + 4) * unit)
        chances.append(b.sum([b.divide(b.constant(1.0), total)], [1.0], error=16 * unit))
    return chances


def _decision_function(member: Member) -> list[int]:
    b, count = member.builder, len(member.form.classes)
    if len(member.decision_rule.pairs) or isinstance(member.model, KNeighborsClassifier):
        raise Unsupported(f"the scores of a {type(member.model).__name__} among {count} classes")
    scores = member.scores
    if not isinstance(member.form, TreeEnsemble):
        return [scores.lead(1, 0)] if count == 2 else list(map(scores.score, range(count)))
    link, unit = member.link, member.link.unit
    if count == 2:
        return [b.sum([scores.lead(1, 0)], [unit * link.decision_scale], relative=4 * member.unit)]
    error = unit * member.form.scores.sum_error
    return [b.sum([scores.score(c)], [unit], error=error) for c in range(count)]


def _probabilities(member: Member, flow: Flow) -> list[int]:
    b, model, unit, count = member.builder, member.model, member.unit, len(member.form.classes)
    if (means := member.leaf_means()) is not None:
        return means
    scores = member.scores
    if isinstance(member.form, TreeEnsemble):
        if (link := member.link).logit_scale is not None:
            return _softmax(b, scores.lead, count, link.unit * link.logit_scale, unit)
    elif type(model) is KNeighborsClassifier:
        return [b.divide(scores.score(c), b.constant(model.n_neighbors)) for c in range(count)]
    elif type(model) in (SVC, NuSVC) and count == 2:
        return _coupled(b, scores.lead(1, 0), model)
    elif type(model) is SGDClassifier:
        own = _decision_function(member)
        if model.loss == "log_loss":
            return _normalised(b, [b.sigmoid(x, unit) for x in own], unit)
        shifted = (b.add(b.clip(x, -1.0, 1.0), b.constant(1.0)) for x in own)
        halves = [b.divide(b.single(x, unit > DOUBLE), b.constant(2.0)) for x in shifted]
        return _normalised(b, halves, unit)
    elif type(model) in LINKS:
        chances = _softmax(b, scores.lead, count, 1.0, unit)
        if not LINKS[type(model)](model).from_logs:
            return chances
        # It takes `logsumexp`, which is rounded in proportion to the top score, from each score.
        top = reduce(b.maximum, map(scores.score, range(count)))
        flow.reading.coarse.append(model)
        return [
            b.sum([x, top], [1.0, 0.0], errors=[0.0, 8 * unit], error=8 * count * unit)
            for x in chances
        ]
    raise Unsupported(f"the predict_proba of this {type(model).__name__}")


def _coupled(b: Builder, score: int, model: Any) -> list[int]:
    """libsvm's probabilities, as a rising line less the steps at which they fall back."""
    logit = b.sum([score], model._probA, -float(model._probB[0]), relative=4 * DOUBLE)
    pairwise = b.sum([b.sigmoid(logit, DOUBLE)], [1.0], error=1e-12)
    points, chances = platt.curve()
    falls = np.append(0, np.cumsum((-np.diff(chances)).clip(0)))
    rising = np.maximum.accumulate(chances + falls)
    line = b.polyline(pairwise, np.column_stack([points, rising]), 0.0)
    first = b.sum(
        [line, b.steps(pairwise, points[:-1], falls)], [1.0, -1.0], error=platt.CURVE_ERROR
    )
    return [first, b.sum([first], [-1.0], 1.0, error=1e-12)]
