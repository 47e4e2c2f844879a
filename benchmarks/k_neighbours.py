"""K > 1 under L2 at one second a row: the share that close, beside the paper's brackets."""

import numpy as np
from datasets import load
from harness import arguments, heading, line, neighbours, reference_rows, tolerance

import standoff

SETS = ["letter", "pendigits", "satimage", "diabetes", "australian", "usps", "mnist"]


def report(name, split, k, given):
    model = neighbours(split, k)
    result = standoff.measure(model, split.X[: given.rows], n_jobs=2)
    theirs = reference_rows(given.reference, name, k)
    inside = sum(
        result.lower[row.row] >= row.lower - tolerance(row.lower)
        and result.upper[row.row] <= row.upper + tolerance(row.upper)
        for row in theirs.itertuples()
    )
    ratios = np.where(result.exact, 1.0, result.lower / np.maximum(result.upper, 1e-300))
    line(
        name,
        k,
        f"{result.exact.mean():.1%}",
        f"{np.median(ratios):.3f}",
        f"{ratios.min():.3f}",
        np.median(result.seconds) * 1e3,
        f"{inside}/{len(theirs)}",
        f"{standoff.check(result, model).proved / len(result):.1%}",
    )


if __name__ == "__main__":
    given = arguments(__doc__, SETS, 200, reference=True)
    heading(
        "Data",
        "K",
        "Exact",
        "`lower / upper`, median",
        "Least",
        "Median ms",
        "Inside the paper's bracket",
        "Re-proved by `check`",
    )
    for name in given.sets:
        split = load(given.data, name)
        for k in (3, 5, 9):
            report(name, split, k, given)
