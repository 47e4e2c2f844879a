"""Under a halfspace, the exact vote is the model itself, and its radius is the distance."""

import copy
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression

import standoff
from standoff import StandoffError, Threat, measure, smooth
from standoff._run.smoothing.confidence import Schedule


def side(X):
    return np.where(np.asarray(X)[:, 0] > 0, "right", "left")


def rows_at(*distances, each=1):
    """The second column changes nothing but each row's noise."""
    return np.column_stack([np.repeat(distances, each), np.arange(len(distances) * each)]) * 1.0


def module_of(weights, dtype=torch.float32):
    layer = torch.nn.Linear(len(weights), 2, bias=False, dtype=dtype)
    layer.weight.data = torch.tensor([[0.0] * len(weights), weights], dtype=dtype)
    return torch.nn.Sequential(torch.nn.Dropout(0.9), layer)


@pytest.mark.parametrize("budget", [None, 0.0, 0.5, 1.5])
def test_the_exact_chance_of_too_large_a_radius_is_within_the_failure_probability(budget):
    """Carry the whole distribution of the votes through the looks."""
    schedule, worst = Schedule(400, 0.05, 1.0, budget), 0.0
    for distance in [*np.linspace(0, 2.4, 25), (budget or 1) - 1e-9]:
        running, failure = np.ones(1), 0.0
        for look, more in enumerate(np.diff([0, *schedule.looks])):
            drawn = stats.binom.pmf(np.arange(more + 1), more, stats.norm.cdf(distance))
            running = np.convolve(running, drawn)
            votes = np.arange(len(running))
            stops = ~schedule.goes_on(votes, look)
            failure += running[stops & (schedule.radius(votes, look) > distance)].sum()
            running[stops] = 0
        assert running.sum() == 0
        worst = max(worst, failure)
    assert 0.015 < worst <= 0.05


@pytest.mark.parametrize("budget", [None, 0.5])
@pytest.mark.parametrize("model", [side, module_of([1.0, 0.0])], ids=["function", "module"])
def test_seeded_trials_pass_the_true_radius_no_more_often_than_allowed(model, budget):
    smoothed = smooth(model, 0.5, failure_probability=0.1, samples=20)
    result = measure(smoothed, rows_at(0.499, each=1000), budget=budget, queries=520)
    assert 0.01 < np.mean(result.lower > 0.499) <= 0.1
    assert np.median(result.lower) > 0.4


def test_a_budget_stops_early_both_ways_and_keeps_the_verdicts():
    X, smoothed = rows_at(0.05, 0.3, 0.56, 2.0), smooth(side, 0.5)
    full, early = (measure(smoothed, X, budget=b, queries=30_000) for b in (None, 0.5))
    assert full.verdict(0.5).tolist() == early.verdict(0.5).tolist() == 2 * ["open"] + 2 * ["safe"]
    assert full.queries.tolist() == [30_000] * 4
    assert (early.queries < [200, 1000, 15_000, 200]).all()
    assert early.status.tolist() == ["limit", "limit", "decided", "decided"]
    assert "will not reach" in early.note[0]


def test_a_row_on_the_boundary_abstains_and_nothing_has_a_witness():
    X, smoothed = rows_at(0.0, -1.0), smooth(side, 0.5)
    result = measure(smoothed, X, ["left", "right"], queries=1000)
    assert result.evidence.tolist() == ["none", "statistical"]
    assert "abstains" in result.note[0]
    assert (result.label == smoothed.predict(X)).all()
    assert result.verdict(0.1)[1] == "broken"
    assert np.isinf(result.upper).all()
    assert (result.witness == X).all()
    assert not result.exact.any()
    assert smoothed.predict(X, abstain_label="unsure").tolist() == ["unsure", "left"]
    with pytest.raises(StandoffError, match="no class"):
        smoothed.predict(X, abstain_label="left")


