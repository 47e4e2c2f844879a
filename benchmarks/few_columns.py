"""K-NN on a few normal columns: how the cost grows with the training rows.

"Clean" labels are the sign of the first column, so most rows lie deep inside their class. "Noisy"
labels add a normal error of 0.5 to it first, so the classes overlap.
"""

import argparse

import numpy as np
from harness import heading, line, timed
from sklearn.neighbors import KNeighborsClassifier

import standoff

NOISES = {"clean": 0.0, "noisy": 0.5}


def problem(count, width, noise, k, rows):
    random = np.random.default_rng([count, width])
    points = random.normal(size=(count, width))
    labels = points[:, 0] + noise * random.normal(size=count) > 0
    X = np.random.default_rng(width).normal(size=(rows, width))
    return KNeighborsClassifier(k).fit(points, labels), X


def report(labels, width, k, given):
    seconds = []
    for count in (given.stored // 10, given.stored):
        model, X = problem(count, width, NOISES[labels], k, given.rows)
        taken, result = timed(lambda model=model, X=X: standoff.measure(model, X, n_jobs=2))
        seconds.append(taken)
    checking, report = timed(lambda: standoff.check(result, model, strict=True))
    proofs = result._certificates
    line(
        labels,
        width,
        k,
        f"{result.exact.sum()}/{len(X)}",
        *seconds,
        seconds[1] / seconds[0],
        checking,
        report.proved,
        (proofs.steps.nbytes + proofs.weights.nbytes) // len(X),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, default=1_000_000, help="training rows")
    parser.add_argument("--rows", type=int, default=1000, help="test rows")
    parser.add_argument("--columns", type=int, nargs="+", default=[2, 3])
    given = parser.parse_args()
    model, X = problem(20_000, 2, 0.0, 1, 2)
    standoff.check(standoff.measure(model, X), model)  # loads the compiled code
    heading(
        "Labels",
        "Columns",
        "K",
        "Exact",
        f"{given.stored // 10:,} stored, s",
        f"{given.stored:,} stored, s",
        "Ratio",
        "`check`, s",
        "Re-proved",
        "Proof, bytes a row",
    )
    for labels in NOISES:
        for width in given.columns:
            for k in (1, 5):
                report(labels, width, k, given)
