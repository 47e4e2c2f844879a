"""The search over cells with a k-d tree, against enumeration and against the search without one."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from standoff import KLNeighborsClassifier, StandoffError, Threat, check, measure
from standoff._families.neighbors import index
from standoff._families.neighbors.check.checker import KnnChecker
from standoff._families.neighbors.form import SPLIT
from standoff._families.neighbors.solve import cells, screens
from tests.neighbors.test_knn import NORMS, assert_exact, random_threat, small_problem
from tests.oracles.neighbours import ABSTAIN, euclidean_scores
from tests.oracles.promises import assert_certified
from tests.oracles.seeds import FEW_SEEDS, SEEDS


def use_index(monkeypatch, wanted):
    monkeypatch.setattr(index, "LEAST_INDEXED", dict.fromkeys(range(5), 0 if wanted else np.inf))


def normal_problem(seed, count=600, width=2, classes=3):
    """The labels are bands of the first column, with a little noise. Odd seeds lie on a grid."""
    random = np.random.default_rng([seed, 1100])
    rows = random.normal(size=(count + 6, width))
    rows = np.round(rows * 16) / 16 if seed % 2 else rows
    position = rows[:, 0] + 0.05 * random.normal(size=len(rows))
    labels = np.digitize(position, np.linspace(-2, 2, classes + 1)[1:-1])
    return rows[6:], labels[6:], rows[:6]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("k", "quorum"), [(1, 1), (2, 1), (3, 1), (5, 1), (3, 3)])
def test_cells_agree_with_enumeration(k, quorum, seed, monkeypatch):
    use_index(monkeypatch, True)
    monkeypatch.setattr(index, "LEAF_SIZE", 2)
    monkeypatch.setattr(cells, "FEW_PER_NEIGHBOUR", 0.75)  # so that even these are split
    random = np.random.default_rng([seed, k, quorum, 1000])
    points, labels, inputs = small_problem(random, k)
    model = KLNeighborsClassifier(k, quorum, abstain_label=ABSTAIN).fit(points, labels)
    threat = random_threat(random, NORMS[(seed + k) % 3], labels, inputs)
    assert_exact(model, euclidean_scores(points), labels, k, inputs, threat, quorum)


CASES = {
    "one": (KNeighborsClassifier(1), {}),
    "many classes": (KNeighborsClassifier(1), {"threat": Threat("l1", target=64)}),
    "a target": (KNeighborsClassifier(3), {"threat": Threat("linf", target=1)}),
    "a budget": (KNeighborsClassifier(3), {"budget": 0.3}),
    "frozen": (KNeighborsClassifier(3), {"threat": Threat(frozen=[1], bounds=(-5, 5))}),
    "a grid": (KNeighborsClassifier(1), {"threat": Threat(step=1 / 16, bounds=(-5, 5))}),
    "weights": (KNeighborsClassifier(2, metric="seuclidean", metric_params={"V": [4, 0.5]}), {}),
    "a pipeline": (make_pipeline(StandardScaler(), PCA(), KNeighborsClassifier(3)), {}),
    "a regressor": (KNeighborsRegressor(1), {"tolerance": 0.5}),
}


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("case", CASES)
def test_the_index_changes_no_bracket(case, seed, monkeypatch):
    points, labels, inputs = normal_problem(seed, classes=70 if case == "many classes" else 3)
    inputs = np.round(inputs * 16) / 16 if case == "a grid" else inputs
    model, results = CASES[case][0].fit(points, labels), []
    for wanted in (False, True):
        use_index(monkeypatch, wanted)
        results.append(measure(model, inputs, timeout=None, queries=1, **CASES[case][1]))
    plain, indexed = results
    assert_certified(indexed, model)
    assert (indexed.lower <= plain.upper).all()
    assert (indexed.upper >= plain.lower).all()
    if case == "a budget":
        np.testing.assert_array_equal(indexed.verdict(0.3), plain.verdict(0.3))
    else:
        np.testing.assert_allclose(indexed.lower, plain.lower, rtol=2e-4, atol=1e-6)
        assert seed % 2 or indexed.exact.all()


@pytest.mark.parametrize(("scale", "offset"), [(1e-60, 0), (1e60, 0), (1, 1e5)])
def test_cells_follow_the_scale_of_the_data(scale, offset):
    points, labels, inputs = normal_problem(0)
    plain = measure(KNeighborsClassifier(3).fit(points, labels), inputs, timeout=None)
    model = KNeighborsClassifier(3).fit(points * scale + offset, labels)
    result = measure(model, inputs * scale + offset, timeout=None)
    assert_certified(result, model)
    np.testing.assert_allclose(
        [result.lower / scale, result.upper / scale], [plain.upper] * 2, 2e-4
    )


def test_a_box_that_is_never_split_is_checked_as_a_cell():
    """The box lies along the boundary, so it screens out what its radius alone would let in."""
    points = np.random.default_rng(0).uniform(-1, 1, (300, 2)) + np.array([1.01, 0])
    model = KNeighborsClassifier(1).fit([*points, *points * [-1, 1]], np.arange(600) // 300)
    threat = Threat(bounds=([0.001, -0.02], [0.002, 0.02]))
    result = measure(model, [[0.001, 0.0]], threat=threat, timeout=None)
    assert result._certificates.steps[0] > SPLIT
    assert np.isinf(result.lower[0])
    assert_certified(result, model)


@pytest.fixture(scope="module")
def measured():
    points, labels, inputs = normal_problem(0, 5000)
    model = KNeighborsClassifier(3).fit(points, labels)
    result = measure(model, inputs, timeout=None)
    assert (result._certificates.steps[result._certificates.step_starts[:-1]] <= SPLIT).all()
    return model, result


def test_a_cap_on_cells_leaves_a_wider_bracket_that_is_proven(measured, monkeypatch):
    model, whole = measured
    monkeypatch.setattr(cells, "MOST_CELLS", 40)
    capped = measure(model, whole.X, timeout=None, queries=1)
    assert_certified(capped, model)
    assert (capped.lower <= whole.upper).all()
    assert any("memory" in note for note in capped.note)


def test_a_search_that_screens_too_much_fails_the_check(measured, monkeypatch):
    model, whole = measured
    real = screens.labelled

    def hiding_points(tree, labels):
        tree = real(tree, labels)
        tree.classes[len(tree.classes) // 2 :: 2] = 0
        return tree

    monkeypatch.setattr(screens, "labelled", hiding_points)
    monkeypatch.setattr("standoff._run.batch.Batch._require", lambda *_: None)
    with pytest.raises(StandoffError, match="does not prove its lower bound"):
        check(measure(model, whole.X, timeout=None, queries=1), model)


def test_no_change_to_a_certificate_proves_more_than_the_witness_allows(measured, monkeypatch):
    (model, result), calls, real = measured, [], KnnChecker.holds
    random, rows = np.random.default_rng(0), np.repeat(np.arange(6), 60)

    def also_with_damage(checker, task, lower, proofs):
        damaged = [(proofs[row][0].copy(), proofs[row][1].copy()) for row in rows]
        for at, (steps, weights) in list(enumerate(damaged))[1:]:
            steps[random.integers(len(steps))] = random.choice([-9, -2, -1, 0, 1, 4999, 2**31 - 1])
            weights[random.integers(len(weights))] = random.choice([0, 1, -1, np.nan, np.inf])
            damaged[at] = steps[: None if at % 3 else at], weights[: None if at % 4 else at]
        calls.append(real(checker, task.part(rows), result.upper[rows] * 1.001, damaged))
        return real(checker, task, lower, proofs)

    monkeypatch.setattr(KnnChecker, "holds", also_with_damage)
    assert_certified(result, model)
    assert len(calls) == 1
    assert not calls[0].any()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("norm", ["linf", "l1", "l2"])
def test_cells_beyond_the_last_whole_size_pass_the_check(norm, seed):
    random = np.random.default_rng(seed)
    points = random.integers(0, 5, (600, 2)) * 1.0
    model = KNeighborsClassifier(3).fit(points, (points[:, 0] > 2) ^ (random.random(600) < 0.05))
    threat = Threat(norm, integer=True, bounds=(0, 4))
    result = measure(model, points[:6], threat=threat, queries=30, timeout=0.05)
    check(result, model)
