"""The fewest added rows that flip test rows which the model gets right."""

import numpy as np
from harness import heading, line, timed
from study_data import parts
from study_models import chosen_cases, fitted

import standoff

# Model, data, rows; for texts also their class, the most words, and the one label to inject.
CASES = ["filter:sms:100:ham", "filter:sms:100:spam", "5-nn:pendigits:100"]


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


if __name__ == "__main__":
    folder, cases = chosen_cases(__doc__, CASES)
    heading(
        *("Model", "Data", "Class", "Words", "Injected as", "Rows", "Median lower", "Median upper"),
        *("Exact", "Refits a row", "Seconds"),
    )
    for case in cases:
        run(folder, *case)
