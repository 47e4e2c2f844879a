"""Solving for a linear model's weights, after Tramèr, Zhang, Juels, Reiter and Ristenpart (2016).

A score is one linear equation in the weights. So is a point on the boundary, which labels find by
bisection. Either way, about one equation per weight is enough.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special
from sklearn.linear_model import LogisticRegression

from standoff._search.task import UNKNOWN
from standoff._studies.extraction.rows import Rows
from standoff._studies.extraction.victim import Inputs, Victim

_SPARE = 3  # equations beyond the weights, to show that the scores are linear
_MOST_WEIGHTS = 4000  # the solve is cubic in their number
_MOST_COLUMNS = 5000
_MOST_BITS, _FEWEST_BITS = 48, 12


def classifier(weights: np.ndarray, classes: np.ndarray) -> LogisticRegression:
    """Return a fitted model. `weights` has a column per class, and the intercepts come last."""
    model, order = LogisticRegression(), np.argsort(classes)
    weights = weights[:, order]
    weights = weights[:, 1:] - weights[:, :1] if len(classes) == 2 else weights
    model.coef_, model.intercept_ = np.ascontiguousarray(weights[:-1].T), weights[-1].copy()
    model.classes_, model.n_features_in_ = classes[order], len(weights) - 1
    return model


def linear_readings(scores: np.ndarray, threshold: float | None) -> list[np.ndarray]:
    """Return the ways in which these scores might be linear: as they are, or as probabilities."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(scores)
        logs -= logs.mean(axis=1, keepdims=True)
        ways = [scores - scores[:, :1], special.logit(scores)]
        if threshold is None:
            ways = [logs, scores] if np.allclose(scores.sum(axis=1), 1, atol=1e-4) else [scores]
    return [way for way in ways if np.isfinite(way).all()]


def from_scores(victim: Victim, rows: Rows) -> Any:
    """Return the model, if its scores are linear in the rows. Otherwise None."""
    if rows.space.width > _MOST_COLUMNS or len(steps := rows.steps()) > victim.left:
        return None
    # Halfway to the middle, where probabilities have not yet rounded to 0 or 1.
    spare = rows.seeds[1 : 1 + min(_SPARE, victim.left - len(steps))]
    inputs = steps + rows.between(spare, steps[np.zeros(len(spare), int)], np.full(len(spare), 0.4))
    first = victim.scores(inputs[:1])  # alone, since a function may turn out to give labels
    if first is None or (rest := victim.scores(inputs[1:])) is None:
        return None
    scores = np.vstack([first, rest])
    features = rows.features(inputs)
    offsets, count = features - features[0], len(steps)
    scale = np.abs(offsets[:count]).max(axis=0).clip(1e-300)
    for way in linear_readings(scores, victim.predict.threshold):
        rises = way - way[0]
        slopes = (
            linalg.lstsq(offsets[1:count] / scale, rises[1:count], cond=1e-10)[0] / scale[:, None]
        )
        # The tolerance lets through a model that works in float32.
        if rises.any() and np.abs(offsets @ slopes - rises).max() <= 1e-3 * np.abs(rises).max():
            weights = np.vstack([slopes, way[0] - features[0] @ slopes])
            return rows.linear(classifier(weights, victim.classes_of_scores(scores.shape[1])))
    return None


class _Edge(NamedTuple):
    points: Inputs
    across: np.ndarray  # the direction in which each was crossed
    before: np.ndarray  # the labels on either side
    after: np.ndarray


def is_flat(victim: Victim, rows: Rows) -> bool:
    """Say whether, between two points on one part of the boundary, the middle is on it too."""
    if not rows.numbers.any() or victim.left < 500:
        return False
    classes = np.argsort(-np.bincount(victim.answers), kind="stable")[:2]
    ends = [
        victim.asked[rows.random.choice(np.flatnonzero(victim.answers == c), 7)] for c in classes
    ]
    starts = Inputs(np.where(rows.numbers, ends[0].points, ends[0].points[0]), ends[0].owners)
    starts.points[:] += 0.05 * rows.spread * rows.random.standard_normal(starts.points.shape)
    edge = _edge(victim, starts, (ends[1].points - starts.points) * rows.numbers, 14)
    sides = edge.before * (1 << 32) + edge.after
    order = np.argsort(sides, kind="stable")
    alike = sides[order[1:]] == sides[order[:-1]]
    first, second = order[:-1][alike], order[1:][alike]
    middle = (edge.points.points[first] + edge.points.points[second]) / 2
    nudge, owners = 5e-4 * (edge.across[first] + edge.across[second]), edge.points.owners[first]
    labels = victim.labels(Inputs(middle - nudge, owners) + Inputs(middle + nudge, owners))
    return len(first) > 0 and np.array_equal(labels, [*edge.before[first], *edge.after[first]])


