"""Small training sets for the studies of training, in each kind of container."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def clouds(rows, seed=0, width=6, gap=1.2):
    random = np.random.default_rng(seed)
    y = np.arange(rows) % 2
    return random.normal(size=(rows, width)) + gap * y[:, None], y


def brittle(rows, seed=0):
    """The first column has a wide, slightly noisy gap. The second has a perfect but tiny one."""
    random = np.random.default_rng(seed)
    y = np.arange(rows) % 2
    X = np.column_stack([random.normal(4 * y, 0.7), random.normal(0.1 * y, 0.005)])
    return X, y


def applicants(rows, seed=0):
    random = np.random.default_rng(seed)
    y = np.where(np.arange(rows) % 2, "yes", "no")
    good = y == "yes"
    X = pd.DataFrame(
        {
            "age": random.integers(20, 50, rows) + 15 * good,
            "job": np.where(random.random(rows) < 0.2 + 0.6 * good, "clerk", "cook"),
            "pay": np.where(np.arange(rows) % 11, random.normal(3 + good, 0.5), np.nan),
        },
        index=1000 + np.arange(rows),
    )
    return X, y


def encoded(classifier):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((numbers, ["age", "pay"]), (OneHotEncoder(), ["job"]))
    return make_pipeline(columns, classifier)


def messages(rows, seed=0):
    """Each class has its own common words, and a long tail of rare ones."""
    random = np.random.default_rng(seed)
    y = np.where(np.arange(rows) % 3, "ham", "spam")
    chances = 1 / np.arange(1, 151)

    def words(stem, count):
        return [f"{stem}{k}" for k in random.choice(150, count, p=chances / chances.sum())]

    return [" ".join(words(label, 7) + words("any", 8)) for label in y], y


def joined(X, more):
    """Join rows as a user would."""
    if isinstance(X, list):
        return X + more
    if isinstance(X, pd.DataFrame | pd.Series):
        return pd.concat([X, more])
    return sparse.vstack([X, more]) if sparse.issparse(X) else np.concatenate([X, more])


def refitted(model, X, y, X_added, y_added):
    return clone(model).fit(joined(X, X_added), np.concatenate([y, y_added]))