@pytest.mark.parametrize(
    ("weights", "sigma", "threat", "distance"),
    [
        ([1, 1, 1, 1], 2.0, Threat("l2"), 1.0),
        ([1, 1, 1, 1], 2.0, Threat("linf"), 0.5),
        ([1, 0, 0, 0], 2.0, Threat("l1"), 2.0),
        ([1, 0, 0, 0], 2.0, Threat("l2", scale=[4, 1, 1, 1]), 0.5),
        ([1, 0, 0, 0], [2, 9, 9, 9], Threat("l2"), 2.0),
        ([1, 1, 0, 0], 2.0, Threat("linf", only=[0, 1], bounds=(-9, 9), step=0.001), 1.0),
        ([1, 0, 0, 0], 2.0, Threat("linf", max_changes=1), 2.0),
        ([1, 1, 1, 1], 2e-20, Threat("linf", scale=1e-10), 5e-11),
    ],
)
def test_other_norms_and_scales_reach_the_true_distance_where_it_is_tight(
    weights, sigma, threat, distance
):
    X = np.array([[np.min(sigma), 0.0, 0.0, 0.0]])
    model = smooth(lambda rows: rows @ weights > 0, sigma)
    assert 0.88 * distance < measure(model, X, threat=threat, queries=20_000).lower[0] < distance


def test_sigma_follows_its_column_when_the_model_has_another_order():
    train = pd.DataFrame({"a": [-1.0, 1.0], "b": [0.0, 0.0]})
    model, X = LogisticRegression().fit(train, [0, 1]), pd.DataFrame({"b": [0.0], "a": [1.0]})
    for sigma in ([100.0, 1.0], {"a": 1.0, "b": 100.0}, pd.Series({"a": 1.0, "b": 100.0})):
        assert 0.9 < measure(smooth(model, sigma), X).lower[0] < 1


@pytest.mark.parametrize("model", [side, module_of([1.0, 0.0])], ids=["function", "module"])
def test_a_row_gets_the_same_answer_in_any_batch_and_another_under_another_seed(model):
    X, smoothed = rows_at(0.0, 0.3, each=20), smooth(model, 0.5, samples=10)
    labels, result = smoothed.predict(X), measure(smoothed, X, budget=0.2, queries=300)
    small = smooth(model, 0.5, samples=10, batch_size=70)
    assert (small.predict(X[::-3].astype(np.float32)) == labels[::-3]).all()
    assert (measure(small, X[::-3], budget=0.2, queries=300).lower == result.lower[::-3]).all()
    assert (smooth(model, 0.5, samples=10, seed=1).predict(X) != labels).any()
    assert (measure(smoothed, X, budget=0.2, queries=300, seed=1).lower != result.lower).any()


def test_the_votes_that_choose_a_label_are_not_counted_again_and_batches_are_bounded():
    seen = []

    def watched(X):
        seen.append(X.copy())
        return side(X)

    result = measure(smooth(watched, 0.5, batch_size=64), rows_at(1.0, 2.0), queries=400)
    assert max(map(len, seen)) == 64
    assert len(np.unique(np.concatenate(seen)[:, 0])) == result.queries.sum() == 800


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_module_and_the_random_states_are_left_alone(dtype):
    module, X = module_of([1.0, 0.0], dtype), torch.tensor(rows_at(0.5, -0.5))
    weights, states = copy.deepcopy(module.state_dict()), _random_states()
    result = measure(smooth(module, 0.5), X, queries=3000)
    assert result.label.tolist() == [1, 0]
    assert (abs(result.lower - 0.45) < 0.05).all()
    assert _random_states() == states
    assert all(part.training for part in module.modules())
    assert all((weights[name] == now).all() for name, now in module.state_dict().items())


def _random_states():
    legacy = np.random.get_state()
    return random.getstate(), legacy[1].tolist(), legacy[2], torch.get_rng_state().tolist()


def test_a_threshold_is_the_base_models():
    layer = torch.nn.Linear(2, 1, bias=False)
    layer.weight.data = torch.tensor([[1.0, 0.0]])
    for model in (layer, lambda X: X[:, 0]):
        smoothed = smooth(model, 0.5, threshold=2.0)
        result = measure(smoothed, rows_at(1.5), queries=3000)
        assert result.label[0] == 0
        assert 0.4 < result.lower[0] < 0.5
        assert standoff.check(result, smoothed) == (0, 1)


