"""Each regressor beside the like classifier, on the same rows: CPU time, and the share exact.

The classifier learns whether the value is above its median. The regressor is measured with that
threshold, and with a tolerance of half the values' standard deviation. It needs no data files.
"""

import time
import warnings

import numpy as np
from harness import heading, line
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from xgboost import XGBClassifier, XGBRegressor

import standoff

BOOSTED = {"n_estimators": 100, "max_depth": 4, "n_jobs": 1}
FOREST = {"n_estimators": 20, "max_depth": 6, "random_state": 0}
NETWORK = {
    "hidden_layer_sizes": (16, 16),
    "learning_rate_init": 0.01,
    "max_iter": 60,
    "random_state": 0,
}
# A classifier, a regressor, and the number of rows.
PAIRS = {
    "Ridge": (LogisticRegression(), Ridge(), 200_000),
    "Poisson": (LogisticRegression(), PoissonRegressor(alpha=0.01), 200_000),
    "Forest": (RandomForestClassifier(**FOREST), RandomForestRegressor(**FOREST), 200),
    "XGBoost": (XGBClassifier(**BOOSTED), XGBRegressor(**BOOSTED), 100),
    "LightGBM": (LGBMClassifier(**BOOSTED, verbose=-1), LGBMRegressor(**BOOSTED, verbose=-1), 100),
    "Network": (MLPClassifier(**NETWORK), MLPRegressor(**NETWORK), 30),
    "1-NN": (KNeighborsClassifier(1), KNeighborsRegressor(1), 500),
    "5-NN": (KNeighborsClassifier(5), KNeighborsRegressor(5), 30),
}


def measured(model, rows, **flip):
    """Return the CPU seconds per row, the share exact, and the median of `lower / upper`."""
    standoff.measure(model, rows[:2], n_jobs=1, **flip)  # compiles
    started = time.process_time()
    result = standoff.measure(model, rows, n_jobs=1, **flip)
    seconds = (time.process_time() - started) / len(rows)
    return seconds, result.exact.mean(), float(np.median(result.lower / result.upper))


def main():
    warnings.simplefilter("ignore")
    (X, y), (rows, _) = (make_friedman1(n, noise=1, random_state=n) for n in (2000, 200_000))
    y += 1 - y.min()  # for the log link
    heading("Model", "Flip", "ms a row", "Times the classifier's", "Exact", "Median lower / upper")
    for name, (classifier, regressor, count) in PAIRS.items():
        classifier.fit(X, y >= np.median(y))
        regressor.fit(X, y)
        runs = {
            "class": measured(classifier, rows[:count]),
            "threshold": measured(regressor, rows[:count], threshold=np.median(y)),
            "tolerance": measured(regressor, rows[:count], tolerance=y.std() / 2),
        }
        for flip, (seconds, exact, ratio) in runs.items():
            line(name, flip, 1e3 * seconds, seconds / runs["class"][0], f"{exact:.1%}", ratio)


if __name__ == "__main__":
    main()
