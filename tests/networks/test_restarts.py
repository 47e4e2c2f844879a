"""The attack's restarts, with no proof to make up for them."""

import numpy as np
import pytest

import standoff
from standoff._families.networks.solve import attack
from standoff._families.networks.solve.radius_search import RadiusSearch
from standoff._io.onnx_files import load_onnx
from tests.networks.test_commands import write_network
from tests.oracles.networks import distance


@pytest.fixture(autouse=True)
def attack_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(attack, "_FEW_CELLS", 0)
    for proof in ("run", "screen"):
        monkeypatch.setattr(RadiusSearch, proof, lambda search: None)


def sizes(X, norm, **options):
    threat = standoff.Threat(norm, bounds=(-1, 1))
    return standoff.measure(load_onnx("net.onnx"), X, threat=threat, timeout=None, **options).upper


@pytest.mark.parametrize("norm", ["linf", "l1", "l0"])
def test_restarts_alone_mostly_reach_a_budget_just_past_the_exact_distance(norm, monkeypatch):
    """An attack is incomplete, and a few networks flip only in a sliver."""
    monkeypatch.setattr(attack, "_descend", lambda *_: None)
    missed = 0
    for seed in range(8):
        steps = write_network([6, 8, 6, 4], seed)
        X = np.random.default_rng(seed).uniform(-1, 1, (1, 6)).astype("f")
        label = int(load_onnx("net.onnx").predict(X)[0])
        exact = distance(steps, X[0].astype(float), label, norm, -1, 1)
        if exact < np.inf:
            budget = round(exact) if norm == "l0" else 1.05 * exact
            upper = sizes(X, norm, budget=budget)[0]
            assert upper >= exact * (1 - 1e-4)
            missed += upper > budget
    assert missed <= 1


@pytest.mark.parametrize("norm", ["l1", "l0"])
def test_with_no_budget_restarts_only_shorten_sparse_witnesses(norm, monkeypatch):
    write_network([30, 40, 40, 40, 10])
    X = np.random.default_rng(0).uniform(-1, 1, (40, 30)).astype("f")
    restarted = sizes(X, norm)
    monkeypatch.setattr(attack, "_restart", lambda *_: None)
    plain = sizes(X, norm)
    assert (restarted <= plain).all()
    assert (restarted < plain).any()
