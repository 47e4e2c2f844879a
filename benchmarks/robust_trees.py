"""`harden` on trees: XGBoost on MNIST's 2 against 6, and forests beside GROOT's.

GROOT is `pip install --no-deps groot-trees`. Times are seconds of CPU on one thread, after a
warm-up. GROOT's is that of `fit`. Ours are those of growing the forest that is returned, and of all
of `harden`, which also refits the plain model and proves each candidate on validation rows.
"""

import sys
import time
import warnings
from collections import deque
from unittest import mock

import datasets
import numpy as np
import pandas as pd
import study_data
from harness import arguments, heading, line, timed
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import minmax_scale
from xgboost import XGBClassifier

import standoff
from standoff._studies.hardening.trees import recipe
from standoff._studies.hardening.trees.growing import Tree
from standoff._studies.hardening.trees.libraries import scikit

BUDGETS = {"diabetes": 0.05, "spambase": 0.05, "credit": 0.02}  # as shares of each column's range
FOREST = {"n_estimators": 100, "min_samples_split": 10, "min_samples_leaf": 5, "random_state": 0}
DEPTHS = (6, None)


def splits(folder, name):
    """Yield training and test rows. Diabetes is small, so each of its fifths is tested in turn."""
    if name == "credit":
        table = pd.read_csv(folder / "credit/default-of-credit-card-clients.csv.xz").to_numpy()
        X, y, parts = table[:, 1:-1], table[:, -1], [np.split(np.arange(len(table)), [24_000])]
    else:
        X, y = study_data._whole(folder, name)
        parts = list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y))
    X, y = minmax_scale(X).clip(0, 1), (y > 0).astype(int)
    for train, test in parts[: None if name == "diabetes" else 1]:
        yield datasets.Split(X[train], y[train], X[test], y[test])


def cpu_timed(job, *given):
    started = time.process_time()
    answer = job(*given)
    return time.process_time() - started, answer


def counts(model, X, y, threat, budget):
    """Return how many rows are right, proven safe, and not broken."""
    result = standoff.measure(model, X, y, threat=threat, budget=budget, timeout=5, n_jobs=1)
    return np.array([model.score(X, y), *result.robust_accuracy(budget)]) * len(y)


def groot(forest, split, threat, budget):
    sys.modules["numpy.lib.function_base"] = np  # NumPy 2 has moved what GROOT imports from there
    from groot.model import GrootRandomForestClassifier

    settings = {name: getattr(forest, name) for name in (*FOREST, "max_depth")}
    peer = GrootRandomForestClassifier(attack_model=[budget] * split.X.shape[1], **settings)
    seconds, _ = cpu_timed(peer.fit, split.X_train, split.y_train)
    return as_forest(peer, split), [seconds]


def ours(forest, split, threat, budget):
    options = {"max_loss": 1.0, "n_jobs": 1, "progress": False}  # GROOT has no cap on its loss
    options |= {"threat": threat, "budget": budget}
    growing, models = [], recipe._models

    def timed_models(*given):
        seconds, found = cpu_timed(list, models(*given))
        growing.append(seconds)
        return iter(found)

    with mock.patch.object(recipe, "_models", timed_models):
        seconds, model = cpu_timed(lambda: standoff.harden(forest, *split[:2], **options))
    return model, [growing[-1], seconds]


def as_forest(peer, split):
    """Copy GROOT's trees into a forest of scikit-learn's, which `measure` can read."""
    forest = RandomForestClassifier(len(peer.estimators_), max_depth=1).fit(*split[:2])
    trees = []
    for member in peer.estimators_:
        waiting, nodes = deque([(member.root_, 0)]), []
        while waiting:
            node, depth = waiting.popleft()
            if node.is_leaf():
                nodes.append((-1, 0, 0.0, 0.0, depth, 1, node.value, 0.0))
                continue
            left = len(nodes) + len(waiting) + 1
            nodes.append(
                (left, node.feature, np.float32(node.threshold), 0.0, depth, 1, [1, 1], 0.0)
            )
            waiting += [(node.left_child, depth + 1), (node.right_child, depth + 1)]
        trees.append([Tree(*map(np.array, zip(*nodes, strict=True)))])
    scikit.install(forest, trees, None)
    rows = split.X.astype(np.float32)
    assert np.allclose(forest.predict_proba(rows), peer.predict_proba(rows), atol=1e-5)
    return forest


def forests(folder, name, depth, rows):
    threat, budget = standoff.Threat("linf", bounds=(0, 1)), BUDGETS[name]
    found, seconds, tested = np.zeros((2, 3)), np.zeros(3), 0
    for split in splits(folder, name):
        forest = RandomForestClassifier(max_depth=depth, **FOREST).fit(*split[:2])
        if not tested:
            few = datasets.Split(*(part[:: len(part) // 100] for part in split))
            for train in (groot, ours):
                train(clone(forest).set_params(n_estimators=3).fit(*few[:2]), few, threat, budget)
        trained = [train(forest, split, threat, budget) for train in (groot, ours)]
        found += [counts(own, split.X[:rows], split.y[:rows], threat, budget) for own, _ in trained]
        seconds += np.concatenate([times for _, times in trained])
        tested += len(split.y[:rows])
    shares = (f"{old:.1f} to {new:.1f}" for old, new in 100 * found.T / tested)
    line(name, budget, depth or "any", tested, *shares, seconds[0], *seconds[1:] / seconds[0])


def mnist(folder):
    X_train, y_train, X, y = datasets.load(folder, "mnist")
    train, test = (np.isin(labels, (2, 6)) for labels in (y_train, y))
    X_train, y_train, X, y = X_train[train], y_train[train] // 6, X[test], y[test] // 6
    model, threat = XGBClassifier().fit(X_train, y_train), standoff.Threat("linf", bounds=(0, 1))
    options = {"threat": threat, "budget": 0.3, "max_seconds": 1200, "progress": True}
    wall, (cpu, hardened) = timed(
        lambda: cpu_timed(lambda: standoff.harden(model, X_train, y_train, **options))
    )
    heading("XGBoost, 2 against 6", "Clean", "Proven", "Attacked", "Seconds", "CPU seconds")
    for name, own, times in (("Plain", model, ("", "")), ("Hardened", hardened, (wall, cpu))):
        line(name, *(f"{100 * n / len(y):.2f}" for n in counts(own, X, y, threat, 0.3)), *times)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    given = arguments(__doc__, [*BUDGETS, "mnist"], 2000)
    if tables := [name for name in given.sets if name != "mnist"]:
        shares = (f"{name}, GROOT to ours" for name in ("Clean", "Proven", "Attacked"))
        heading(
            "Data",
            "Budget",
            "Depth",
            "Rows",
            *shares,
            "GROOT s",
            "Growing / GROOT",
            "`harden` / GROOT",
        )
    for name in tables:
        for depth in DEPTHS:
            forests(given.data, name, depth, given.rows)
    if "mnist" in given.sets:
        mnist(given.data)
