"""K=3 beyond the plain Euclidean vote, at one second a row, beside the triangle inequality alone.

The baseline is the same code with no time to branch. Both bounds are set against one witness.
"""

import warnings

import numpy as np
from datasets import load
from harness import arguments, heading, line
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors, RadiusNeighborsClassifier

import standoff

BOUNDED_L0 = standoff.Threat("l0", bounds=(0, 1))


def cases(split):
    """Yield a name, a model and a threat. The radius holds three rows around a typical one."""
    yield "Manhattan", KNeighborsClassifier(3, p=1), "l2"
    yield "Chebyshev", KNeighborsClassifier(3, metric="chebyshev"), "l2"
    yield "Distance weights", KNeighborsClassifier(3, weights="distance"), "l2"
    third = NearestNeighbors(n_neighbors=3).fit(split.X_train).kneighbors(split.X)[0][:, -1]
    yield "Radius", RadiusNeighborsClassifier(1.001 * np.median(third), outlier_label=-1), "l2"
    yield "Euclidean, under L0", KNeighborsClassifier(3), BOUNDED_L0


def untied(split):
    """Move each value by under half a step of the data, so that no two rows share one."""
    random, step = np.random.default_rng(0), np.diff(np.unique(split.X_train[:, 0])).min()
    return [X + random.uniform(-step, step, X.shape) / 2 for X in (split.X_train, split.X)]


def median_ratio(lower, upper):
    return f"{np.median(np.divide(lower, upper, np.ones(len(lower)), where=lower < upper)):.3f}"


def report(name, kind, model, X, threat):
    standoff.measure(model, X[:1], threat=threat, timeout=0.01)  # compiles
    baseline = standoff.measure(model, X, threat=threat, timeout=1e-9)
    result = standoff.measure(model, X, threat=threat)
    out_of_time = np.array([note.startswith("Time ran out") for note in result.note])
    line(
        name,
        kind,
        median_ratio(baseline.lower, result.upper),
        median_ratio(result.lower, result.upper),
        f"{result.exact.mean():.0%}",
        f"{(~result.exact & ~out_of_time).mean():.0%}",
        f"{out_of_time.mean():.0%}",
        np.median(result.seconds) * 1e3,
        f"{standoff.check(result, model).proved}/{np.sum(result.lower > 0)}",
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Outlier label")
    given = arguments(__doc__, ["letter", "pendigits"], 100)
    heading(
        "Data",
        "Model",
        "Median `lower / upper`, no branching",
        "With it",
        "Exact",
        "Open by a tie",
        "Out of time",
        "Median ms",
        "Re-proved by `check`",
    )
    for name in given.sets:
        split = load(given.data, name)
        for kind, model, threat in cases(split):
            model.fit(split.X_train, split.y_train)
            report(name, kind, model, split.X[: given.rows], threat)
        X_train, X = untied(split)
        model = KNeighborsClassifier(3, metric="chebyshev").fit(X_train, split.y_train)
        report(name, "Chebyshev, with noise that ends the ties", model, X[: given.rows], "l2")
