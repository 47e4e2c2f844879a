"""Two other exact verifiers for tree ensembles: Veritas, and an integer program on HiGHS.

Each returns the distance and the seconds that it took, or NaN and the limit. Converting the model
and building the program are not timed. Rows lie in the unit cube. With several classes, the targets
are tried from the likeliest down, each only within the best distance so far.
"""

import json
import time
from functools import cache
from typing import NamedTuple

import highspy
import numpy as np
import veritas
from scipy import sparse, special

_MARGIN = 1e-6  # by which a later class must win, since a tie goes to the first


class Tree(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    scores: np.ndarray  # (nodes, classes)


class Ensemble:
    """A random forest, or a two-class XGBClassifier, as plain arrays."""

    def __init__(self, model):
        self.model, self.base = model, np.zeros(len(model.classes_))
        if hasattr(model, "estimators_"):
            self.trees = [
                Tree(t.children_left, t.children_right, t.feature, t.threshold, t.value[:, 0])
                for t in (member.tree_ for member in model.estimators_)
            ]
        else:
            learner = json.loads(model.get_booster().save_raw("json"))["learner"]
            self.base[1] = special.logit(model.intercept_[0])
            keys = "left_children", "right_children", "split_indices", "split_conditions"
            self.trees = [
                Tree(*(np.array(t[key]) for key in keys), np.outer(t[keys[-1]], [0, 1]))
                for t in learner["gradient_booster"]["model"]["trees"]
            ]
        # A row goes right from this value on. Both libraries compare in float32.
        self.trees = [t._replace(threshold=self._first_right(t.threshold)) for t in self.trees]
        cuts = [np.column_stack([t.feature, t.threshold])[t.left >= 0] for t in self.trees]
        cuts = np.unique(np.concatenate(cuts), axis=0)
        self.features, self.cuts = cuts[:, 0].astype(int), cuts[:, 1]
        self.margin_trees = cache(self._margin_trees)

    def _first_right(self, threshold):
        last = threshold.astype(np.float32)
        goes_right = last > threshold if hasattr(self.model, "estimators_") else True
        last = np.where(goes_right, np.nextafter(last, np.float32(-1)), last)
        return (last.astype(float) + np.nextafter(last, np.float32(2))) / 2

    def class_pairs(self, row):
        probabilities = self.model.predict_proba(row[None])[0]
        label, *targets = np.argsort(-probabilities, kind="stable").tolist()
        return [(label, target) for target in targets]

    def required_margin(self, label, target):
        return self.base[label] - self.base[target] + (_MARGIN if target > label else -_MARGIN)

    def _margin_trees(self, label, target):
        """Return the trees for Veritas. Their sum is positive where the target wins."""
        added = veritas.AddTree(1, veritas.AddTreeType.REGR)
        added.set_base_score(0, -self.required_margin(label, target))
        for tree in self.trees:
            copy, nodes = added.add_tree(), [(0, 0)]
            for node, copied in nodes:
                if tree.left[node] < 0:
                    copy.set_leaf_value(
                        copied, 0, tree.scores[node, target] - tree.scores[node, label]
                    )
                else:
                    copy.split(copied, int(tree.feature[node]), float(tree.threshold[node]))
                    nodes += [
                        (tree.left[node], copy.left(copied)),
                        (tree.right[node], copy.right(copied)),
                    ]
        return added


def by_veritas(ensemble, row, limit):
    """Bisect among the distances to the thresholds, with the library's own robustness search."""
    problems = [ensemble.margin_trees(*pair) for pair in ensemble.class_pairs(row)]
    started = time.perf_counter()
    sizes = np.unique(abs(ensemble.cuts - row[ensemble.features]))
    radii, best = np.append((sizes[:-1] + sizes[1:]) / 2, 1.0), len(sizes) - 1
    for place, trees in enumerate(problems):
        search = veritas.VeritasRobustnessSearch(row, radii[best], None, trees, silent=True)
        low, tried = 0, best - 1 if place else best // 2
        while low < best:
            margin, flips = search.get_max_output_difference(radii[tried], limit)
            if time.perf_counter() - started > limit:
                return np.nan, limit
            low, best = (low, tried) if margin >= 0 and flips else (tried + 1, best)
            tried = (low + best) // 2
    return sizes[best], time.perf_counter() - started


def by_highs(ensemble, row, norm, limit):
    """The program of Kantchelian, Tygar and Joseph (2016), on one thread."""
    best, spent = np.inf, 0.0
    for pair in ensemble.class_pairs(row):
        solver = _program(ensemble, row, norm, *pair)
        settings = {"threads": 1, "time_limit": limit - spent, "objective_bound": best}
        for name, value in settings.items():
            solver.setOptionValue(name, value)
        started = time.perf_counter()
        solver.run()
        if (spent := spent + time.perf_counter() - started) >= limit:
            return np.nan, limit
        if solver.getModelStatus() == highspy.HighsModelStatus.kOptimal:
            best = min(best, solver.getObjectiveValue())
    return np.sqrt(best) if norm == "l2" else best, spent


def _program(ensemble, row, norm, label, target):
    """The variables: for each cut whether the row is left of it, the size, and then the leaves."""
    features, cuts, constraints, margins = ensemble.features, ensemble.cuts, [], {}
    size = len(cuts)
    numbers = {cut: k for k, cut in enumerate(zip(features.tolist(), cuts.tolist(), strict=True))}

    def leaves(tree, node):
        if tree.left[node] < 0:
            margins[size + 1 + len(margins)] = tree.scores[node, target] - tree.scores[node, label]
            return {size + len(margins): 1.0}
        left, right = leaves(tree, tree.left[node]), leaves(tree, tree.right[node])
        cut = numbers[tree.feature[node], tree.threshold[node]]
        constraints.extend([({**left, cut: -1}, -np.inf, 0), ({**right, cut: 1}, -np.inf, 1)])
        return left | right

    for tree in ensemble.trees:
        constraints.append((leaves(tree, 0), 1, 1))
    constraints.append((margins, ensemble.required_margin(label, target), np.inf))
    constraints += [({k: 1, k + 1: -1}, -np.inf, 0) for k in np.flatnonzero(np.diff(features) == 0)]
    total, offset = {size: 1.0}, 0.0
    for feature in np.unique(features):
        own = np.flatnonzero(features == feature)
        ends, value = np.concatenate([[-np.inf], cuts[own], [np.inf]]), row[feature]
        costs = abs(np.clip(value, ends[:-1], ends[1:]) - value)
        costs = {"l2": costs**2, "l0": np.sign(costs)}.get(norm, costs)
        terms = dict(zip(own, np.diff(costs), strict=True))
        if norm == "linf":
            constraints.append(({size: 1.0, **terms}, costs[-1], np.inf))
        total, offset = total | terms, offset + costs[-1]
    constraints += [] if norm == "linf" else [(total, offset, np.inf)]
    return _solver(constraints, size, size + 1 + len(margins))


def _solver(constraints, size, width):
    terms, low, high = zip(*constraints, strict=True)
    entries = [(row, k, v) for row, own in enumerate(terms) for k, v in own.items()]
    rows, columns, values = zip(*entries, strict=True)
    matrix = sparse.csr_array((values, (rows, columns)), (len(constraints), width))
    solver, is_size = highspy.Highs(), np.arange(width) == size
    solver.silent()
    solver.addVars(width, np.zeros(width), np.where(is_size, np.inf, 1.0))
    solver.changeColCost(size, 1.0)
    solver.changeColsIntegrality(size, np.arange(size), np.ones(size, np.uint8))
    solver.addRows(
        len(constraints), low, high, matrix.nnz, matrix.indptr, matrix.indices, matrix.data
    )
    return solver
