"""Small random tables, pipelines and threats, and every row that such a threat allows."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)

from standoff import Threat
from tests.oracles.promises import ORDERS, assert_certified

NUMBERS, FLAGS = ["a", "b", "c"], ["red", "green", "blue"]
CATEGORIES = {"job": ["clerk", "cook", "nurse"], "floor": [1, 2, 7]}
MOST = 4  # the numbers run from 0 to this


def pick(random, options):
    return options[random.integers(len(options))]


def fitted(model, X, y):
    with warnings.catch_warnings(action="ignore"):  # of convergence, and of flat columns
        return model.fit(X, y)


def random_table(random, classes, rows=60, jitter=0.0):
    """Whole numbers, text, a number that is a category, and a one-hot group; and labels."""
    X = pd.DataFrame(random.integers(0, MOST + 1, (rows, 3)), columns=NUMBERS)
    for name, values in CATEGORIES.items():
        X[name] = random.permutation(np.resize(values, rows))
    X[FLAGS] = np.eye(3, dtype=int)[random.integers(0, 3, rows)]
    features = pd.get_dummies(X, columns=list(CATEGORIES)).to_numpy(float)
    scores = (features - features.mean(axis=0)) @ random.normal(size=(features.shape[1], classes))
    y = (scores + random.normal(size=scores.shape)).argmax(axis=1)
    y[: 4 * classes] = np.arange(4 * classes) % classes
    if jitter:
        X[NUMBERS] += random.uniform(0, jitter, (rows, 3))
    return X, y


def random_front(random, mixes=True, positive=False, drops=True):
    """Return the steps that turn such a table into numbers."""
    scalers = [MinMaxScaler(), MaxAbsScaler(), "passthrough", StandardScaler(with_mean=False)]
    if not positive:
        scalers += [
            StandardScaler(),
            RobustScaler(),
            make_pipeline(SimpleImputer(), StandardScaler()),
        ]
    if mixes and not positive:
        scalers += [PCA(2, whiten=True), make_union(StandardScaler(), TruncatedSVD(1))]
    encoders = [
        OneHotEncoder(),
        OneHotEncoder(drop="first", sparse_output=False),
        OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=2),
        OrdinalEncoder(),
        make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()),
    ]
    columns = make_column_transformer(
        (pick(random, scalers), NUMBERS),
        (pick(random, encoders), list(CATEGORIES)),
        remainder="passthrough",
    )
    after = [[], [], [VarianceThreshold()], [SelectKBest(k=5)] * drops, [MaxAbsScaler()]]
    return [columns, *pick(random, after)]


def random_rules(random, norm, classes, whole=NUMBERS):
    movers = list(random.permutation([*NUMBERS, "floor"]))
    frozen = [name for name in ("job", "red", movers[2]) if random.random() < 0.25]
    rising, falling = movers[: random.integers(2)], movers[1 : 1 + random.integers(2)]
    scale = pick(random, [None, 3.0, dict(zip(NUMBERS, random.uniform(0.5, 5, 3), strict=True))])
    return Threat(
        norm,
        bounds=dict.fromkeys(NUMBERS, (0, MOST)),
        integer=whole,
        frozen=frozen,
        increase_only=rising,
        decrease_only=falling,
        one_hot=[FLAGS],
        scale=None if norm == "l0" else scale,
        target=random.integers(classes) if random.random() < 0.3 else None,
    )


def allowed_values(row, threat, steps=1):
    """Those of each column, with `steps` per unit in free ones; and those of the one-hot group."""

    def within_rules(name, values):
        if name in threat.frozen:
            return [row[name]]
        values = [v for v in values if name not in threat.increase_only or v >= row[name]]
        return [v for v in values if name not in threat.decrease_only or v <= row[name]]

    def grid(name):
        count = 1 if name in threat.integer else steps
        return np.arange(MOST * count + 1) / count if count else [row[name]]

    columns = [within_rules(name, grid(name)) for name in NUMBERS]
    columns += [within_rules(name, values) for name, values in CATEGORIES.items()]
    flags = [f for f in np.eye(3, dtype=int) if "red" not in threat.frozen or f[0] == row["red"]]
    return columns, flags


def allowed_rows(row, threat, steps=1):
    columns, flags = allowed_values(row, threat, steps)
    rows = [(*values, *flag) for values in product(*columns) for flag in flags]
    return pd.DataFrame(rows, columns=[*NUMBERS, *CATEGORIES, *FLAGS])


def scales(threat):
    scale = threat.scale or 1.0
    return np.array([scale[name] if isinstance(scale, dict) else scale for name in NUMBERS])


def sizes(row, others, threat):
    numbers = abs(others[NUMBERS].to_numpy(float) - row[NUMBERS].to_numpy(float)) / scales(threat)
    swaps = [others[name].to_numpy() != row[name] for name in CATEGORIES]
    swaps.append((others[FLAGS].to_numpy() != row[FLAGS].to_numpy()).any(axis=1))
    return np.linalg.norm(np.column_stack([numbers, *swaps]), ORDERS[threat.norm], axis=1)


def flips(labels, own, threat):
    return (labels != own) & (threat.target is None or labels == threat.target)


def least_flip(model, row, label, threat, steps=1):
    """The least size among the allowed rows that the model's own `predict` flips."""
    others = allowed_rows(row, threat, steps)
    return sizes(row, others, threat)[flips(model.predict(others), label, threat)].min(
        initial=np.inf
    )


def assert_valid(result, model):
    """Each witness obeys every rule, flips the model, and is at the distance `upper`."""
    threat, found = result.threat, np.isfinite(result.upper)
    np.testing.assert_array_equal(model.predict(result.X), result.label)
    assert flips(model.predict(result.witness), result.label, threat)[found].all()
    for place in np.flatnonzero(found):
        row, witness = result.X.iloc[place], result.witness.iloc[[place]]
        free = [name for name in NUMBERS if name not in threat.integer]
        (columns, flags), own = allowed_values(row, threat), witness.iloc[0]
        for name, values in zip([*NUMBERS, *CATEGORIES], columns, strict=True):
            assert name in free or own[name] in values
        assert [own[name] for name in FLAGS] in [list(flag) for flag in flags]
        for name in free:
            low = row[name] if name in threat.frozen + threat.increase_only else 0
            high = row[name] if name in threat.frozen + threat.decrease_only else MOST
            assert low <= witness[name].item() <= high
        np.testing.assert_allclose(sizes(row, witness, threat), result.upper[place], rtol=1e-12)
    assert_certified(result, model)
