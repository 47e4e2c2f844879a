"""What a row costs under a budget that is far from its distance, beside an exact 1-NN row."""

import numpy as np
from datasets import load
from harness import arguments, fastest, heading, line, neighbours

import standoff


def report(name, given):
    split = load(given.data, name)
    lone, X = neighbours(split), split.X[: given.rows]
    typical = np.median(standoff.measure(lone, X).upper)
    for k in (3, 5, 9):
        model = neighbours(split, k)
        exact, small, large = fastest(
            lambda: standoff.measure(lone, X, n_jobs=1),
            lambda model=model: standoff.measure(model, X, budget=typical / 5, n_jobs=1),
            lambda model=model: standoff.measure(model, X, budget=typical * 5, n_jobs=1),
            seconds=2,
        )
        line(name, k, small / exact, large / exact)


if __name__ == "__main__":
    given = arguments(__doc__, ["letter", "pendigits", "satimage", "usps", "mnist"], 500)
    heading("Data", "K", "At a fifth of the median distance", "At five times it")
    for name in given.sets:
        report(name, given)
