import numpy as np
import pytest
from sklearn.datasets import load_digits


@pytest.fixture(scope="session")
def digits():
    """Training rows, their labels, and twenty inputs, all in the unit cube."""
    X, y = load_digits(return_X_y=True)
    return X[:600] / 16, y[:600], X[-20:] / 16


@pytest.fixture(scope="session")
def blobs():
    """The same for three overlapping classes in four columns."""
    random = np.random.default_rng(0)
    labels = np.arange(130) % 3
    rows = 0.5 + 0.15 * np.eye(4)[labels] + random.normal(0, 0.1, (130, 4))
    return rows[:120].clip(0, 1), labels[:120], rows[120:].clip(0, 1)


def pytest_make_parametrize_id(val, argname):
    """Packed bytes hold the time, and parallel workers must agree on every test's name."""
    return argname if isinstance(val, bytes) else None
