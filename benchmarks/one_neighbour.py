"""1-NN under L2: whether the answers are right, and their cost beside the model's own predict."""

import os

from datasets import load
from harness import (
    arguments,
    fastest,
    heading,
    line,
    neighbours,
    predict_with,
    reference_rows,
    tolerance,
)

import standoff

SETS = ["letter", "pendigits", "satimage", "usps", "mnist", "fashion"]


def report(name, given):
    split = load(given.data, name)
    model, X = neighbours(split), split.X[: given.rows]
    result = standoff.measure(model, X)
    theirs = reference_rows(given.reference, name, 1)
    agree = sum(
        abs(ends[row.row] - row.upper) <= tolerance(row.upper)
        for row in theirs.itertuples()
        for ends in (result.lower, result.upper)
    )
    predict, measure, predict_two, measure_two, check_two = fastest(
        lambda: predict_with(1, model, X),
        lambda: standoff.measure(model, X, n_jobs=1),
        lambda: predict_with(2, model, X),
        lambda: standoff.measure(model, X, n_jobs=2),
        lambda: standoff.check(result, model, strict=True),
    )
    proofs = result._certificates
    line(
        name,
        f"{result.exact.sum()}/{len(X)}",
        f"{agree // 2}/{len(theirs)}",
        f"{predict * 1e3:,.1f}",
        measure / predict,
        measure_two / predict_two,
        measure / measure_two,
        check_two / measure_two,
        (proofs.steps.nbytes + proofs.weights.nbytes) // len(X),
    )


if __name__ == "__main__":
    given = arguments(__doc__, SETS, 1000, reference=True)
    if hasattr(os, "sched_setaffinity"):  # `check` uses every core that it may
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    heading(
        "Data",
        "Exact",
        "As the paper's code",
        "`predict`, ms",
        "`measure` / `predict`",
        "The same, two threads",
        "Two threads' gain",
        "`check` / `measure`",
        "Proof, bytes a row",
    )
    for name in given.sets:
        report(name, given)
