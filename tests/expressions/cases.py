"""Small tables of whole numbers, on which every allowed row can be put to the model itself."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from sklearn.ensemble import VotingClassifier

import standoff
from tests.oracles.promises import ORDERS

MOST = 5
GRID = np.array(list(product(range(MOST + 1), repeat=3)), float)


def whole_numbers(seed, classes=2, rows=90):
    random = np.random.default_rng(seed)
    X = GRID[random.integers(len(GRID), size=rows)]
    scores = (X - MOST / 2) @ random.normal(size=(3, classes)) + random.normal(size=(rows, classes))
    y = scores.argmax(axis=1)
    y[: 6 * classes] = np.arange(6 * classes) % classes
    return X, y


def framed(X):
    return pd.DataFrame(X, columns=["a", "b", "c"])


def labels_of(predict, rows):
    """Return each row's label, or -1 where the model raises."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.asarray(predict(rows.copy()))
    except (ValueError, ArithmeticError):
        if len(rows) == 1:
            return np.array([-1])
        half = len(rows) // 2
        return np.append(labels_of(predict, rows[:half]), labels_of(predict, rows[half:]))


def least_flips(rows, own, others, labels, norm, target=None):
    changes = np.asarray(rows, float)[:, None] - np.asarray(others, float)
    flips = (labels != own[:, None]) & (labels >= 0 if target is None else labels == target)
    return np.where(flips, np.linalg.norm(changes, ORDERS[norm], axis=2), np.inf).min(axis=1)


def measured(model, rows, threat, **options):
    with warnings.catch_warnings(action="ignore"):
        result = standoff.measure(
            model, rows, threat=threat, n_jobs=1, **{"queries": 20, **options}
        )
        assert not {*result.status} & {"unsupported", "fault"}, result.note
        assert standoff.check(result, model).proved == np.sum(result.lower > 0)
    return result


def assert_as_enumerated(
    model, grid, norm, target=None, threshold=None, exact=1.0, method=None, timeout=5
):
    """No bound passes the least flip, and at least this share of the brackets close on it."""
    predict = model.predict
    if threshold is not None:
        predict = lambda rows: 1 * (model.predict_proba(rows)[:, 1] >= threshold)  # noqa: E731
    labels = labels_of(predict, grid)
    some = np.flatnonzero(labels >= 0)[::9]
    rows = grid.iloc[some] if isinstance(grid, pd.DataFrame) else grid[some]
    threat = standoff.Threat(norm, bounds=(0, MOST), integer=True, target=target)
    result = measured(model, rows, threat, threshold=threshold, timeout=timeout)
    least = least_flips(rows, labels[some], grid, labels, norm, target)
    assert method in (None, result._certificates.method)
    assert len({*labels} - {-1}) > 1
    np.testing.assert_array_equal(result.label, labels[some])
    assert (result.lower <= least * (1 + 1e-12)).all(), (result.lower, least)
    assert result.exact.mean() >= exact, (result.lower, least, result.upper)
    return result


def vote(*members, voting="soft", **options):
    named = [(f"member{k}", member) for k, member in enumerate(members)]
    return VotingClassifier(named, voting=voting, **options)
