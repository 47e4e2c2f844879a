"""All of MNIST's test rows: time and memory, and how the time grows with the training rows."""

from datasets import Split, load
from harness import arguments, fastest, heading, line, neighbours, weighed

import standoff


def whole_set(split, rows):
    model, X = neighbours(split), split.X[:rows]
    standoff.measure(model, X[:2])
    seconds, result, peak = weighed(lambda: standoff.measure(model, X, split.y[:rows], n_jobs=2))
    extra = peak - result.witness.nbytes
    heading("Rows", "Exact", "Seconds, two threads", "MB beyond model, data and witnesses")
    line(len(X), result.exact.sum(), seconds, extra // 10**6)


def growth(split):
    tenth = len(split.y_train) // 10
    small = neighbours(Split(split.X_train[:tenth], split.y_train[:tenth], split.X, split.y))
    large, X = neighbours(split), split.X[:1000]
    few, many = fastest(
        lambda: standoff.measure(small, X, n_jobs=1), lambda: standoff.measure(large, X, n_jobs=1)
    )
    heading(f"{tenth:,} training rows, s", f"{len(split.y_train):,} training rows, s", "Ratio")
    line(few, many, many / few)


if __name__ == "__main__":
    given = arguments(__doc__, ["mnist"], 10_000)
    for name in given.sets:
        split = load(given.data, name)
        whole_set(split, given.rows)
        growth(split)
