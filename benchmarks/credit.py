"""Adult from raw strings, under rules that an applicant could follow."""

import io

import numpy as np
import pandas as pd
from datasets import adult, credit_encoder, credit_threat
from harness import arguments, heading, line, predict_with, timed
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import standoff

MODELS = {
    "logistic": LogisticRegression(max_iter=1000),
    "1-NN": KNeighborsClassifier(1),
    "5-NN": KNeighborsClassifier(5),
}


def valid_flips(result, model, X_train):
    """Count the witnesses that, after a trip through CSV, obey every rule and flip the model."""
    before, threat = result.X, result.threat
    after = pd.read_csv(io.StringIO(result.witness.to_csv()), index_col=0)
    valid = (model.predict(after) != result.label) & (after.age >= before.age)
    valid &= (after[list(threat.frozen)] == before[list(threat.frozen)]).all(axis=1)
    for name, column in after.items():
        if name in threat.integer:
            valid &= column.dtype.kind == "i" and column.between(
                *threat.bounds.get(name, (-np.inf, np.inf))
            )
        else:
            valid &= column.isin(X_train[name])
    return valid.sum()


def report(name, split, rows):
    model = make_pipeline(credit_encoder(split.X_train), MODELS[name])
    model.fit(split.X_train, split.y_train)
    X, threat = split.X if name == "logistic" else split.X[:rows], credit_threat(split.X_train)
    standoff.measure(model, X[:2], threat=threat)
    seconds, result = timed(lambda: standoff.measure(model, X, threat=threat, n_jobs=1))
    line(
        name,
        len(X),
        result.exact.sum(),
        valid_flips(result, model, split.X_train),
        standoff.check(result, model).proved,
        1e3 * seconds / len(X),
        round(seconds / timed(lambda: predict_with(1, model, X))[0]),
    )


if __name__ == "__main__":
    given = arguments(__doc__, list(MODELS), 200)
    split = adult(given.data)
    heading("Model", "Rows", "Exact", "Valid flips", "Re-proved", "Mean ms a row", "In `predict`s")
    for name in given.sets:
        report(name, split, given.rows)
