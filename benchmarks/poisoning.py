"""The fewest added rows that flip test rows which the model gets right.

A case that starts with "partitions" gives a `PartitionEnsemble`'s certified accuracy instead.
"""

import datasets
import numpy as np
from harness import heading, line, timed
from study_data import parts
from study_models import chosen_cases, fitted, learner

import standoff

# Model, data, rows; for texts also their class, the most words, and the one label to inject.
CASES = ["filter:sms:100:ham", "filter:sms:100:spam", "5-nn:pendigits:100"]
# Learner, data, partitions, and the rows to attack.
CASES += ["partitions:kernel-ridge:mnist:500:1"]
ADDED = (50, 100, 200)


def run(folder, kind, name, rows, label=None, length=None, injected=None):
    train, _, (X, y) = parts(folder, name)
    model = fitted(kind, name, train)
    right = np.flatnonzero((model.predict(X) == y) & (label is None or y == label))[: int(rows)]
    X = [X[row] for row in right] if isinstance(X, list) else X[right]
    threat = None if label else standoff.Threat(bounds=(train[0].min(0), train[0].max(0)))
    options = {"threat": threat, "label": injected, "length": length and int(length)}
    seconds, result = timed(lambda: standoff.poison(model, *train, X, **options))
    standoff.check(result, model, train=train)
    medians = (f"{np.median(ends):g}" for ends in (result.lower, result.upper))
    limits = (label or "any", result.length or "", injected or "any")
    line(
        kind,
        name,
        *limits,
        len(result),
        *medians,
        f"{result.exact.mean():.0%}",
        result.queries.mean(),
        seconds,
    )


def run_partitions(folder, kind, name, partitions, attacked):
    """Bound every test row. Then attack the first ones, which costs a few refits each."""
    X_train, y_train, X, y = datasets.load(folder, name)
    model = standoff.PartitionEnsemble(learner(kind, name), int(partitions))
    fitting, _ = timed(lambda: model.fit(X_train, y_train))
    bounding, result = timed(lambda: standoff.poison(model, X_train, y_train, X, y, refits=0))
    lower = np.where(result.label == y, result.lower, 0)
    shares = (f"{np.mean(lower > added):.2%}" for added in (0, *ADDED))
    line(kind, name, partitions, *shares, f"{np.median(lower):g}", fitting, bounding)
    if int(attacked):
        rows, threat = X[: int(attacked)], standoff.Threat(bounds=(X.min(), X.max()))
        seconds, found = timed(
            lambda: standoff.poison(model, X_train, y_train, rows, threat=threat, refits=1)
        )
        print(f"\nAttacked in {seconds:.0f} s: lower {found.lower}, upper {found.upper}\n")


if __name__ == "__main__":
    folder, cases = chosen_cases(__doc__, CASES)
    heading(
        *("Model", "Data", "Class", "Words", "Injected as", "Rows", "Median lower", "Median upper"),
        *("Exact", "Refits a row", "Seconds"),
    )
    for case in (case for case in cases if case[0] != "partitions"):
        run(folder, *case)
    heading(
        *("Learner", "Data", "Partitions", "Clean", *(f"Proven against {n}" for n in ADDED)),
        *("Median lower", "Seconds to fit", "Seconds to bound"),
    )
    for case in (case for case in cases if case[0] == "partitions"):
        run_partitions(folder, *case[1:])
