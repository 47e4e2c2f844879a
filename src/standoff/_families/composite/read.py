"""Taking a multi-label model apart into one classifier for each label."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeClassifier, RidgeClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import LabelBinarizer

from standoff._core.errors import Unsupported
from standoff._families.composite.cutoffs import Read, at_threshold
from standoff._families.composite.form import MultiLabel
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.steps import innermost, require_input_kept, unwrapped


def is_multilabel(model: Any) -> bool:
    """Say whether the model's own attributes show that it gives a row several labels."""
    model = innermost(model)
    kind = getattr(getattr(model, "_label_binarizer", None), "y_type_", "")
    classes = getattr(model, "classes_", None)
    has_lists = isinstance(classes, list) and len(classes) > 0 and np.ndim(classes[0]) > 0
    return has_lists or getattr(model, "multilabel_", False) is True or kind.startswith("multilab")


def read_multilabel(model: Any, preprocess: Preprocessing, read: Read) -> MultiLabel:
    steps, model = unwrapped(model)
    require_input_kept(model)
    preprocess, members = preprocess.then(steps), {}
    if type(model) is OneVsRestClassifier:
        # The library takes the cut that suits the first member for all of them.
        cut = 0.0 if hasattr(model.estimators_[0], "decision_function") else 0.5
        for place, member in enumerate(model.estimators_):
            if type(member).__name__ != "_ConstantPredictor":
                scored = hasattr(member, "decision_function")
                method = "decision_function" if scored else "predict_proba"
                members[place] = at_threshold(
                    member, preprocess, read, cut, method, ties_to_last=False
                )
    else:
        members = {place: read(member, preprocess) for place, member in enumerate(_members(model))}
    if not members:
        raise Unsupported("a model whose labels never change")
    if cause := next(filter(None, (getattr(f, "unproven", None) for f in members.values())), None):
        raise Unsupported(cause)
    return MultiLabel(members=members)


def _members(model: Any) -> list[Any]:
    if type(model) is MultiOutputClassifier and len(model.estimators_) > 1:
        return list(model.estimators_)
    if type(model) is KNeighborsClassifier:
        return [
            _with(model, outputs_2d_=False, _y=model._y[:, k], classes_=classes)
            for k, classes in enumerate(model.classes_)
        ]
    binary = {"_label_binarizer": LabelBinarizer().fit([0, 1]), "classes_": np.array([0, 1])}
    if type(model) in (RidgeClassifier, RidgeClassifierCV):
        intercepts = np.broadcast_to(model.intercept_, len(model.coef_))
        return [
            _with(model, coef_=model.coef_[[k]], intercept_=intercepts[[k]], **binary)
            for k in range(len(model.coef_))
        ]
    if type(model) is MLPClassifier:
        return [
            _with(
                model,
                coefs_=[*model.coefs_[:-1], model.coefs_[-1][:, [k]]],
                intercepts_=[*model.intercepts_[:-1], model.intercepts_[-1][[k]]],
                n_outputs_=1,
                **binary,
            )
            for k in range(model.n_outputs_)
        ]
    raise Unsupported(f"a {type(model).__name__} that gives several labels to a row")


def _with(model: Any, **attributes: Any) -> Any:
    member = copy(model)
    vars(member).update(attributes)
    return member
