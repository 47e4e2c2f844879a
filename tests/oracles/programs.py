"""The least change in a polyhedron, by general solvers: Clarabel for L2, HiGHS for the others."""

import clarabel
import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def project_on_halfspace(normals, gaps, norm, low, high):
    """Minimise `||d||` with `normals @ d >= gaps` and `low <= d <= high`. Infinite if none."""
    lengths = np.linalg.norm(normals, axis=1)
    if (gaps[lengths == 0] > 0).any():
        return np.inf
    normals, gaps = (normals / np.maximum(lengths, 1e-300)[:, None])[lengths > 0], gaps[lengths > 0]
    gaps = gaps / lengths[lengths > 0]
    if (gaps <= 0).all():
        return 0.0
    return (_quadratic if norm == "l2" else _linear)(normals, gaps, norm, low, high)


def _quadratic(normals, gaps, norm, low, high):
    eye = np.eye(len(low))
    rows = np.vstack([-normals, eye[np.isfinite(high)], -eye[np.isfinite(low)]])
    limits = np.concatenate([-gaps, high[np.isfinite(high)], -low[np.isfinite(low)]])
    cone = [clarabel.NonnegativeConeT(len(limits))]
    problem = (sparse.csc_matrix(eye), np.zeros(len(low)), sparse.csc_matrix(rows), limits, cone)
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-12
    for settings.max_step_fraction in (0.99, 0.8, 0.5):  # long steps sometimes stall
        solution = clarabel.DefaultSolver(*problem, settings).solve()
        change = np.array(solution.x)
        if "Solved" in str(solution.status) and (rows @ change <= limits + 1e-8).all():
            return np.linalg.norm(change)
        if _linear(normals, gaps, "linf", low, high) == np.inf:
            return np.inf
    raise AssertionError(f"The oracle failed: {solution.status}")


def _linear(normals, gaps, norm, low, high):
    width = len(low)
    caps = np.eye(width) if norm == "l1" else np.ones((width, 1))
    extra = caps.shape[1]
    solution = linprog(
        np.append(np.zeros(width), np.ones(extra)),
        np.block(
            [
                [-normals, np.zeros((len(gaps), extra))],
                [np.eye(width), -caps],
                [-np.eye(width), -caps],
            ]
        ),
        np.append(-gaps, np.zeros(2 * width)),
        bounds=[*zip(low, high, strict=True), *[(0, None)] * extra],
        options={"primal_feasibility_tolerance": 1e-10},
    )
    return solution.fun if solution.status == 0 else np.inf
