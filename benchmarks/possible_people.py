"""Adult with education linked to its number and ordered, beside the same threat without that."""

from dataclasses import replace

from datasets import adult, credit_encoder, credit_threat
from harness import arguments, fastest, heading, line
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import standoff

MODELS = {"logistic": LogisticRegression(max_iter=1000), "LightGBM": LGBMClassifier(verbose=-1)}
LINK = ["education", "education-num"]


def threats(X_train):
    """Both let education move. Under the second, it can only rise, by steps that cost 1."""
    given, years = credit_threat(X_train, "l1"), X_train["education-num"]
    plain = replace(
        given,
        frozen=set(given.frozen) - set(LINK),
        bounds=given.bounds | {years.name: (years.min(), years.max())},
        scale=given.scale | {years.name: years.std()},
    )
    order = {"education": X_train.sort_values(years.name).education.unique()}
    return plain, replace(plain, linked=[LINK], ordered=order, increase_only=["age", "education"])


def possible(result, X_train):
    known = X_train[LINK].drop_duplicates()
    return len(result.witness[result.upper < float("inf")].merge(known))


def report(name, split, rows):
    model = make_pipeline(credit_encoder(split.X_train), MODELS[name])
    model.fit(split.X_train, split.y_train)
    jobs = [
        lambda threat=threat: standoff.measure(model, split.X[:rows], threat=threat, n_jobs=1)
        for threat in threats(split.X_train)
    ]
    results, seconds = [job() for job in jobs], fastest(*jobs)
    for rules, result, own in zip(("without", "with"), results, seconds, strict=True):
        counts = (
            result.exact.sum(),
            possible(result, split.X_train),
            standoff.check(result, model).proved,
        )
        line(name, rules, rows, *counts, 1e3 * own / rows, own / seconds[0])


if __name__ == "__main__":
    given = arguments(__doc__, list(MODELS), 1000)
    split = adult(given.data)
    heading("Model", "Link", "Rows", "Exact", "Possible people", "Re-proved", "Ms a row", "Time")
    for name in given.sets:
        report(name, split, given.rows)
