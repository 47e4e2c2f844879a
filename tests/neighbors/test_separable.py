"""The branch and bound for Manhattan, Chebyshev, weights, a radius and L0, against slow oracles."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from standoff import StandoffError, Threat, check, measure
from standoff._families.neighbors.check import minkowski
from standoff._families.neighbors.solve.separable import queries
from tests.oracles.distances import flip_by_milp, lattice_answers
from tests.oracles.promises import ORDERS, assert_certified, assert_promises
from tests.oracles.seeds import FEW_SEEDS, SEEDS

pytestmark = pytest.mark.filterwarnings("ignore:Outlier label")

METRICS, NORMS, TOP = ["manhattan", "chebyshev", "euclidean"], ["l2", "l1", "linf", "l0"], 5
RULES = {
    "votes": KNeighborsClassifier(),
    "weights": KNeighborsClassifier(weights="distance"),
    "radius": RadiusNeighborsClassifier(outlier_label=-1),
    "weighted radius": RadiusNeighborsClassifier(weights="distance", outlier_label=1),
    "mean": KNeighborsRegressor(),
    "weighted mean": KNeighborsRegressor(weights="distance"),
}

LIMITS = [{}, {}, {"frozen": [0]}, {"increase_only": [1]}]


def random_model(rule, metric, random):
    model = clone(RULES[rule]).set_params(metric=metric)
    model.set_params(algorithm=str(random.choice(["brute", "kd_tree", "ball_tree"])))
    if "radius" in rule:  # a whole distance is on neither side of its rounding
        return model.set_params(radius=random.choice([1.5, 2.5]))
    return model.set_params(n_neighbors=int(random.integers(1, 5)))


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("rule", RULES)
def test_on_a_lattice_full_of_ties_the_bracket_is_that_of_enumeration(rule, metric, seed):
    random = np.random.default_rng([seed, METRICS.index(metric), list(RULES).index(rule)])
    points = random.integers(0, TOP + 1, (14, 3)).astype(["d", "f"][seed % 2])
    points[:2], inputs = points[2:4], np.vstack([points[3:5], random.integers(0, TOP + 1, (2, 3))])
    y = random.normal(size=14) if "mean" in rule else random.permutation(14) % 3
    model = random_model(rule, metric, random).fit(points, y)
    lattice, answers = lattice_answers(model, points, y, TOP)
    for norm in NORMS:
        target = None if "mean" in rule else [None, None, 1][random.integers(3)]
        limit = LIMITS[random.integers(len(LIMITS))]
        threat = Threat(norm, bounds=(0, TOP), integer=True, target=target, **limit)
        flip = {"tolerance": 0.5} if "mean" in rule else {}
        result = measure(
            model, inputs.astype(points.dtype), threat=threat, timeout=None, queries=9, **flip
        )
        assert_certified(result, model)
        for row, (x, own) in enumerate(zip(inputs, model.predict(inputs), strict=True)):

            def flips(answer, own=own, target=target):
                is_other = abs(answer - own) > 0.5
                return is_other and target in (None, answer)

            sizes = np.linalg.norm(lattice - x, ORDERS[norm], axis=1)
            sizes[(lattice != x)[:, limit.get("frozen", [])].any(axis=1)] = np.inf
            sizes[(lattice < x)[:, limit.get("increase_only", [])].any(axis=1)] = np.inf
            by_ties, clearly = (
                sizes[[how(map(flips, some)) for some in answers]].min(initial=np.inf)
                for how in (any, all)
            )
            told = f"{norm=} {row=} {result.lower[row]=} {result.upper[row]=} {by_ties=} {clearly=}"
            # A row that is not changed keeps its label, whatever ties it has.
            assert by_ties * (1 - 1e-4) <= result.lower[row] <= max(by_ties, norm == "l0"), told
            assert result.upper[row] <= clearly * (1 + 1e-4), told


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("norm", NORMS[1:])
@pytest.mark.parametrize("order", [1, np.inf])
def test_the_bound_is_that_of_a_milp(order, norm, seed):
    random, k = np.random.default_rng([seed, 20]), [3, 1][seed % 2]
    points, x = random.integers(0, TOP + 1, (7, 3)) * 1.0, random.uniform(0, TOP, (1, 3))
    points[0], labels = points[seed % 2 + 1], np.arange(7) % 2
    model = KNeighborsClassifier(k, p=order).fit(points, labels)
    result = measure(model, x, threat=Threat(norm, bounds=(0, TOP)), timeout=None, queries=9)
    assert_promises(result, model)
    truth = flip_by_milp(points, labels, k, order, x[0], result.label[0], norm, TOP)
    assert result.lower[0] == pytest.approx(max(truth, norm == "l0"), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("rule", ["votes", "radius", "mean"])
def test_splitting_on_a_cubes_faces_agrees_with_the_general_search(rule, seed, monkeypatch):
    random = np.random.default_rng([seed, 22])
    points, inputs = random.integers(0, TOP + 1, (14, 3)) * 1.0, random.uniform(0, TOP, (3, 3))
    points[0], inputs[0] = points[1], points[2]
    y = random.normal(size=14) if "mean" in rule else random.permutation(14) % 3
    model = random_model(rule, "chebyshev", random).fit(points, y)
    target = 1 if seed % 2 and rule != "mean" else None
    threat = Threat(NORMS[seed % 3], bounds=(0, TOP), target=target, **LIMITS[seed % 4])
    options = {"threat": threat, "timeout": None, "queries": 9}
    options |= {"tolerance": 0.5} if rule == "mean" else {}
    by_faces = measure(model, inputs, **options)
    assert_certified(by_faces, model)
    monkeypatch.setattr(queries, "fits_cube", lambda *_: False)
    general = measure(model, inputs, **options)
    np.testing.assert_allclose(by_faces.lower, general.lower, rtol=1e-4, atol=1e-6)
    assert (by_faces.exact >= general.exact).all(), (by_faces.upper, general.upper)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("rule", RULES)
def test_brackets_close_behind_a_scaler_on_columns_of_odd_sizes(rule, seed):
    random, sizes = np.random.default_rng([seed, 21]), np.array([1e-4, 1.0, 1e5])
    points, inputs = np.split((random.normal(size=(24, 3)) + 9) * sizes, [20])
    y = random.normal(size=20) if "mean" in rule else np.arange(20) % 3
    model = random_model(rule, METRICS[[2, 0, 1][seed % (2 if "weight" in rule else 3)]], random)
    if "radius" in rule:
        model.set_params(radius=1.2)  # a few rows
    model = make_pipeline(StandardScaler(), model).fit(points, y)
    threat = Threat(NORMS[seed % 3], scale=dict(enumerate(sizes)), increase_only=[1])
    flip = {"tolerance": 0.2} if "mean" in rule else {}
    result = measure(model, inputs, threat=threat, timeout=None, queries=9, **flip)
    assert_certified(result, model)
    assert result.exact.all(), (result.lower, result.upper, result.note)


def test_a_budget_or_a_timeout_ends_the_search_with_a_proof(blobs):
    points, labels, inputs = blobs
    model = KNeighborsClassifier(3, p=1).fit(points, labels)
    whole = measure(model, inputs, timeout=None)
    budget = float(np.median(whole.upper))
    for early in (measure(model, inputs, budget=budget), measure(model, inputs, timeout=1e-9)):
        assert_promises(early, model)
        assert (early.lower <= whole.upper).all()
    decided = measure(model, inputs, budget=budget, timeout=None)
    np.testing.assert_array_equal(decided.lower > budget, whole.lower > budget)
    np.testing.assert_array_equal(decided.upper <= budget, whole.upper <= budget)


def test_without_bounds_one_column_can_outgrow_all_precision(blobs):
    points, labels, inputs = blobs
    model = KNeighborsClassifier(3, p=1).fit(points, labels)
    result = measure(model, inputs, threat="l0", queries=50)
    assert_promises(result, model)
    assert (result.lower == 1).all()


@pytest.mark.parametrize("metric", METRICS)
def test_no_tampering_with_a_certificate_proves_more_than_is_true(metric, blobs, monkeypatch):
    weights = "uniform" if metric == "chebyshev" else "distance"
    points, labels, inputs = blobs
    model = KNeighborsClassifier(3, metric=metric, weights=weights).fit(points, labels)
    result, calls = measure(model, inputs[:3], timeout=None), []
    real, random = minkowski.separable_holds, np.random.default_rng(0)
    monkeypatch.setattr(minkowski, "separable_holds", lambda *given: calls.append(given) or True)
    check(result, model)
    assert len(calls) == result.exact.sum() == 3
    for *row, lower, in_range, (steps, values) in calls:
        assert real(*row, lower, in_range, (steps, values))
        assert not real(*row, lower, in_range, (steps[:-1], values))
        assert not real(*row, lower, in_range, (steps, values[:-1]))
        for _ in range(60):
            proof = steps.copy(), values.copy()
            proof[0][random.integers(len(steps))] = random.choice([*range(-7, 1), 9, 2**31 - 1])
            proof[1][random.integers(len(values))] = random.choice([-1, 0, 1, 1e200, np.nan])
            for tampered in ((steps, values), (proof[0], values), (steps, proof[1])):
                assert not real(*row, 1.001 * lower, in_range, tampered)


@pytest.mark.parametrize(
    ("offset", "mutate"),
    [
        (1e4, lambda search: search._replace(error=0.0)),
        (0, lambda search: search._replace(scale=0.99 * search.scale)),
        (0, lambda search: search._replace(most_tau=search.least_tau)),
    ],
)
def test_a_search_with_a_broken_bound_fails(offset, mutate, blobs, monkeypatch):
    points, labels, inputs = blobs
    model = KNeighborsClassifier(3, weights="distance", algorithm="brute")
    model.fit(points + offset, labels)
    real = queries.verify
    monkeypatch.setattr(queries, "verify", lambda search, *rest: real(mutate(search), *rest))
    result = measure(model, inputs + offset, queries=1)
    if "does not predict as" not in result.note[0]:  # else the run saw a flip below a bound
        with pytest.raises(StandoffError, match="does not prove its lower bound"):
            check(result, model)
