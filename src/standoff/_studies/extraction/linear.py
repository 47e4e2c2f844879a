"""Solving for a linear model's weights, after Tramèr, Zhang, Juels, Reiter and Ristenpart (2016).

A score is one linear equation in the weights. So is a point on the boundary, which labels find by
bisection. Either way, about one equation per weight is enough.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from standoff._core.errors import StandoffError
from standoff._search.task import UNKNOWN
from standoff._studies.extraction.samplers import Rows, Words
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
        solution = linalg.lstsq(offsets[1:count] / scale, rises[1:count], cond=1e-10)[0]
        slopes = solution / scale[:, None]
        # The tolerance lets through a model that works in float32.
        if rises.any() and np.abs(offsets @ slopes - rises).max() <= 1e-3 * np.abs(rises).max():
            weights = np.vstack([slopes, way[0] - features[0] @ slopes])
            return rows.linear(classifier(weights, victim.classes_of_scores(scores.shape[1])))
    return None


class _Boundary(NamedTuple):
    points: Inputs
    across: np.ndarray  # the direction in which each was crossed
    before: np.ndarray  # the labels on either side
    after: np.ndarray


def has_linear_boundary(victim: Victim, rows: Rows) -> bool:
    """Say whether, between two points on one part of the boundary, the middle is on it too."""
    if not rows.numbers.any() or victim.left < 500:
        return False
    classes = np.argsort(-np.bincount(victim.answers), kind="stable")[:2]
    ends = [
        victim.asked[rows.random.choice(np.flatnonzero(victim.answers == c), 7)] for c in classes
    ]
    starts = Inputs(np.where(rows.numbers, ends[0].points, ends[0].points[0]), ends[0].owners)
    starts.points[:] += 0.05 * rows.spread * rows.random.standard_normal(starts.points.shape)
    boundary = _boundary_search(victim, starts, (ends[1].points - starts.points) * rows.numbers, 14)
    sides = boundary.before * (1 << 32) + boundary.after
    order = np.argsort(sides, kind="stable")
    alike = sides[order[1:]] == sides[order[:-1]]
    first, second = order[:-1][alike], order[1:][alike]
    middle = (boundary.points.points[first] + boundary.points.points[second]) / 2
    nudge = 5e-4 * (boundary.across[first] + boundary.across[second])
    owners = boundary.points.owners[first]
    labels = victim.labels(Inputs(middle - nudge, owners) + Inputs(middle + nudge, owners))
    expected = [*boundary.before[first], *boundary.after[first]]
    return len(first) > 0 and np.array_equal(labels, expected)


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
    boundary = _boundary_search(victim, starts, (far - near) * rows.numbers, bits)
    if len(boundary.points) < unknowns // 2:
        return None
    features = rows.features(boundary.points)
    beyond = Inputs(boundary.points.points + boundary.across, boundary.points.owners)
    across = rows.features(beyond) - features
    centre, scale = features.mean(axis=0), features.std(axis=0)
    scale[scale == 0] = 1.0
    seen, sides = np.unique(np.r_[boundary.before, boundary.after], return_inverse=True)
    signs = np.subtract(*np.eye(len(seen))[sides.reshape(2, -1)[::-1], 1:])  # the first scores 0

    def equations(values: np.ndarray, constant: float) -> np.ndarray:
        values = np.column_stack([values / scale, np.full(len(values), constant)])
        return (values[:, :, None] * signs[:, None, :]).reshape(len(values), -1)

    # Two scores tie at each point. That fixes no size or sign, so, with a weight as faint as the
    # bisection's error, the score of the class beyond is asked to gain 1 on the way across.
    faint = 30 * 2.0**-bits
    system = np.vstack([equations(features - centre, 1), faint * equations(across, 0)])
    wanted = np.repeat([0.0, faint], len(features))
    weights = linalg.lstsq(system, wanted, cond=1e-15, lapack_driver="gelsy")[0]
    weights = weights.reshape(-1, len(seen) - 1)
    slopes = weights[:-1] / scale[:, None]
    weights = np.pad(np.vstack([slopes, weights[-1] - centre @ slopes]), ((0, 0), (1, 0)))
    weights = weights / (np.abs(weights[:-1] * scale[:, None]).max() or 1)
    return rows.linear(classifier(weights, victim.predict.classes[seen]))


def _boundary_search(victim: Victim, starts: Inputs, across: np.ndarray, bits: int) -> _Boundary:
    """Go from each start, or back from it, until the label changes. Then bisect."""
    before = victim.collect(starts)
    after = np.full(len(starts), UNKNOWN)
    low, high = np.zeros(len(starts)), np.full(len(starts), np.nan)
    for reach in (1.0, -1.0, 3.0, -3.0, 20.0, -20.0):
        going = np.flatnonzero(np.isnan(high) & (before != UNKNOWN))
        points = starts.points[going] + reach * across[going]
        labels = victim.collect(Inputs(points, starts.owners[going]))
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
    return _Boundary(points[kept], across[kept], before[kept], after[kept])


def from_word_scores(victim: Victim, words: Words) -> Any:
    """Return the filter, if each word adds its own weight to the score. Otherwise None.

    It takes one query a word. Where queries are short, the commonest words get them.
    """
    read = make_pipeline(*words.preprocess, CountVectorizer(binary=True))
    try:
        uses = np.asarray(read.fit_transform(words.given(words.seeds)).sum(axis=0)).ravel()
    except ValueError:
        raise StandoffError(
            "X_seed holds no words. Give texts like those that the model sees."
        ) from None
    ranked = read[-1].get_feature_names_out()[np.argsort(-uses, kind="stable")].tolist()

    def scores(texts: list[list[str]]) -> np.ndarray | None:
        return victim.scores(words.with_words(words.seeds[np.zeros(len(texts), int)], texts))

    few = ranked[:6]
    probe = scores([[], *([word] for word in few), few, few * 2])
    threshold = victim.predict.threshold
    for reading, way in enumerate([] if probe is None else linear_readings(probe, threshold)):
        rises = way - way[0]
        tolerance = 1e-3 * np.abs(rises).max()
        adds_up = np.abs(rises[1:-2].sum(axis=0) - rises[-2]).max() < tolerance
        counts, marks = (np.abs(rises[-1] - k * rises[-2]).max() < tolerance for k in (2, 1))
        if not (adds_up and (counts or marks)):
            continue
        assert probe is not None
        vocabulary = ranked[: len(few) + victim.left]
        others = [[word] for word in vocabulary[len(few) :]]
        rest = scores(others) if others else probe[:0]
        ways = [] if rest is None else linear_readings(np.vstack([probe[:-2], rest]), threshold)
        if len(ways) != len(linear_readings(probe, threshold)):
            return None
        weights = np.vstack([ways[reading][1:] - way[0], way[0]])
        counter = CountVectorizer(vocabulary=vocabulary, binary=not counts).fit([""])
        linear = classifier(weights, victim.classes_of_scores(probe.shape[1]))
        model = make_pipeline(*words.preprocess, counter, linear)
        # The headers of the mail that carried the words are in the intercept, and are not wanted.
        carrier = words.given(words.with_words(words.seeds[:1], [[]]))
        linear.intercept_ -= (model[:-1].transform(carrier) @ linear.coef_.T)[0]
        return model
    return None
