import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier


@pytest.fixture(scope="session")
def fit_mlp():
    """Fit a small network, perhaps in a pipeline. Random labels give it many linear regions."""

    def fit(X, classes=3, hidden=(6, 5), seed=0, wrap=None, **settings):
        mlp = MLPClassifier(hidden, solver="lbfgs", max_iter=25, random_state=seed, **settings)
        y = np.random.default_rng(seed).permutation(len(X)) % classes
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return (mlp if wrap is None else wrap(mlp)).fit(X, y)

    return fit
