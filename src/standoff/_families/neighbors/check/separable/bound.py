"""Re-proving a bound for distances that come apart by column: its candidates, then its trees."""

import numpy as np

from standoff._core.structs import read_only
from standoff._core.threat import NORM_ORDERS
from standoff._domains.rules import NORM_CODES
from standoff._families.neighbors.check.separable.claim import Claim
from standoff._families.neighbors.check.separable.tree import tree_holds
from standoff._families.neighbors.separable import (
    LARGEST,
    MOST_TERMS,
    SMALLEST,
    SeparableDistances,
    goals,
)
from standoff._search.certificates import Proof
from standoff._search.task import UNKNOWN, Task

_UP = 1 + 1e-12  # covers the rounding of a norm, or of a product


def separable_holds(
    separable: SeparableDistances,
    task: Task,
    distances: np.ndarray,
    lower: float,
    in_range: float,
    proof: Proof,
) -> bool:
    """Say whether no change under `lower` flips a task's one row.

    `distances` are from it to every training point. Past the radius `in_range` they may overflow.
    """
    form, (steps, weights) = separable.form, proof
    points, count = steps[1 : 1 + max(int(steps[0]), 0)], len(form.labels)
    if not (np.isfinite(weights).all() and ((points >= 0) & (points < count)).all()):
        return False
    box, radius, moved = _within(separable, task, lower)
    reach = abs(box).max(axis=0)
    longest = distances.max() + np.linalg.norm(separable.gains * reach, form.order)
    extent = np.linalg.norm(reach / separable.scale) if task.norm == "l0" else radius
    if not (longest <= LARGEST and radius <= LARGEST * _UP and extent <= in_range):
        return False
    spread, error = separable.errors(task.rows[0], reach, longest)
    moved, k = moved + spread, form.n_neighbors
    taus = np.array([form.radius, form.radius])
    if k:
        taus = np.maximum(np.partition(distances, k - 1)[k - 1] + np.array([-moved, moved]), 0)
    is_listed = np.bincount(points, minlength=count)
    if is_listed.max() > 1 or (distances[is_listed == 0] - moved <= taus[1]).any():
        return False

    features, label = form.inputs.features(task.rows)[0], int(task.labels[0])
    step_at, weight_at, depth = 1 + len(points), 0, len(weights)
    for slope, offset in goals(form, task):
        labels, leads = form.labels[points].astype(np.int64), np.empty(0)
        is_rival = labels != label if task.target == UNKNOWN else labels == task.target
        if form.values is not None:
            is_rival[:] = True
            labels, values = np.zeros_like(labels), slope * form.values[points]
            leads = values + offset + form.mean_error * (abs(values) + abs(offset)) + 1e-300
        low, high = separable.ranges(box, len(points))
        claim = Claim(
            order=float(form.order),
            centres=separable.centres(features, points),
            gains=separable.gains,
            least_tau=taus[0] ** form.power,
            most_tau=taus[1] ** form.power,
            error=error,
            longest=max(longest, taus[1]) ** form.power,
            norm=NORM_CODES[task.norm],
            scale=separable.scale,
            integer=separable.integer,
            budget=(radius**2 if task.norm == "l2" else radius) * _UP,
            n_neighbors=k,
            weighted=form.weighted,
            ties_to_first=form.ties_to_first,
            outlier_flips=any(c != label and task.target in (UNKNOWN, c) for c in form.outliers),
            label=label,
            target=int(task.target),
            labels=labels,
            leads=leads,
            by_lead=np.argsort(-leads),
            tallies=np.empty((2, len(form.classes))),
            low=low,
            high=high,
            split=np.empty(depth, np.int64),
            other_half=np.empty((depth, 4)),
            undecided=np.bincount(labels, minlength=len(form.classes)),
            members=np.empty(len(points), np.int64),
            steps=read_only(steps, np.int64),
            weights=read_only(weights),
            points=np.empty(MOST_TERMS, np.int64),
            facets=np.empty(MOST_TERMS, np.int64),
            factors=np.empty(MOST_TERMS),
            faces=np.empty((3, 2 * len(reach))),
            rivals=np.flatnonzero(is_rival),
            ruled_out=np.empty(len(points), np.int64),
            probed=np.empty((depth, 2), np.int64),
            rival_count=int(is_rival.sum()),
            step_at=step_at,
            weight_at=weight_at,
        )
        holds, step_at, weight_at = tree_holds(claim)
        if not holds:
            return False
    return True


def _within(
    separable: SeparableDistances, task: Task, lower: float
) -> tuple[np.ndarray, float, float]:
    """Return a box and a radius around every change under `lower`, and how far distances move."""
    box, scale, gains = separable.limits(task), separable.scale, separable.gains
    order, threat_order = separable.form.order, NORM_ORDERS[task.norm]
    reach = abs(box).max(axis=0)
    corner = float(np.linalg.norm(reach / scale, threat_order))
    if task.norm == "l0":
        radius = max(min(np.ceil(lower) - 1, corner), 0.0)
        moves = np.sort(gains * reach)[len(gains) - int(radius) :]
        return box, radius, float(np.linalg.norm(np.append(moves, 0), order)) * _UP
    radius = max(min(lower, corner * _UP), SMALLEST)
    limit = radius * scale * _UP
    limit = np.where(separable.integer, np.floor(limit), limit)
    # Hölder's inequality: ||rates * d||_p <= ||rates||_s ||d||_q, with 1/s = max(0, 1/p - 1/q).
    inverse, rates = max(0.0, 1 / order - 1 / threat_order), gains * scale * (reach > 0)
    by_radius = radius * np.linalg.norm(rates, 1 / inverse if inverse else np.inf)
    by_box = np.linalg.norm(gains * np.minimum(reach, limit), order)
    return box.clip(-limit, limit), radius, float(min(by_radius, by_box)) * _UP
