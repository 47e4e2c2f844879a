"""Poisoning a model by its scores, a few rows at a time, with a refit after each.

Min-max adds the point on which the model has the greatest loss (Koh, Steinhardt and Liang, 2022).
Influence, for linear scores, adds the point that raises the validation loss fastest (Biggio, Nelson
and Laskov, 2012).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from standoff._run.refits.examples import Examples
from standoff._run.refits.trainer import class_margins
from standoff._studies.degrading.poisoner import Poisoner
from standoff._studies.surrogates import (
    Influence,
    LeastSquares,
    some_rows,
)

_STARTS, _MOST_ROUNDS, _MOST_STEPS, _MOST_LABELS = 64, 20, 16, 2

Choose = Callable[[Poisoner, Any, int], Examples]  # so many rows against a refit


def min_max(poisoner: Poisoner) -> None:
    if poisoner.neighbourhood is not None:
        return
    if not poisoner.is_linear:
        _in_rounds(poisoner, poisoner.left // 8, _greatest_loss, "min-max")
        return
    allowed, left = poisoner.injection.allowed, poisoner.left
    # Rows of two labels can undo each other, so single labels are tried too.
    singles = sorted(poisoner.random.permutation(allowed), key=lambda c: c != poisoner.target)
    for labels in [allowed, *np.c_[singles][: _MOST_LABELS * (len(allowed) > 1)]]:
        _in_rounds(poisoner, max(left // 12, 2), partial(_corners, labels, []), "min-max")
    for near_boundary in (False, True):
        _in_rounds(poisoner, left // 5, partial(_greatest_influence, near_boundary), "influence")


def _in_rounds(poisoner: Poisoner, rounds: int, choose: Choose, method: str) -> None:
    model, added = poisoner.plain, None
    rounds = max(1, min(poisoner.count, rounds, _MOST_ROUNDS))
    for part in np.array_split(np.arange(poisoner.count), rounds):
        if added is not None and (model := poisoner.refit(added)) is None:
            return
        more = choose(poisoner, model, len(part))
        added = more if added is None else added + more
    assert added is not None
    poisoner.offer(added, method)


def _corners(
    labels: np.ndarray, points: list[np.ndarray], poisoner: Poisoner, model: Any, count: int
) -> Examples:
    """Add the corner of the limits at which linear scores are most wrong, row after row.

    One far row bends the model until it fits that row, and more copies of it are then wasted. So
    each row needs a corner of its own, against an estimate of what the rows before it have done.
    `points` holds those of earlier rounds, and gains the new ones.
    """
    injection, random = poisoner.injection, poisoner.random
    if (scores := poisoner.linear_scores(model)) is None:
        return _greatest_loss(poisoner, model, count)
    estimate = LeastSquares(Influence.of(scores, injection.space, len(poisoner.codes)), points)
    pairs = [
        (code, other) for code in labels for other in range(len(scores.slopes)) if other != code
    ]
    most = len(some_rows(2 * _STARTS, injection.space.width))
    codes, others = random.permutation(pairs)[:most].T
    starts = injection.space.values(np.sort(random.integers(len(poisoner.codes), size=len(codes))))
    chosen = []
    for part in np.array_split(np.arange(count), min(count, _MOST_STEPS)):
        slopes, intercepts = (own[others] - own[codes] for own in estimate.scores)
        corners = injection.nearest(poisoner.attacker.step(starts, slopes, np.inf))
        best = np.argmax((corners * slopes).sum(axis=1) + intercepts)
        estimate.add(corners[best], codes[best], others[best], len(part))
        points += [corners[best]] * len(part)
        chosen += [codes[best]] * len(part)
    return injection.rows(np.array(points[-count:]), chosen)


def _greatest_loss(poisoner: Poisoner, model: Any, count: int) -> Examples:
    """Push some training rows as far into other classes as the limits allow. Take the worst."""
    injection, codes, random = poisoner.injection, poisoner.codes, poisoner.random
    rows = np.flatnonzero(np.isin(codes, injection.allowed))
    firsts = rows[np.unique(codes[rows], return_index=True)[1]]
    most = len(some_rows(_STARTS, injection.space.width))
    index = np.union1d(firsts, random.choice(rows, most))
    worst = injection.rows(poisoner.attacker.worst(model, index, np.inf), codes[index])
    # A kernel is surest among the training rows, not at the limits.
    others = random.choice(len(codes), 4 * most)
    worst += poisoner.copies(others, random.choice(injection.allowed, len(others)))
    return worst[[poisoner.trainer.margins(model, worst).argmin()] * count]


def _greatest_influence(
    near_boundary: bool, poisoner: Poisoner, model: Any, count: int
) -> Examples:
    """Only a row that the model gets wrong has influence, so move toward those as needed."""
    injection, scores = poisoner.injection, poisoner.linear_scores(model)
    if scores is None:
        return _greatest_loss(poisoner, model, count)
    influence = Influence.of(scores, injection.space, len(poisoner.codes))
    index = some_rows(len(poisoner.codes), injection.space.width)
    points, codes = injection.space.values(index), poisoner.codes[index]
    margins, runners_up = class_margins(scores.of(points), codes)
    # The rows that are right, but only just, are the ones to lose next.
    near = expit(margins) * expit(-margins) if near_boundary else expit(-margins)
    options = []
    for code in poisoner.random.permutation(injection.allowed)[:4].tolist():
        other = int(np.bincount(codes, near * (runners_up == code), len(scores.slopes)).argmax())
        other = other if other != code else (code + 1) % len(scores.slopes)
        weights = near * ((codes == other) * 1.0 - (codes == code) * (runners_up == other))
        gradient = influence.gradient(points, weights, code, other)
        normal = scores.slopes[other] - scores.slopes[code]
        lengths = [np.linalg.norm(each * influence.spread) for each in (gradient, normal)]
        unit = lengths[0] / (lengths[1] + 1e-300)
        slopes = gradient + np.append(0, np.geomspace(0.01, 100, 40))[:, None] * unit * normal
        corners = poisoner.attacker.step(np.repeat(points[:1], len(slopes), 0), slopes, np.inf)
        wrong = corners @ normal + scores.intercepts[other] - scores.intercepts[code] > 0
        corner = corners[wrong.argmax() if wrong.any() else -1]
        options.append(((corner - influence.centre) @ gradient, code, corner))
    _, code, corner = max(options, key=lambda option: option[0])
    return injection.rows(corner[None], code)[np.zeros(count, int)]
