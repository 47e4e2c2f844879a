"""Taking a model apart into its transforming steps and its classifier."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import BaggingClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFE, RFECV, SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RANSACRegressor
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    HalvingGridSearchCV,
    HalvingRandomSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.tree import BaseDecisionTree
from sklearn.utils import _safe_indexing, check_array

from standoff._core.errors import Unsupported
from standoff._core.registry import is_plug_in

ENCODERS = (OneHotEncoder, OrdinalEncoder, TargetEncoder)
_SEARCHES = (GridSearchCV, RandomizedSearchCV, HalvingGridSearchCV, HalvingRandomSearchCV)
_INNER = {
    **dict.fromkeys(_SEARCHES, "best_estimator_"),
    FrozenEstimator: "estimator",
    RANSACRegressor: "estimator_",
    SelfTrainingClassifier: "estimator_",
}


@dataclass(frozen=True, eq=False)
class Subset:
    """What bagging does to the rows for one of its members, as a step."""

    columns: np.ndarray

    def transform(self, rows: Any) -> Any:
        kinds = ["csr", "csc"]
        return check_array(rows, kinds, dtype=None, ensure_all_finite=False)[:, self.columns]


def bagged(model: Any) -> list[tuple[Subset, Any]]:
    """Return the members of a `BaggingClassifier`, unless they are trees and so form a forest."""
    if type(model) is not BaggingClassifier or isinstance(model.estimators_[0], BaseDecisionTree):
        return []
    return list(zip(map(Subset, model.estimators_features_), model.estimators_, strict=True))


def require_unchanged(part: Any) -> None:
    """A method that was set on the instance can do anything at all."""
    for name in getattr(part, "__dict__", ()):
        if callable(getattr(type(part), name, None)):
            raise Unsupported(f"a {type(part).__name__} whose {name} was replaced")


def unwrapped(model: Any) -> tuple[list[Any], Any]:
    """Return the steps in front of the classifier, and the classifier."""
    require_unchanged(model)
    if type(model) in _INNER:
        return unwrapped(getattr(model, _INNER[type(model)]))
    if type(model) in (RFE, RFECV):
        preprocess, last = [model], model.estimator_
    elif _is_pipeline(model):
        preprocess, last = _acting(model, model.steps[:-1]), model.steps[-1][1]
    else:
        return [], model
    steps, classifier = unwrapped(last)
    return preprocess + steps, classifier


def innermost(model: Any) -> Any:
    """Return the classifier behind any steps that can be read."""
    try:
        return unwrapped(model)[1]
    except Unsupported:
        return model


def classifiers(model: Any) -> Iterator[tuple[list[Any], Any]]:
    """Yield each classifier behind any steps, cut-offs, calibrations and votes, with its steps."""
    steps, model = unwrapped(model)
    steps, members = list(flattened(steps)), getattr(model, "estimators_", None)
    if isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        members = [getattr(model, "estimator_", model.estimator)]
    elif isinstance(model, CalibratedClassifierCV):
        members = [member.estimator for member in model.calibrated_classifiers_]
    elif isinstance(model, TransformedTargetRegressor):
        members = [model.regressor_]
    elif pairs := bagged(model):
        for subset, member in pairs:
            yield from (([*steps, subset, *inner], last) for inner, last in classifiers(member))
        return
    elif not isinstance(members, list | tuple) or hasattr(model, "estimators_features_"):
        yield steps, model
        return
    for member in members:
        yield from (([*steps, *inner], last) for inner, last in classifiers(member))


def flattened(steps: list[Any]) -> Iterator[Any]:
    """Yield the steps that do something, with nested pipelines opened."""
    for step in steps:
        require_unchanged(step)
        if _is_pipeline(step):
            yield from flattened(_acting(step, step.steps))
        elif type(step) is FrozenEstimator:
            yield from flattened([step.estimator])
        elif not (step in (None, "passthrough") or _is_identity(step)):
            yield step


def nested(steps: list[Any]) -> Iterator[Any]:
    """Yield the steps that do something, and those in their branches."""
    for step in flattened(steps):
        yield step
        yield from nested([part for part, _, _ in branches(step) or ()])


def require_input_kept(model: Any) -> None:
    """A wrapper gives the same array to each member, so one that writes to it changes the next."""
    for step in (step for steps, _ in classifiers(model) for step in nested(steps)):
        if not getattr(step, "copy", True) or is_plug_in(step):
            raise Unsupported(
                f"a {type(step).__name__} that may write to its input, within a "
                f"{type(model).__name__} (put it in front, or set copy=True)"
            )


def branches(step: Any) -> list[tuple[Any, Any, float]] | None:
    """For a step that sets transformers side by side, return each with its columns and weight."""
    named: list[tuple[str, Any, Any]]
    if type(step) is ColumnTransformer:
        columns = step._transformer_to_input_indices
        named = [(name, part, list(columns[name])) for name, part, _ in step.transformers_]
    elif type(step) is FeatureUnion:
        named = [(name, part, slice(None)) for name, part in step.transformer_list]
    else:
        return None
    weights = step.transformer_weights or {}
    return [(part, at, weights.get(name, 1)) for name, part, at in named if part != "drop" and at]


def branch_input(step: Any, part: Any, rows: Any, columns: Any) -> Any:
    """Return what one of `branches` is given. A column that is named alone comes with one axis."""
    if type(step) is not ColumnTransformer:
        return rows
    key = next(key for _, own, key in step.transformers_ if own is part)
    return _safe_indexing(rows, columns[0] if np.isscalar(key) else columns, axis=1)


def step_names(model: Any) -> dict[int, str]:
    """Return, by its `id`, the name of each part that has one within the model."""
    waiting, names = [model], dict[int, str]()
    seen = dict[int, Any]()  # a user's step may refer back to its model
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, list | tuple):
            if len(part) > 1 and isinstance(part[0], str):
                names.setdefault(id(part[1]), part[0])
            waiting += part
        elif isinstance(part, BaseEstimator) or hasattr(part, "calibrators"):
            waiting += vars(part).values()
    return names


def step_in_words(step: Any, model: Any) -> str:
    """Call a step by its class, and by its name within the model if it has one."""
    name = step_names(model).get(id(step))
    return f"the step {type(step).__name__}" + ("" if name is None else f" named {name!r}")


def selected(step: Any) -> np.ndarray | None:
    """Return the columns that a step of scikit-learn's keeps, if all that it does is select."""
    if type(step) is Subset:
        return step.columns
    own = type(step).__module__.startswith("sklearn.") and isinstance(step, SelectorMixin)
    return step.get_support(indices=True) if own else None


def fill_values(imputer: Any) -> np.ndarray:
    """One that was fitted on float32 may store them in float64, and casts them when it fills."""
    is_single = getattr(imputer, "_fill_dtype", None) == np.float32
    return np.asarray(imputer.statistics_, np.float32 if is_single else None)


def imputed(imputer: Any) -> np.ndarray:
    """Return the columns that an imputer keeps. It drops those that were empty when fitted."""
    return np.flatnonzero([v == v or imputer.keep_empty_features for v in imputer.statistics_])


def _is_pipeline(model: Any) -> bool:
    kind = type(model)
    return kind is Pipeline or (kind.__module__, kind.__name__) == ("imblearn.pipeline", "Pipeline")


def _acting(pipeline: Any, steps: list[tuple[str, Any]]) -> list[Any]:
    """Leave out the samplers of imbalanced-learn, which act only when fitting."""
    plain = type(pipeline) is Pipeline
    return [step for _, step in steps if plain or not hasattr(step, "fit_resample")]


def _is_identity(step: Any) -> bool:
    return type(step) is FunctionTransformer and step.func is None
