"""The studies of training on a `torch.nn.Module`, which has no `fit` of its own."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

import standoff
from standoff._run.refits import modules
from tests.studies.cases import clouds


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(modules, "_STEPS", 60)


def fit(module, X, y):
    optimizer = torch.optim.Adam(module.parameters(), 0.1)
    for _ in range(25):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(X), y).backward()
        optimizer.step()


def tensors(X, y):
    return torch.tensor(X, dtype=torch.float32), torch.tensor(y)


def network(X, y):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(X.shape[1], 8), nn.ReLU(), nn.Linear(8, 2))
    fit(module, X, y)
    return module


@pytest.mark.parametrize("own_fit", [None, fit])
def test_poison_is_confirmed_and_leaves_the_module_alone(own_fit, tmp_path):
    X, y = tensors(*clouds(40))
    module = network(X, y)
    weights, state = deepcopy(module.state_dict()), torch.get_rng_state()
    standoff.save(standoff.poison(module, X, y, X[:1], fit=own_fit, refits=8), tmp_path / "run")
    result = standoff.load(tmp_path / "run")
    assert len(result.witness[0][0]) == result.upper[0]
    assert "seed fixed at 0" in result.note[0]
    standoff.check(result, module, train=(X, y), fit=own_fit)
    assert all(torch.equal(weights[name], own) for name, own in module.state_dict().items())
    assert torch.equal(state, torch.get_rng_state())


def test_degrade_and_sanitize_take_and_give_tensors():
    (X, y), valid = tensors(*clouds(100)), tensors(*clouds(100, 1))
    module = network(X, y)
    found = standoff.degrade(module, X, y, *valid, fraction=0.2, fit=fit, refits=16)
    assert found.accuracy_after < found.accuracy_before
    poisoned = torch.cat([X, found.X_added]), torch.cat([y, found.y_added])
    assert isinstance(standoff.sanitize(module, *poisoned, *valid, fit=fit).model, nn.Sequential)


def test_a_module_is_hardened():
    """Ten columns give the class away, but each by less than the budget."""

    def rows(seed):
        random, y = np.random.default_rng(seed), np.arange(200) % 2
        faint = random.normal(0.3 * y[:, None] - 0.15, 0.1, (200, 10))
        return tensors(np.column_stack([random.normal(2 * y - 1, 0.2), faint]), y)

    module, options = network(*rows(0)), {"threat": "linf", "budget": 0.3}
    harder = standoff.harden(module, *rows(0), valid=rows(1), rounds=3, **options)
    before, after = (
        standoff.measure(model, *rows(2), **options).robust_accuracy(0.3)[0]
        for model in (module, harder)
    )
    assert after > before + 0.2
