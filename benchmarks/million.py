"""A linear model on a million rows of 50 columns, beside its own predict."""

import numpy as np
import pandas as pd
from harness import fastest, heading, line, predict_with, weighed
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import standoff
from standoff import Threat


def report(name, model, X, threat):
    standoff.measure(model, X[:2], threat=threat)
    _, result, peak = weighed(lambda: standoff.measure(model, X, threat=threat, n_jobs=1))
    held = sum(np.asarray(value).nbytes for value in vars(result).values())
    exact = result.exact.sum()
    del result
    predict, copy, measure = fastest(
        lambda: predict_with(1, model, X),
        X.copy,
        lambda: standoff.measure(model, X, threat=threat, n_jobs=1),
        seconds=3,
    )
    line(name, f"{exact:,}", predict, copy, measure / predict, held // 10**6, peak // 10**6)


if __name__ == "__main__":
    X, y = make_classification(1_000_000, 50, n_informative=30, random_state=0)
    X = np.ascontiguousarray(X)
    bare = LogisticRegression().fit(X[:20_000], y[:20_000])
    frame = pd.DataFrame(X).add_prefix("c")
    piped = make_pipeline(StandardScaler(), LogisticRegression()).fit(frame[:20_000], y[:20_000])
    box = X.min(), X.max()
    heading(
        "Case",
        "Exact",
        "`predict`, s",
        "Copy, s",
        "`measure` / `predict`",
        "Result, MB",
        "Peak, MB",
    )
    for norm in ("l2", "l0"):
        report(norm, bare, X, Threat(norm))
    report("l2, with bounds", bare, X, Threat(bounds=box))
    report("l2, a scaler and a DataFrame", piped, frame, Threat())
