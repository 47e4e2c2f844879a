"""Poisoning a model by its scores, a few rows at a time, with a refit after each.

*Min-max* adds the point on which the model has the greatest loss (Koh, Steinhardt and Liang, 2022).
*Influence*, for linear scores, adds the point that raises the validation loss fastest (Biggio,
Nelson and Laskov, 2012).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from standoff._run.refits.examples import Examples
from standoff._run.refits.trainer import leads
from standoff._studies.degrading.campaign import Campaign
from standoff._studies.distances import Neighbourhood
from standoff._studies.leverage import Leverage, linear_scores, some_rows

_STARTS = 64


def attack(campaign: Campaign) -> None:
    trainer, subject = campaign.trainer, campaign.plot.subject
    if Neighbourhood.of(trainer, campaign.plain) is not None:
        return
    is_linear = linear_scores(trainer.classifier(campaign.plain), subject) is not None
    rounds = max(1, min(campaign.count, campaign.left // (5 if is_linear else 8), 20))
    _in_rounds(campaign, rounds, _greatest_loss, "min-max")
    for caution in (0.0, 1.0) if is_linear else ():
        _in_rounds(campaign, rounds, partial(_greatest_influence, caution), "influence")


def _in_rounds(
    campaign: Campaign, rounds: int, choose: Callable[[Campaign, Any], Examples], method: str
) -> None:
    model, added = campaign.plain, None
    for part in np.array_split(np.arange(campaign.count), rounds):
        if added is not None and (model := campaign.refit(added)) is None:
            return
        more = choose(campaign, model)[np.zeros(len(part), int)]
        added = more if added is None else added + more
    assert added is not None
    campaign.offer(added, method)


def _greatest_loss(campaign: Campaign, model: Any) -> Examples:
    """Push some training rows as far into other classes as the limits allow. Take the worst."""
    rows = np.flatnonzero(np.isin(campaign.codes, campaign.plot.allowed))
    firsts = rows[np.unique(campaign.codes[rows], return_index=True)[1]]
    most = len(some_rows(_STARTS, campaign.plot.space.width))
    index = np.union1d(firsts, campaign.random.choice(rows, most))
    points = campaign.attacker.worst(model, index, np.inf)
    worst = campaign.plot.rows(points, campaign.codes[index])
    # A kernel is surest among the training rows, not at the limits.
    others = campaign.random.choice(len(campaign.codes), 4 * most)
    worst += campaign.copies(others, campaign.random.choice(campaign.plot.allowed, len(others)))
    return worst[[campaign.trainer.margins(model, worst).argmin()]]


def _greatest_influence(caution: float, campaign: Campaign, model: Any) -> Examples:
    """Only a row that the model gets wrong has any pull, so lean toward those as far as needed."""
    plot, trainer = campaign.plot, campaign.trainer
    scores = linear_scores(trainer.classifier(model), plot.subject)
    if scores is None:
        return _greatest_loss(campaign, model)
    leverage = Leverage.of(scores, plot.space, len(campaign.codes))
    index = some_rows(len(campaign.codes), plot.space.width)
    points, codes = plot.space.values(index), campaign.codes[index]
    margins, rivals = leads(scores.of(points), codes)
    # The rows that are right, but only just, are the ones to lose next.
    near = expit(margins) * expit(-margins) if caution else expit(-margins)
    options = []
    for code in campaign.random.permutation(plot.allowed)[:4].tolist():
        other = int(np.bincount(codes, near * (rivals == code), len(scores.slopes)).argmax())
        other = other if other != code else (code + 1) % len(scores.slopes)
        weights = near * ((codes == other) * 1.0 - (codes == code) * (rivals == other))
        pull = leverage.pull(points, weights, code, other)
        wall = scores.slopes[other] - scores.slopes[code]
        unit = np.linalg.norm(pull * leverage.spread) / (
            np.linalg.norm(wall * leverage.spread) + 1e-300
        )
        slopes = pull + np.append(0, np.geomspace(0.01, 100, 40))[:, None] * unit * wall
        corners = campaign.attacker.step(np.repeat(points[:1], len(slopes), 0), slopes, np.inf)
        wrong = corners @ wall + scores.intercepts[other] - scores.intercepts[code] > 0
        corner = corners[wrong.argmax() if wrong.any() else -1]
        options.append(((corner - leverage.centre) @ pull, code, corner))
    _, code, corner = max(options, key=lambda option: option[0])
    return plot.rows(corner[None], code)
