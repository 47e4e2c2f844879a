"""The nearest flip of a small ensemble, by giving its own `predict` a point of every cell.

The thresholds come from each library's public dump. Around each stand the floats at which a cast
or a comparison could put the cut.
"""

import json
from itertools import product

import numpy as np
from lightgbm import LGBMClassifier
from sklearn import ensemble, tree
from sklearn.base import clone
from xgboost import XGBClassifier, XGBRFClassifier

from tests.oracles import tables
from tests.oracles.promises import ORDERS

_XGB = {"n_estimators": 4, "max_depth": 2, "min_child_weight": 0, "n_jobs": 1}
_LGBM = {
    "n_estimators": 4,
    "num_leaves": 4,
    "learning_rate": 0.5,
    "min_child_samples": 2,
    "min_data_in_bin": 1,
    "n_jobs": 1,
    "verbose": -1,
}
_SKLEARN_TREE = tree.DecisionTreeClassifier(max_depth=3)

ENSEMBLES = {
    "tree": tree.DecisionTreeClassifier(),
    "forest": ensemble.RandomForestClassifier(4),
    "shallow forest": ensemble.RandomForestClassifier(7, max_depth=3),
    "extra trees": ensemble.ExtraTreesClassifier(3, max_depth=3),
    "bagging": ensemble.BaggingClassifier(
        _SKLEARN_TREE, 4, max_samples=0.3, bootstrap_features=True
    ),
    "ada": ensemble.AdaBoostClassifier(_SKLEARN_TREE, n_estimators=4),
    "gradient": ensemble.GradientBoostingClassifier(n_estimators=4, learning_rate=0.6),
    "histogram": ensemble.HistGradientBoostingClassifier(
        max_iter=4, max_depth=3, min_samples_leaf=2, learning_rate=0.5
    ),
    "xgboost": XGBClassifier(**_XGB),
    "xgboost dart": XGBClassifier(**_XGB, booster="dart", rate_drop=0.5),
    "xgboost forest": XGBRFClassifier(**_XGB),
    "xgboost zero": XGBClassifier(**_XGB, missing=0.0),
    "lightgbm": LGBMClassifier(**_LGBM),
    "lightgbm zero": LGBMClassifier(**_LGBM, zero_as_missing=True),
    "lightgbm forest": LGBMClassifier(**_LGBM, boosting_type="rf", subsample=0.7, subsample_freq=1),
}
REFUSE_NAN = ("ada", "gradient")


def fitted(kind, X, y, seed=0, **settings):
    return tables.fitted(unfitted(kind, seed, **settings), X, y)


def unfitted(kind, seed=0, **settings):
    return clone(ENSEMBLES[kind]).set_params(random_state=seed, **settings)


def thresholds(model):
    """Yield the column and the threshold of every split."""
    if isinstance(model, XGBClassifier):
        booster = json.loads(model.get_booster().save_raw("json"))["learner"]["gradient_booster"]
        for own in booster.get("gbtree", booster)["model"]["trees"]:
            nodes = zip(own["left_children"], own["split_indices"], own["split_conditions"])  # noqa: B905
            yield from ((k, float(np.float32(limit))) for left, k, limit in nodes if left >= 0)
    elif isinstance(model, LGBMClassifier):
        nodes = [own["tree_structure"] for own in model.booster_.dump_model()["tree_info"]]
        for node in nodes:
            if "threshold" in node:
                yield node["split_feature"], node["threshold"]
                nodes += [node["left_child"], node["right_child"]]
    elif hasattr(model, "_predictors"):
        for nodes in (own.nodes for stage in model._predictors for own in stage):
            yield from nodes[nodes["is_leaf"] == 0][["feature_idx", "num_threshold"]].tolist()
    else:
        for place, member in enumerate(np.ravel(_members(model))):
            splits = member.tree_.children_left >= 0
            columns = member.tree_.feature[splits]
            if hasattr(model, "estimators_features_"):
                columns = model.estimators_features_[place][columns]
            yield from zip(columns, member.tree_.threshold[splits], strict=True)


def _members(model):
    return getattr(model, "estimators_", [model])


def around(limit):
    """Return a threshold, its float32 neighbours, the points between, and their neighbours."""
    single = np.float32(limit)
    singles = [float(np.nextafter(single, np.float32(end))) for end in (-np.inf, np.inf)]
    marks = [limit, float(single), *singles, *((float(single) + s) / 2 for s in singles)]
    return [float(np.nextafter(m, toward)) for m in marks for toward in (-np.inf, m, np.inf)]


def values_by_column(model, width):
    zero = float(np.float32(1e-35))
    values = [{*around(0.0), *around(zero), *around(-zero)} for _ in range(width)]
    for column, limit in thresholds(model):
        values[column].update(around(limit) if abs(limit) < 1e38 else ())
    return [np.array(sorted(own)) for own in values]


class Cells:
    """Every combination of the values that matter, in a table of two or three columns."""

    def __init__(self, model, width):
        self.model, self.values = model, values_by_column(model, width)
        self.splits = list(thresholds(model))

    def least_flips(self, row, norm, target=None):
        """Return the size of the nearest flip, and that of the nearest point where one may tie."""
        points = np.array(list(product(*map(self._worth_trying, range(len(row)), row))))
        own = self.model.predict(row[None])[0]
        labels, probabilities = self.model.predict(points), self.model.predict_proba(points)
        sizes = _sizes(np.nan_to_num(points - row), norm)
        flips = (labels != own) & (target is None or labels == target)
        tied = probabilities >= probabilities.max(axis=1, keepdims=True) - 1e-5
        ties = np.delete(tied, own, axis=1).any(axis=1) if target is None else tied[:, target]
        ties &= target != own
        return sizes[flips].min(initial=np.inf), sizes[flips | ties].min(initial=np.inf)

    def _worth_trying(self, column, value):
        """Of each run of values that the splits treat alike, keep the nearest."""
        if np.isnan(value):
            return [value]
        values = np.union1d(self.values[column], [value])
        kinds = self._kinds(column, values)
        order = np.argsort(abs(values - value), kind="stable")
        order = np.append(np.searchsorted(values, value), order)
        return values[order[np.unique(kinds[order], axis=0, return_index=True)[1]]]

    def _kinds(self, column, values):
        limits = np.array([0.0, *(t for k, t in self.splits if k == column)])
        singles, doubles = values.astype(np.float32)[:, None], values[:, None]
        if isinstance(self.model, LGBMClassifier):
            doubles = np.where(abs(doubles) <= np.float32(1e-35), 0.0, doubles)
        if isinstance(self.model, LGBMClassifier) or hasattr(self.model, "_predictors"):
            return np.hstack([doubles <= limits, doubles == 0])
        if isinstance(self.model, XGBClassifier):
            return np.hstack([singles < limits, singles == 0])
        return singles <= limits


def _sizes(perturbations, norm):
    largest = abs(perturbations).max(axis=1, keepdims=True).clip(1e-300)
    if norm == "l0":
        return np.count_nonzero(perturbations, axis=1).astype(float)
    return np.linalg.norm(perturbations / largest, ORDERS[norm], axis=1) * largest[:, 0]
