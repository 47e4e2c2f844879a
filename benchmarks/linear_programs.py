"""1-NN under L-infinity and L1, beside one HiGHS program for each rival that screening leaves."""

import time

import numpy as np
from datasets import load
from harness import arguments, heading, line, neighbours, timed, tolerance
from scipy import sparse
from scipy.optimize import linprog

import standoff

SETS = ["letter", "pendigits", "satimage", "diabetes", "australian", "usps", "mnist"]
PEER_ROWS, PEER_SECONDS = 10, 20.0


def project_on_halfspace(normals, gaps, norm):
    """Solve one rival's program, with the change split into its rises and falls for L1."""
    width = normals.shape[1]
    if norm == "l1":
        return linprog(np.ones(2 * width), np.hstack([-normals, normals]), -gaps).fun
    # The largest t with normals @ u >= t * gaps and |u| <= 1 is one over the size.
    rows, cost = sparse.csr_array(np.column_stack([-normals, gaps])), np.append(np.zeros(width), -1)
    limits = [(-1, 1)] * width + [(0, 1e9)]
    return 1 / -linprog(cost, rows, np.zeros(len(gaps)), bounds=limits).fun


def by_highs(split, x, label, norm):
    """Return the distance, or None past the time limit. It screens and sorts as the paper does."""
    deadline, dual = time.perf_counter() + PEER_SECONDS, 1 if norm == "linf" else np.inf
    halves = np.sum((split.X_train - x) ** 2, axis=1) / 2
    own, rivals = np.flatnonzero(split.y_train == label), np.flatnonzero(split.y_train != label)

    def pair_bounds(rival, rows):
        normals, gaps = split.X_train[rival] - split.X_train[rows], halves[rival] - halves[rows]
        return normals, gaps, gaps / np.linalg.norm(normals, dual, axis=-1).clip(1e-300)

    guards, best = own[np.argsort(halves[own])[:8]], np.inf
    bounds = np.max([pair_bounds(rivals, guard)[2] for guard in guards], axis=0)
    for place in np.argsort(bounds):
        if bounds[place] >= best:
            break
        if time.perf_counter() > deadline:
            return None
        normals, gaps, each = pair_bounds(rivals[place], own)
        if each.max() <= 0:
            return 0.0
        if each.max() < best:
            best = min(best, project_on_halfspace(normals[each > -best], gaps[each > -best], norm))
    return best


def report(name, split, norm, rows):
    result = standoff.measure(neighbours(split), split.X[:rows], threat=norm, n_jobs=1)
    peer_times = []
    for row in range(PEER_ROWS):
        seconds, size = timed(lambda r=row: by_highs(split, split.X[r], result.label[r], norm))
        assert size is None or result.lower[row] - tolerance(size) <= size
        assert size is None or size <= result.upper[row] + tolerance(size)
        peer_times.append(seconds)
        if sum(peer_times) > 2 * PEER_SECONDS:
            break
    peer, ours = np.median(peer_times), np.median(result.seconds[: len(peer_times)])
    over = "over " * bool(peer > PEER_SECONDS)
    line(
        name,
        norm,
        f"{result.exact.sum()}/{len(result)}",
        np.median(result.seconds) * 1e3,
        f"{over}{peer * 1e3:,.0f}",
        f"{over}{peer / ours:,.0f}",
    )


if __name__ == "__main__":
    given = arguments(__doc__, SETS, 200)
    heading("Data", "Norm", "Exact", "Median ms", "HiGHS, median ms", "HiGHS / ours, same rows")
    for name in given.sets:
        split = load(given.data, name)
        for norm in ("linf", "l1"):
            report(name, split, norm, given.rows)
