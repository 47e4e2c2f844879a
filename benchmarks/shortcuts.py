"""The paper's findings for 1-NN: how sparse the dual is, and what screening and sorting save."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
from datasets import load
from harness import arguments, heading, line, neighbours

import standoff
from standoff._families.neighbors.form import LEAF
from standoff._families.neighbors.solve import screens, solver
from standoff._families.neighbors.solve.screening import choose_screening_points
from standoff._families.neighbors.solve.state import new_search

SETS = ["letter", "pendigits", "satimage", "usps", "mnist", "fashion"]
SLOW_ROWS = 20  # without its shortcuts, one row can take seconds


def core_sizes(steps):
    """List how many dual variables are not zero in each core of a proof."""
    sizes, at = [], 1 + steps[0]
    while at < len(steps):
        cores, at = max(0, LEAF - steps[at]), at + 1
        for _ in range(cores):
            sizes.append(steps[at])
            at += 1 + 2 * steps[at]
    return sizes


def seconds(model, X, screening=True, sorts=True):
    """Return the time that the rows took, the one-off reading of the model apart."""

    def choose_none(nearest, products, centred, labels):
        choose_screening_points(nearest, products, centred, labels)
        products.starts[:] = 0

    def changed_search(*given):
        search = new_search(*given)
        pool = search.pool._replace(pair_points=search.pool.pair_points[: None if screening else 0])
        return search._replace(tree=search.tree._replace(sorts=sorts), pool=pool)

    with ExitStack() as stack:
        stack.enter_context(patch.object(solver, "new_search", changed_search))
        if not screening:
            stack.enter_context(patch.object(screens, "choose_screening_points", choose_none))
        result = standoff.measure(model, X, n_jobs=1, timeout=None)
    assert result.exact.all()
    return result.seconds.sum()


def report(name, given):
    split = load(given.data, name)
    model, X = neighbours(split), split.X[: given.rows]
    result = standoff.measure(model, X)
    cores = [core_sizes(steps) for steps, _ in result._certificates.of(np.arange(len(X)))]
    variables = [np.sum(split.y_train == label) for label in result.label]
    whole = min(seconds(model, X[:SLOW_ROWS]) for _ in range(3))
    line(
        name,
        f"{np.mean(variables):,.0f}",
        np.mean([max(sizes, default=0) for sizes in cores]),
        np.mean([len(sizes) for sizes in cores]),
        seconds(model, X[:SLOW_ROWS], screening=False) / whole,
        seconds(model, X[:SLOW_ROWS], sorts=False) / whole,
        seconds(model, X[:SLOW_ROWS], screening=False, sorts=False) / whole,
    )


if __name__ == "__main__":
    given = arguments(__doc__, SETS, 200)
    heading(
        "Data",
        "Dual variables",
        "Not zero, in the largest dual",
        "Target points left by the screen",
        "Cost without screening",
        "Without sorting",
        "Without either",
    )
    for name in given.sets:
        report(name, given)
