import gc
import os

# The workers of pytest-xdist fill the cores already, and a library's idle threads would spin on
# them. Each library reads its setting once, as it loads. LightGBM asks joblib for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
os.environ.setdefault("ORT_INTRA_OP_NUM_THREADS", "1")

import numpy as np
import pytest
from sklearn.datasets import load_digits

# Each family's folder runs on one worker, and before the other tests. So its kernels are compiled
# once, and the other workers find them on disk. The last two also call the kernels of earlier ones.
FAMILIES = ["networks", "trees", "linear", "neighbors", "expressions", "text"]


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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    places = {}
    for item in items:
        folder, name = item.path.parent.name, item.path.name
        item.add_marker(
            pytest.mark.xdist_group(folder if folder in FAMILIES else f"{folder}/{name}")
        )
        places[item] = FAMILIES.index(folder) if folder in FAMILIES else len(FAMILIES)
    items.sort(key=places.get)


def pytest_collection_finish():
    """Spare the garbage collector the millions of objects that the imports have left."""
    gc.freeze()
