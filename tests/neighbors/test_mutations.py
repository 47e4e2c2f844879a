"""Break a bound or zero a rounding term: `check`, or else the model itself, must show it up.

Each mutation keeps the types that the kernels see, so nothing is compiled again.
"""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline

from standoff import StandoffError, check, measure
from standoff._core.structs import read_only
from standoff._families.neighbors.read import forms
from standoff._families.neighbors.scores import AffineScores
from standoff._families.neighbors.solve import minkowski, solver
from tests.oracles.promises import assert_certified

pytestmark = pytest.mark.filterwarnings("ignore:Outlier label")

NO_TIME = 1e-9  # to branch, so the triangle inequality gives the bound
CURVED = {
    "manhattan": KNeighborsClassifier(3, p=1),
    "minkowski": KNeighborsClassifier(1, p=3),
    "weighted": KNeighborsClassifier(4, weights="distance"),
    "weighted cosine": KNeighborsClassifier(4, weights="distance", metric="cosine"),
    "radius": RadiusNeighborsClassifier(0.2, outlier_label=-1),
    "behind a pipeline": make_pipeline(PCA(3), KNeighborsClassifier(2, metric="chebyshev")),
}


def assert_caught(model, inputs, owner, name, mutate, **options):
    """The solver passes `check` as it is, and fails once `mutate` alters what `name` returns."""
    options |= {"queries": 1, "n_jobs": 1}
    assert_certified(measure(model, inputs, **options), model)
    with pytest.MonkeyPatch.context() as patch:
        real = getattr(owner, name)
        patch.setattr(owner, name, lambda *given: mutate(real(*given)))
        result = measure(model, inputs, **options)
    if "does not predict as" in result.note[0]:  # the run saw the model flip below a bound
        assert not result.lower.any()
        return
    with pytest.raises(StandoffError, match="does not prove its lower bound"):
        check(result, model)


@pytest.mark.parametrize("norm", ["l2", "l1", "linf"])
@pytest.mark.parametrize("kind", CURVED)
def test_a_lipschitz_constant_that_is_a_little_small_fails(kind, norm, blobs):
    points, labels, inputs = blobs
    model = CURVED[kind].fit(points, labels)
    options = {"threat": norm, "timeout": NO_TIME}
    assert_caught(model, inputs, minkowski, "lipschitz_constant", lambda L: L * 0.9999, **options)


@pytest.mark.parametrize(
    ("model", "dtype", "offset", "wrong"),
    [
        (KNeighborsClassifier(1, p=1, algorithm="brute"), "f", 0, {"relative_error": 0.0}),
        (CURVED["weighted cosine"], "f", 0, {"relative_error": 0.0}),
        (RadiusNeighborsClassifier(0.4, algorithm="brute"), "d", 1e4, {"expansion_error": 0.0}),
        (KNeighborsClassifier(1, p=20, algorithm="brute"), "f", 0, {"underflow": 0.0}),
        (CURVED["manhattan"], "d", 0, {"n_neighbors": 9}),
        (CURVED["weighted"], "d", 0, {"weighted": False}),
        (CURVED["radius"], "d", 0, {"ball_radius": 0.3}),
    ],
)
def test_intervals_with_a_term_zeroed_or_a_wrong_vote_fail(model, dtype, offset, wrong, blobs):
    scale = 0.04 if "underflow" in wrong else 1
    points, inputs = ((scale * rows + offset).astype(dtype) for rows in blobs[::2])
    model.fit(points, blobs[1])
    owner, mutate = minkowski.MinkowskiSolver, lambda found: found._replace(**wrong)
    assert_caught(model, inputs, owner, "_intervals", mutate, timeout=NO_TIME)


def overscreening(model):
    """Shorter gradients in float32 make every entry radius too large."""
    return model._replace(float32=model.float32._replace(squares=model.float32.squares * 0.9))


def overstating_the_dual(model):
    rows = model.gradients.double
    rows = rows._replace(dense=read_only(0.99 * rows.dense), shift=read_only(0.99 * rows.shift))
    return model._replace(gradients=model.gradients._replace(double=rows))


def with_no_rounding(model):
    return model._replace(errors=read_only(-2 * model.errors))  # it cancels the shared error too


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize(
    ("mutate", "offset"), [(overscreening, 0), (overstating_the_dual, 0), (with_no_rounding, 1e4)]
)
def test_an_exact_solver_with_a_broken_bound_fails(mutate, offset, k, blobs):
    points, labels, inputs = blobs
    model = KNeighborsClassifier(k, algorithm="brute").fit(points + offset, labels)
    assert_caught(
        model, inputs + offset, solver, "new_search", lambda s: s._replace(model=mutate(s.model))
    )


def test_an_exact_solver_with_no_shared_error_fails(blobs):
    points, labels, inputs = blobs
    model = KNeighborsClassifier(1, metric="cosine").fit(points.astype("f"), labels)
    assert_caught(model, inputs.astype("f"), AffineScores, "shared_error", np.zeros_like)


def test_a_form_with_no_rounding_error_is_shown_up_by_the_model(monkeypatch):
    """The checker takes the form's errors as given, so here the oracle is `predict`."""
    points, inputs = np.split(1e7 + 3 * np.random.default_rng(0).normal(size=(80, 4)), [40])
    model = KNeighborsClassifier(1, algorithm="brute").fit(points, np.arange(40) % 2)

    def is_sound():
        result = measure(model, inputs, queries=1)
        rows = np.flatnonzero(np.isfinite(result.upper) & (result.lower > 0))
        ways = (result.witness - inputs)[rows] * (result.lower / result.upper)[rows, None]
        return len(rows) > 0 and all(
            (model.predict(inputs[rows] + share * ways) == result.label[rows]).all()
            for share in np.linspace(0.9, 0.9999, 30)
        )

    assert is_sound()
    real = forms.Rounding
    zero = {"points": np.zeros(40), "constant": 0.0, "linear": 0.0, "quadratic": 0.0}
    monkeypatch.setattr(forms, "Rounding", lambda **terms: replace(real(**terms), **zero))
    assert not is_sound()
