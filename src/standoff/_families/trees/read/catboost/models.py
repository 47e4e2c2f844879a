"""CatBoost's classes of model, known by name so that the library does not have to be installed."""

import json
import sys
from copy import copy
from typing import Any

from standoff._core.errors import StandoffError, Unsupported
from standoff._families.trees.read.catboost.cbm import document_of
from standoff._families.trees.read.catboost.stored import Stored, stored_of

_SEVERAL_LABELS = ("MultiLogloss", "MultiCrossEntropy")


def is_catboost(model: Any, *names: str) -> bool:
    """Say whether the model has one of these classes, by default any but the ranker's."""
    library = sys.modules.get("catboost")
    names = names or ("CatBoostClassifier", "CatBoostRegressor", "CatBoost")
    return library is not None and any(type(model) is getattr(library, k, None) for k in names)


def catboost_estimator(model: Any) -> Any:
    """Return a CatBoost model as a classifier or a regressor, or refuse it. Pass on all else."""
    if not (is_catboost(model) or is_catboost(model, "CatBoostRanker")):
        return model
    name, library = type(model).__name__, sys.modules["catboost"]
    if not model.is_fitted():
        raise StandoffError(f"This {name} is not fitted. Call model.fit(X, y) first.")
    loss = loss_of(model)
    if name == "CatBoostRanker" or (name == "CatBoost" and model._is_ranking_objective(loss)):
        raise StandoffError(
            f"This {name} has the loss {loss!r}, so it counts as a ranker and has no label to "
            "flip. Pass a classifier, or a function from rows to labels."
        )
    is_custom = name == "CatBoostClassifier" and loss.startswith("PythonUserDefined")
    if name == "CatBoostRegressor" or not (is_custom or model._is_classification_objective(loss)):
        return library.to_regressor(model) if name == "CatBoostClassifier" else model
    model = model if name == "CatBoostClassifier" else library.to_classifier(model)
    if has_several_labels(model):
        model = copy(model)
        model.multilabel_ = True
    return model


def lacks_settings(model: Any) -> bool:
    """Say whether a clone would train in another way, as that of a model from its own file does."""
    if not is_catboost(model) or model.get_params():
        return False
    given = json.loads(model.get_metadata().get("params", "{}")).get("flat_params")
    return not isinstance(given, dict) or not set(given) <= {"loss_function", "verbose"}


def prepare_clone(fitted: Any, blank: Any) -> None:
    """Have it print and write nothing, and take for categories the columns that `fit` was told."""
    if not is_catboost(fitted):
        return
    for name in ("silent", "verbose", "verbose_eval", "logging_level"):  # it takes only one
        blank._init_params.pop(name, None)
    blank.set_params(silent=True, allow_writing_files=False)
    if columns := fitted.get_cat_feature_indices():
        blank.set_params(cat_features=columns)


def copy_threshold(fitted: Any, refit: Any) -> None:
    """Give a refit the threshold that was set after training, unless it has one of its own."""
    if is_catboost(fitted) and is_catboost(refit) and refit.get_probability_threshold() == 0.5:
        refit.set_probability_threshold(fitted.get_probability_threshold())


def loss_of(model: Any) -> str:
    """A sum of models keeps its loss apart from the settings of the training."""
    info = model.get_metadata()
    settings = json.loads(info.get("params", "{}"))
    loss = settings.get("loss_function") or json.loads(info.get("loss_function", "{}"))
    return str(loss.get("type", "RMSE"))


def has_several_labels(model: Any) -> bool:
    return loss_of(model) in _SEVERAL_LABELS


def stored_in(model: Any) -> Stored:
    try:
        return stored_of(document_of(bytes(model._serialize_model())))
    except ValueError as fault:
        raise Unsupported(f"a CatBoost model in which {fault}") from None
