"""The defence for trees: grow robust ones, and put them in place of a plain refit's."""

import time
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from itertools import islice
from types import ModuleType
from typing import Any

import numpy as np

from standoff._core.errors import Unsupported
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.read.boosters import booster_in, reads_absent_as_missing
from standoff._preprocess.steps import innermost
from standoff._run.refits.trainer import RefitFailed
from standoff._studies.hardening.context import Context, Defence, Recipe
from standoff._studies.hardening.reach import has_boxes
from standoff._studies.hardening.trees.boxes import Features, binned
from standoff._studies.hardening.trees.ensembles import Sample, Settings, boosted, forest
from standoff._studies.hardening.trees.growing import Tree
from standoff._studies.hardening.trees.libraries import lgbm, scikit, xgb
from standoff._studies.hardening.trees.libraries.common import Routing
from standoff._studies.surrogates import some_rows

_QUIET_SECONDS = 10
_MOST_CELLS = 1 << 27  # rows times features. Of more, evenly spaced rows are taken.
_LEAST_GAIN = 1.0  # of a split, in rows. Leaves that fit single rows are seldom safe on new ones.


def defence(context: Context) -> Defence | None:
    """A strength is the weight of a row's box. The rest of its weight is on the row as it is.

    A smaller box would not do: the cuts would then lie just outside it, and so within the budget.
    """
    if not has_boxes(context.subject) or _settings(context) is None:
        return None

    def recipe(strength: float) -> Recipe:
        name = "robust splits" + f" of weight {strength:g}" * (strength < 1)
        return Recipe(lambda _: name, partial(_models, strength))

    return Defence(recipe, (1.0,), 4)


def _library(model: Any) -> ModuleType:
    return {"xgboost": xgb, "lightgbm": lgbm}.get((booster_in(model) or ("",))[0], scikit)


def _settings(context: Context) -> Settings | None:
    """A `fit` of the caller's may weigh rows or stop early, in ways that cannot be seen."""
    if context.training.trainer.fit is not None or not isinstance(context.form, TreeEnsemble):
        return None
    model, scores = innermost(context.plain), context.form.scores
    settings: Settings | None = _library(model).settings(model, context.examples.y)
    if settings is None or settings.learning_rate is None:
        return settings
    per_round = len(scores.base) if len(scores.base) > 2 else 1
    if scores.link is None or scores.link.logit_scale is None:
        return None  # its scores are no logits
    if len(scores.outputs) != per_round * settings.rounds:
        return None
    if context.form.inputs.is_sparse and reads_absent_as_missing(model):
        return settings._replace(blank=0.0)
    return settings


def _models(strength: float, context: Context) -> Iterator[Any]:
    """Yield one model. If the time runs out or Ctrl-C is pressed, it has the trees so far."""
    if (settings := _settings(context)) is None:
        raise RefitFailed("The trees of this refit cannot be replaced.")
    try:
        features = Features(context, settings.blank)
        sample = _sample(context, features, settings, strength)
    except Unsupported as cause:
        raise RefitFailed(f"Robust splits cannot be made behind {cause}.") from None
    is_forest = settings.learning_rate is None
    least_gain = max(settings.limits.least_gain, strength * _LEAST_GAIN)
    settings = settings._replace(limits=settings.limits._replace(least_gain=least_gain))
    random = np.random.default_rng(context.training.trainer.seed)
    growing = (forest if is_forest else boosted)(sample, settings, random)
    rounds: list[list[Tree]] = []
    routing, told = Routing(settings.blank, features.categories), time.monotonic()
    try:
        for trees in islice(growing, settings.rounds):
            rounds.append(trees)
            if context.seconds_left <= 0:
                break
            if time.monotonic() > told + _QUIET_SECONDS:
                context.tell(f"robust splits: round {len(rounds)} of {settings.rounds}")
                told = time.monotonic()
    except KeyboardInterrupt:
        if rounds and context.rounds > 1:  # otherwise the search would not come back for the rest
            yield _with_trees(context, rounds, routing, is_forest)
        raise
    yield _with_trees(context, rounds, routing, is_forest)


def _sample(context: Context, features: Features, settings: Settings, strength: float) -> Sample:
    rows = some_rows(len(context.index), features.count, _MOST_CELLS)
    index, codes = context.index[rows], context.codes[rows]
    # The scoring's weights come first. Both together might balance the classes twice.
    given = context.class_weights if np.ptp(context.class_weights) else settings.class_weights
    weights = np.broadcast_to(given, len(context.class_weights))[codes]
    # A row that has the target label already is not attacked.
    shares = strength * (context.examples.y[rows] != context.subject.threat.target)
    moved, still = np.flatnonzero(shares > 0), np.flatnonzero(shares < 1)
    boxes = [features.boxes(index[moved], context.budget), features.boxes(index[still], 0.0)]
    row, parts = np.append(moved, still), np.append(shares[moved], 1 - shares[still])
    bins, classes = binned(np.concatenate(boxes, axis=1)), len(context.training.classes)
    return Sample(bins, row, codes[row], weights[row] * parts / weights.mean(), classes)


def _with_trees(
    context: Context, rounds: list[list[Tree]], routing: Routing, is_forest: bool
) -> Any:
    if not is_forest:
        # The library starts from a base score of its own, and may scale its logits.
        scores = context.form.scores
        base = (scores.base - scores.base[0]) * scores.link.unit
        scale, starts = scores.link.logit_scale, base[-len(rounds[0]) :]
        rounds = [
            [
                t._replace(score=t.score / scale - start * (turn == 0))
                for t, start in zip(trees, starts, strict=True)
            ]
            for turn, trees in enumerate(rounds)
        ]
    model = deepcopy(context.plain)
    _library(last := innermost(model)).install(last, rounds, routing)
    return model
