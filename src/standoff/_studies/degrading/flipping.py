"""A search among copies of training rows with wrong labels. It suits any model."""

from collections.abc import Iterator

import numpy as np

from standoff._run.refits.trainer import leads
from standoff._studies.degrading.campaign import Campaign

_METHOD, _MOST_CLASSES, _SWAPS = "label flipping", 2, 16


def attack(campaign: Campaign) -> None:
    """Try several kinds of row. Then swap parts of the best set for parts of the others."""
    sets = list(_sets(campaign))
    harms = [campaign.offer(campaign.copies(*pair), _METHOD) for pair in sets]
    best, harm, random = sets[int(np.argmax(harms))], max(harms), campaign.random
    # A search that trails another attack by far would not catch up.
    for _ in range(_SWAPS if harm > campaign.harm - 0.02 else 0):
        swapped, other = random.random(campaign.count) < 0.3, sets[random.integers(len(sets))]
        trial = np.where(swapped, other[:, random.permutation(campaign.count)], best)
        if (found := campaign.offer(campaign.copies(*trial), _METHOD)) > harm:
            best, harm = trial, found


def _sets(campaign: Campaign) -> Iterator[np.ndarray]:
    """Yield (2, count): training rows, and the labels for them."""
    codes, allowed, random = campaign.codes, campaign.plot.allowed, campaign.random
    scores = campaign.trainer.scores(campaign.plain, campaign.training.examples.X)
    margins = leads(scores, codes)[0]
    open_to = np.where(np.isin(np.arange(scores.shape[1]), allowed), scores, -np.inf)
    open_to[np.arange(len(codes)), codes] = np.finfo(float).min
    labels = np.where(
        np.isin(codes, allowed) | (len(allowed) > 1), open_to.argmax(axis=1), allowed[0]
    )
    labels = np.where(np.isin(labels, allowed), labels, allowed[0])
    wrong = np.flatnonzero(labels != codes) if (labels != codes).any() else np.arange(len(codes))
    largest = np.argsort(-np.bincount(codes[wrong]), kind="stable")[:_MOST_CLASSES]
    for rows in (wrong, *(wrong[codes[wrong] == code] for code in largest)):
        if len(rows):
            surest = rows[np.argsort(-margins[rows], kind="stable")]
            doubtful = surest[::-1][np.sum(margins[rows] <= 0) % len(rows) :]
            few = random.permutation(rows)[: max(1, campaign.count // 4)]
            for order in (random.permutation(rows), surest, doubtful, few):
                index = np.resize(order, campaign.count)
                yield np.stack([index, labels[index]])
