"""Forests and boosting on boxes. Each yields its trees round by round, without end."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from standoff._studies.hardening.trees.boxes import Bins
from standoff._studies.hardening.trees.growing import Limits, Reach, Tree, grow

_LIGHT = 0.02  # Boxes with less weight are sampled, as in gradient-based one-side sampling.
_PLAYS, _LONGEST_STEP = 20, 4.0


class Sample(NamedTuple):
    """The boxes to learn from. One row may have two: itself, and all that it can be moved to."""

    bins: Bins
    row: np.ndarray
    code: np.ndarray
    weight: np.ndarray
    classes: int


class Settings(NamedTuple):
    """What a model's own settings say about its trees."""

    rounds: int
    limits: Limits
    rows: float = 1.0  # the share that is drawn for each round
    bootstrap: bool = False
    class_weights: np.ndarray | float = 1.0
    learning_rate: float | None = None  # None for a forest
    l2: float = 0.0
    blank: float = -np.inf  # the number that a missing value goes with


def forest(sample: Sample, settings: Settings, random: np.random.Generator) -> Iterator[list[Tree]]:
    while True:
        weights = _drawn(sample, settings, random)
        yield [grow(sample.bins, sample.code, weights, sample.classes, settings.limits, random)[0]]


def boosted(
    sample: Sample, settings: Settings, random: np.random.Generator
) -> Iterator[list[Tree]]:
    """Minimise the log loss at each box's worst scores: its own class's least, the others' most.

    A round has a tree for each class, or for the second of two. Scores are logits.
    """
    count, classes = len(sample.code), sample.classes
    prior = np.log(np.bincount(sample.code, sample.weight, classes).clip(1e-9))
    prior -= prior[0] if classes == 2 else prior.mean()
    worst = np.tile(prior, (count, 1))
    while True:
        chances, drawn, trees = softmax(worst, axis=1), _drawn(sample, settings, random), []
        for k in range(classes == 2, classes):
            is_own, chance = sample.code == k, chances[:, k]
            # With the gradients' sizes as weights, the Gini gain is that of least squares.
            weights = drawn * abs(is_own - chance)
            kept = _sampled(weights, random)
            tree, reach = grow(sample.bins, is_own * 1, kept, 2, settings.limits, random)
            signs = 2.0 * is_own - 1
            # The classes all move at once, so each takes a shorter step.
            curvatures = (
                drawn * chance * (1 - chance) * (1 if classes == 2 else classes / (classes - 1))
            )
            steps = leaf_steps(reach, len(tree.left), signs, weights, curvatures, settings.l2)
            steps *= settings.learning_rate
            worst[:, k] += signs * _least(reach.box, signs[reach.box] * steps[reach.node], count)
            means = tree.summed((steps + prior[k]) * tree.weight) / tree.weight
            trees.append(tree._replace(score=means))
        prior = np.zeros(classes)  # the first round holds it
        yield trees


def leaf_steps(
    reach: Reach,
    nodes: int,
    signs: np.ndarray,
    weights: np.ndarray,
    curvatures: np.ndarray,
    l2: float,
) -> np.ndarray:
    """Return a Newton step `v` for the leaves, against an attacker who picks each box's leaf.

    With `u_i` the least of `sign_i v` over the leaves of box `i`, it nearly minimises

        l2 |v|^2 / 2 + sum_i (curvature_i u_i^2 / 2 - weight_i u_i).

    The method is fictitious play: the leaves answer a mean of the attacker's choices so far.
    """
    box, leaf = reach
    is_sure = np.bincount(box)[box] == 1
    terms = np.stack([signs * weights, curvatures])[:, box]
    sure = np.array([np.bincount(leaf, term * is_sure, nodes) for term in terms])
    box, leaf, terms = box[~is_sure], leaf[~is_sure], terms[:, ~is_sure]
    shares, steps, signs = np.zeros(len(box)), np.zeros(nodes), signs[box]
    box = np.unique(box, return_inverse=True)[1]
    for play in range(_PLAYS):
        gains = signs * steps[leaf]
        is_worst = gains == _least(box, gains, len(box))[box]
        shares += (is_worst / np.bincount(box, is_worst)[box] - shares) * 2 / (play + 2)
        slope, curvature = sure + [np.bincount(leaf, term * shares, nodes) for term in terms]
        steps = np.clip(slope / (curvature + l2 + 1e-12), -_LONGEST_STEP, _LONGEST_STEP)
    return steps


def _least(box: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    least = np.full(count, np.inf)
    np.minimum.at(least, box, values)
    return least


def _drawn(sample: Sample, settings: Settings, random: np.random.Generator) -> np.ndarray:
    """Return the weights of the boxes in one round."""
    rows = int(sample.row.max()) + 1
    drawn = random.choice(rows, max(1, round(settings.rows * rows)), settings.bootstrap)
    return sample.weight * np.bincount(drawn, minlength=rows)[sample.row]


def _sampled(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Drop most of the light boxes, and keep the weight of each as it is on average."""
    light = max(_LIGHT * weights.max(), 1e-100)
    is_kept = random.random(len(weights)) * light <= weights
    is_kept[weights.argmax()] = True
    return np.maximum(weights, light) * is_kept