def from_labels(victim: Victim, rows: Rows) -> Any:
    """Return the linear model through points on the boundary, or None if they cost too much."""
    seen = np.unique(victim.answers)
    unknowns = (len(seen) - 1) * (rows.space.width + 1)
    # With more classes, the points fall unevenly among them.
    count = int(unknowns * (1.1 if len(seen) == 2 else 1.6)) + 4
    bits = min(_MOST_BITS, victim.left // count - 5)
    if bits < _FEWEST_BITS or unknowns > _MOST_WEIGHTS:
        return None
    random, starts = rows.random, rows.scattered(count, 0.3)
    members = [np.flatnonzero(victim.answers == label) for label in seen]
    own = np.arange(count) % len(seen)
    other = (own + random.integers(1, len(seen), count)) % len(seen)
    near, far = (
        victim.asked.points[[random.choice(members[k]) for k in side]] for side in (own, other)
    )
    noise = 0.3 * rows.spread * random.standard_normal(near.shape)
    starts = Inputs(np.where(rows.numbers, near + noise, starts.points), starts.owners)
    edge = _edge(victim, starts, (far - near) * rows.numbers, bits)
    if len(edge.points) < unknowns // 2:
        return None
    features = rows.features(edge.points)
    across = rows.features(Inputs(edge.points.points + edge.across, edge.points.owners)) - features
    centre, scale = features.mean(axis=0), features.std(axis=0)
    scale[scale == 0] = 1.0
    seen, sides = np.unique(np.r_[edge.before, edge.after], return_inverse=True)
    signs = np.subtract(*np.eye(len(seen))[sides.reshape(2, -1)[::-1], 1:])  # the first scores 0

    def equations(values: np.ndarray, constant: float) -> np.ndarray:
        values = np.column_stack([values / scale, np.full(len(values), constant)])
        return (values[:, :, None] * signs[:, None, :]).reshape(len(values), -1)

    # Two scores tie at each point. That fixes no size or sign, so, with a weight as faint as the
    # bisection's error, the score of the class beyond is asked to gain 1 on the way across.
    faint = 30 * 2.0**-bits
    system = np.vstack([equations(features - centre, 1), faint * equations(across, 0)])
    wanted = np.repeat([0.0, faint], len(features))
    weights = linalg.lstsq(system, wanted, cond=1e-15, lapack_driver="gelsy")[0].reshape(
        -1, len(seen) - 1
    )
    slopes = weights[:-1] / scale[:, None]
    weights = np.pad(np.vstack([slopes, weights[-1] - centre @ slopes]), ((0, 0), (1, 0)))
    return rows.linear(
        classifier(
            weights / (np.abs(weights[:-1] * scale[:, None]).max() or 1),
            victim.predict.classes[seen],
        )
    )


def _edge(victim: Victim, starts: Inputs, across: np.ndarray, bits: int) -> _Edge:
    """Go from each start, or back from it, until the label changes. Then bisect."""
    before = victim.teach(starts)
    after = np.full(len(starts), UNKNOWN)
    low, high = np.zeros(len(starts)), np.full(len(starts), np.nan)
    for reach in (1.0, -1.0, 3.0, -3.0, 20.0, -20.0):
        going = np.flatnonzero(np.isnan(high) & (before != UNKNOWN))
        labels = victim.teach(
            Inputs(starts.points[going] + reach * across[going], starts.owners[going])
        )
        changed = (labels != before[going]) & (labels != UNKNOWN)
        high[going[changed]], after[going[changed]] = reach, labels[changed]
    across = across * np.nan_to_num(high)[:, None]
    high = np.ones(len(starts))
    for _ in range(bits):
        going = np.flatnonzero(after != UNKNOWN)
        if len(going) > victim.left:
            break
        middle = (low + high)[going] / 2
        points = starts.points[going] + middle[:, None] * across[going]
        labels = victim.labels(Inputs(points, starts.owners[going]))
        changed = labels != before[going]
        high[going[changed]], after[going[changed]] = middle[changed], labels[changed]
        low[going[~changed]] = middle[~changed]
    points = Inputs(starts.points + (low + high)[:, None] / 2 * across, starts.owners)
    kept = after != UNKNOWN
    return _Edge(points[kept], across[kept], before[kept], after[kept])
