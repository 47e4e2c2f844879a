"""XGBoost's and LightGBM's models, known by name so that neither library has to be installed."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn import base

from standoff._core.errors import StandoffError, Unsupported
from standoff._families.trees.read import lgbm, xgb
from standoff._families.trees.read.catboost.models import catboost_estimator, is_catboost
from standoff._preprocess.steps import classifiers, innermost

_ESTIMATORS = {
    "xgboost": ("XGBClassifier", "XGBRFClassifier", "XGBRegressor", "XGBRFRegressor"),
    "lightgbm": ("LGBMClassifier", "LGBMRegressor"),
}
_EITHER_KIND = ("reg:logistic", "cross_entropy")  # they fit shares as well as labels


def _library_of(model: Any, *names: str) -> str | None:
    """Name the library of which the model is an estimator, or else one of these classes."""
    library = type(model).__module__.partition(".")[0]
    if library in _ESTIMATORS:
        kinds = [getattr(sys.modules[library], name) for name in names or _ESTIMATORS[library]]
        return library if type(model) in kinds else None
    return None


def booster_in(model: Any) -> tuple[str, Any] | None:
    """Return the library and the raw booster of a classifier, if it is one of theirs."""
    if type(model) is LabelledBooster:
        return model.library, model.booster
    if (library := _library_of(model)) is None:
        return None
    return library, model.get_booster() if library == "xgboost" else model.booster_


def reads_absent_as_missing(model: Any) -> bool:
    """Say whether sparse rows mean something else to this classifier than their dense copies."""
    return (booster_in(model) or ("",))[0] == "xgboost"


def as_estimator(model: Any, regresses: bool = False) -> Any:
    """Wrap a raw booster, and refuse a ranker. Pass on all else.

    An objective that suits both kinds of model makes a classifier, unless it `regresses`.
    """
    if type(model) is LabelledBooster and regresses:
        model = model.booster
    if (library := _library_of(model, "Booster")) is not None:
        return LabelledBooster(library, model, regresses)
    if type(model).__name__ in ("XGBRanker", "LGBMRanker"):
        raise StandoffError(
            f"{type(model).__name__} is a ranker, and has no label to flip. Pass a classifier."
        )
    return catboost_estimator(model)


def is_regressor(model: Any) -> bool:
    last = innermost(model)
    if is_catboost(last) or type(last) is LabelledBooster:
        return (
            is_catboost(last, "CatBoostRegressor", "CatBoost")
            if is_catboost(last)
            else last.regresses
        )
    if isinstance(model, base.BaseEstimator):
        return bool(base.is_regressor(model))
    return getattr(model, "_estimator_type", None) == "regressor"


def bare_catboost(model: Any) -> Any:
    """Return a CatBoost classifier that gets the model's rows as they are, or None."""
    with suppress(Unsupported, AttributeError):  # the second, of a wrapper that is not fitted
        for steps, last in classifiers(model):
            if is_catboost(last) and not steps:
                return last
    return None


def column_count(model: Any) -> int | None:
    """Return how many columns the model takes. CatBoost says 0 once it is copied or loaded."""
    count = getattr(model, "n_features_in_", None)
    if not count and (own := bare_catboost(model)) is not None:
        return len(own.feature_names_)
    return count or None


def column_names(model: Any, given: Sequence[Any] = ()) -> Any:
    """Return the model's names for its columns, with the spaces that LightGBM turns into `_`."""
    names = getattr(model, "feature_names_in_", None)
    if names is None and (own := bare_catboost(model)) is not None:
        names = own.feature_names_  # it numbers the columns of an array
        is_named = all(names) and names != list(map(str, range(len(names))))
        return names if is_named and len(names) == column_count(model) else None
    if names is None or (booster_in(model) or ("",))[0] != "lightgbm":
        return names
    spellings = {name.replace(" ", "_"): name for name in given if isinstance(name, str)}
    return [spellings.get(name, name) for name in names]


class LabelledBooster:
    """Labels rows by a raw booster's largest score of a class, or by cutting each output.

    One that `regresses` has no classes, and predicts its outputs as they are.
    """

    multilabel_ = False

    def __init__(self, library: str, booster: Any, regresses: bool = False) -> None:
        self.library, self.booster = library, booster
        if library == "xgboost":
            learner, names = xgb.learner_of(booster), booster.feature_names
            objective = learner["objective"]["name"]
            outputs = int(learner["learner_model_param"]["num_class"])
            self.multilabel_ = int(learner["learner_model_param"].get("num_target", 1)) > 1
            self.n_features_in_ = booster.num_features()
        else:
            head, names = lgbm.sections(booster.model_to_string(1))[0], booster.feature_name()
            objective = head.get("objective", "custom").split()[0]
            names = None if names == [f"Column_{k}" for k in range(len(names))] else names
            outputs = int(head["num_tree_per_iteration"])
            self.n_features_in_ = booster.num_feature()
        if "rank" in objective:
            raise StandoffError(
                f"This booster has the objective {objective!r}, so it counts as a ranker and has "
                "no label to flip. Pass a classifier, or a function from rows to labels."
            )
        self.regresses = objective not in (*xgb.CUTS, *xgb.MULTICLASS, *lgbm.OBJECTIVES)
        self.regresses |= regresses and objective in _EITHER_KIND
        self.multilabel_ &= not self.regresses
        self._gives_logits = objective in ("binary:logitraw", "multi:softmax")
        if not self.regresses:
            self.classes_ = np.arange(max(2, outputs))
        if names:
            self.feature_names_in_ = np.array(names, object)

    def predict(self, rows: Any) -> np.ndarray:
        outputs = self._outputs(rows)
        if self.regresses:
            return outputs
        if outputs.ndim == 2 and not self.multilabel_:
            return outputs.argmax(axis=1)
        return (outputs > (0 if self._gives_logits else 0.5)).astype(int)

    def predict_proba(self, rows: Any) -> np.ndarray:
        outputs = self._outputs(rows)
        if outputs.ndim == 2 and not self.multilabel_:
            return special.softmax(outputs, axis=1) if self._gives_logits else outputs
        outputs = special.expit(outputs) if self._gives_logits else outputs
        return outputs if self.multilabel_ else np.stack([1 - outputs, outputs], axis=1)

    def _outputs(self, rows: Any) -> np.ndarray:
        rows = sparse.csr_matrix(rows) if sparse.issparse(rows) else rows
        if self.library == "lightgbm":
            return np.asarray(self.booster.predict(rows))
        names = self.booster.feature_names if sparse.issparse(rows) else None
        matrix = sys.modules["xgboost"].DMatrix(rows, feature_names=names, enable_categorical=True)
        return np.asarray(self.booster.predict(matrix, output_margin=self._gives_logits))
