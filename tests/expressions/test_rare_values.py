"""Steps and calibrations that part from plain arithmetic only where no probe row goes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

import standoff
from tests.expressions.cases import GRID, MOST, labels_of, least_flips, measured, whole_numbers
from tests.oracles.tables import fitted

RARE = 97


def inverse(value):
    try:
        return 1 / (value - RARE)
    except ZeroDivisionError:
        return 5.0


def flagged(value):
    return value + 50 * (value == RARE) if isinstance(value, float) else value


def mended(a):
    X = pd.DataFrame({"a": a, "ratio": 1 / (RARE - a)})
    X.replace([np.inf, -np.inf], np.nan, inplace=True)
    X.fillna(-0.5, inplace=True)
    return X.ratio


# The column's dtype, the feature, and the note if the step is refused.
STEPS = {
    "fillna": (np.int16, lambda a: a.fillna(0.5) * 340, None),
    "replace": (np.int16, lambda a: a.replace(-1, np.nan) * 340, None),
    "where": (np.int16, lambda a: a.where(a >= 0) * 340, None),
    "mask": (np.int16, lambda a: a.mask(a < 0) * 340, None),
    "clip": (np.int16, lambda a: a.clip(lower=-0.5) * 340, None),
    "round": (np.int16, lambda a: a.round() * 340, None),
    "a constant that wraps": (np.uint8, lambda a: np.where(a == RARE, -1, a * 0), None),
    "infinity // 2": (float, lambda a: ((1 / abs(a - RARE)) // 2).fillna(9), None),
    "a power of -infinity": (float, lambda a: np.isinf((-1 / abs(a - RARE)) ** 1.5), None),
    "isin": (float, lambda a: np.isin(0 / (a - RARE), [0, np.nan]), None),
    "None": (float, lambda a: (0 / (a - RARE)).replace({None: 0}), "None as a value"),
    "booleans": (float, lambda a: a.map({RARE: True}) + (a == RARE), "may be booleans"),
    "swapped ends": (float, lambda a: a.clip(RARE, RARE - 1), None),
    "in place": (int, mended, None),
    "nan_to_num": (float, lambda a: np.nan_to_num(0 / (a - RARE) + 1, 1), "these arguments"),
    "except": (float, lambda a: a.apply(inverse), "computes inside a try"),
    "isinstance": (float, lambda a: a.apply(flagged), "the type of"),
    "type": (float, lambda a: a + 50 * (a == RARE) if type(a) is pd.Series else a, "the type of"),
}


@pytest.mark.parametrize("name", STEPS)
def test_no_bound_passes_a_flip_at_one_rare_value(name):
    dtype, feature, cause = STEPS[name]
    grid = pd.DataFrame({"a": np.arange(RARE + 1)}).astype(dtype)
    step = FunctionTransformer(lambda X: np.column_stack([feature(X.a)]))
    with np.errstate(all="ignore"):
        model = fitted(make_pipeline(step, DecisionTreeClassifier()), grid, 1 * (grid.a == RARE))
    assert labels_of(model.predict, grid[-1:]) == 1
    threat = standoff.Threat("l1", bounds=(0, RARE), integer=True)
    result = standoff.measure(model, grid[1:3], threat=threat, queries=2, n_jobs=1)
    assert (result.lower <= [RARE - 1, RARE - 2]).all()
    assert any(cause in note for note in result.note) if cause else (result.lower > 90).all()


def tempered(member, X, y, betas):
    folds = [(np.arange(len(X)),) * 2] * len(betas)
    model = fitted(CalibratedClassifierCV(member, method="temperature", cv=folds), X, y)
    for fold, beta in zip(model.calibrated_classifiers_, betas, strict=True):
        fold.calibrators[0].beta_ = np.float64(beta)
    return model


def test_scores_that_a_temperature_takes_for_probabilities():
    """The first fold's scores sum to 1 at 7. Their logarithms then outvote the second fold."""
    grid = np.arange(12.0)[:, None]
    model = tempered(LogisticRegression(), grid, np.arange(12) % 3, [1, 1])
    first, second = (fold.estimator for fold in model.calibrated_classifiers_)
    first.coef_[:], first.intercept_[:] = 0.01, np.array([0.05, 0.9, 0.05]) - 0.07
    second.coef_[:], second.intercept_[:] = 0, [1.5, 0, 0]
    assert [model.predict(row[None])[0] for row in grid] == [0] * 7 + [1] + [0] * 4
    result = measured(model, grid[:3], standoff.Threat("l1", bounds=(0, 11), integer=True))
    np.testing.assert_array_equal(np.ceil(result.lower), [7, 6, 5])


def test_probabilities_that_a_temperature_takes_for_scores():
    """Far from its means, naive Bayes rounds so coarsely that its probabilities do not sum to 1."""
    X = np.arange(12.0)[:, None]
    model = tempered(GaussianNB(), X, np.arange(12) % 3, [1, 10])
    priors = [0.9, 0.05, 0.05], [0.04, 0.47, 0.49]
    for fold, prior in zip(model.calibrated_classifiers_, priors, strict=True):
        member = fold.estimator
        member.theta_[:], member.var_[:], member.class_prior_[:] = 0, 1, prior
    assert model.predict([[0.0]])[0] != model.predict([[0.0], [2e6]])[0]
    result = standoff.measure(model, X[:1], queries=2)
    assert result.lower[0] == 0
    assert "a temperature calibration of a GaussianNB among 3 classes" in result.note[0]


def test_a_temperature_with_labels_that_are_text():
    X, y = whole_numbers(0, 3)
    model = tempered(DecisionTreeClassifier(max_depth=3), X, np.array(["c", "a", "b"])[y], [1, 2])
    result = measured(model, X[:9], standoff.Threat("l1", bounds=(0, MOST), integer=True))
    own, labels = (model.classes_.searchsorted(model.predict(rows)) for rows in (X[:9], GRID))
    assert result.exact.all()
    np.testing.assert_array_equal(result.upper, least_flips(X[:9], own, GRID, labels, "l1"))