def test_a_bad_row_is_a_fault_and_sinks_no_other():
    def choosy(X):
        if (X[:, 0] > 101.2).any():
            raise ValueError("too far")
        return side(X)

    X = rows_at(1.0, np.nan, 100.0, np.inf, -1.0)
    result = measure(smooth(choosy, 0.5), X, queries=1000)
    assert result.status.tolist() == ["limit", "fault", "fault", "fault", "limit"]
    assert "blank" in result.note[1]
    assert "too far" in result.note[2]
    assert (result.lower > 0).tolist() == [True, False, False, False, True]
    for row, cause in ((1, "blank"), (2, "too far")):
        with pytest.raises(StandoffError, match=f"Row 1 cannot be smoothed.*{cause}"):
            smooth(choosy, 0.5, samples=1000).predict(X[[0, row]])


def test_check_proves_nothing_and_refutes_what_is_far_off():
    smoothed = smooth(side, 0.5)
    result = measure(smoothed, rows_at(0.5, -1.0), queries=2000)
    assert standoff.check(result, smoothed) == (0, 2)
    proven = np.full(2, "certificate", object)
    for changed, model, message in [
        (replace(result, lower=result.lower * 2), smoothed, "fresh votes contradict"),
        (result, smooth(lambda X: side(X - 0.3), 0.5), "fresh votes contradict"),
        (result, smooth(lambda X: side(-X), 0.5), "another label"),
        (replace(result, evidence=proven), smoothed, "no vote gives"),
        (result, side, "smoothed with sigma 0.5"),
        (result, smooth(side, 0.25), "smoothed with sigma 0.5"),
        (replace(result, smoothing=None), smoothed, "not smoothed"),
        (replace(result, smoothing=None), side, "evidence"),
    ]:
        with pytest.raises(StandoffError, match=message):
            standoff.check(changed, model)
    with pytest.raises(StandoffError, match="statistical"):
        standoff.check(result, smoothed, strict=True)


def test_a_checkpoint_keeps_bounds_only_for_the_very_same_run(tmp_path):
    module, X, path = module_of([1.0, 0.0]), rows_at(0.5, each=8), tmp_path / "run"

    def run(model=module, sigma=0.5, **options):
        return measure(smooth(model, sigma), X, queries=500, **options)

    first = run(checkpoint=path)
    assert (run(checkpoint=path).seconds == first.seconds).all()
    again = run(checkpoint=path, seed=1)  # and not the better of the two
    assert (again.lower == run(seed=1).lower).all()
    assert (again.lower < first.lower).any()
    tilted = module_of([1.0, -0.005])
    assert (run(tilted, checkpoint=path, seed=1).lower == run(tilted, seed=1).lower).all()
    with pytest.raises(StandoffError, match="other smoothing"):
        run(sigma=0.25, checkpoint=path)
    with pytest.raises(StandoffError, match="other smoothing"):
        measure(module, X, checkpoint=path)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        *(({"sigma": bad}, {}, "sigma must") for bad in (0, np.nan, True, "1", None, [], [1, [2]])),
        ({"sigma": [1, 2, 3]}, {}, "does not broadcast"),
        ({"sigma": {0: 1}}, {}, "differ in the column 1"),
        ({"failure_probability": 0}, {}, "failure_probability must"),
        ({"samples": 0}, {}, "samples must"),
        ({}, {"queries": 105}, "at least 10 more"),
        ({}, {"budget": 4}, r"No row can reach .* allow 230,\d+ more queries"),
        ({}, {"budget": 40}, r"larger sigma\.$"),
        ({}, {"threat": "l0"}, "no radius"),
        ({}, {"threat": "words"}, "texts"),
        ({}, {"threat": Threat(target="left")}, "target"),
        ({}, {"threat": Threat(scale="relative")}, "relative"),
        ({}, {"threat": Threat(one_hot=[[0, 1]], cost=0.01)}, "one_hot"),
        ({}, {"threat": Threat(frozen=[0, 1])}, "no column change"),
        ({}, {"threshold": 0.5}, "Give it to smooth"),
        ({}, {"alternatives": 2}, "would do nothing"),
        ({}, {"X": pd.DataFrame({"a": [1.0], "b": ["x"]})}, "'b' holds text"),
    ],
)
def test_what_is_not_understood_is_refused(settings, options, message):
    with pytest.raises(StandoffError, match=message):
        measure(smooth(side, **{"sigma": 1.0} | settings), **{"X": rows_at(1.0)} | options)
