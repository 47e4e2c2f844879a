"""The loop of certified training.

The region that is propagated grows from each row to its full size during a warm-up. Then the rate
falls to 0, and a model is yielded in each round. While the model's clean accuracy is under the cap,
a growing share of each minibatch gets no region at all.
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from standoff._studies.hardening.context import Context
from standoff._studies.hardening.minibatches import Minibatch, minibatches
from standoff._studies.hardening.networks.intervals import worst_scores
from standoff._studies.hardening.networks.learners import Learner, learner_for
from standoff._studies.hardening.networks.regions import Neighbourhoods
from standoff._studies.worst_case import Attacker

_BATCH, _EPOCHS, _FEWEST_STEPS, _WEIGHTS_PER_STEP = 128, 8, 80, 40  # the last three, in one round
_WARM_UP, _DECAY, _SETTLED = 0.5, 0.5, 0.9  # shares of the schedule
# Beside the size of the weights. Without batch normalisation, a high rate leaves neurons dead.
_NORMALISED_RATE, _PLAIN_RATE, _FINE_RATE = 0.3, 0.1, 0.03
_SIZE_OF_BIAS, _SIZE_OF_SCALE, _LARGEST_GRADIENT = 0.05, 0.001, 10.0
_OVERSHOOT = 1.1  # unseen rows are proven more often if training asks for a little more
_ATTACK_STEPS = 3
_CHECKS, _SPARE, _CLEAN_PER_SHORTFALL, _MOST_CLEAN = 20, 0.003, 8.0, 0.9
_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d
_SILENCE = 20.0  # the most seconds between lines of progress


def models(share: float, context: Context) -> Iterator[Any]:
    """Yield a model a round. `share` is as for `Run`."""
    trainer = context.training.trainer
    trainer.refits += 1
    with trainer.guarded("be made ready for training"), torch.inference_mode(False):
        run = Run(context, learner_for(context, is_fresh=share == 1), share)
    rounds = np.linspace(_WARM_UP, 1, context.rounds + 1)[1:].tolist()
    checks, told = np.linspace(1 - _DECAY, 1, _CHECKS + 1)[1:].tolist(), time.monotonic()
    for batch in minibatches(context, _BATCH, context.rounds * run.steps_per_round):
        if batch.progress >= checks[0]:
            checks = [due for due in checks if due > batch.progress]
            run.adjust(context.shortfall(run.learner.model()))
        if batch.progress >= rounds[0]:
            rounds = [due for due in rounds if due > batch.progress]
            yield run.learner.model()
            told = time.monotonic()
        with trainer.guarded("be trained"), torch.inference_mode(False), torch.enable_grad():
            loss = run.step(batch)
        if time.monotonic() > told + _SILENCE:
            context.tell(f"  {batch.progress:.0%} of its training is done; loss {loss.item():.3f}")
            told = time.monotonic()
    yield run.learner.model()


class Run:
    """`share` is the size of the region that is propagated, beside that of the threat's.

    At 1 this is plain interval training. Under 1 the region lies around an attack, as in SABR. At 0
    it is that attack alone, as in adversarial training, which needs no bounds.
    """

    def __init__(self, context: Context, learner: Learner, share: float) -> None:
        self.learner, self.share, self.clean_share = learner, share, 0.0
        self.attacker, rules = Attacker(context.training, context.subject), context.subject.rules
        # A little more must not pay for a change of category that the budget does not.
        self.budget = context.budget * (1 if rules.groups or rules.norm == "l0" else _OVERSHOOT)
        self.near = Neighbourhoods(rules, self.budget, context.form.inputs, self.attacker.box)
        self.dtype = learner.fastest_dtype(
            self.budget * rules.scale * rules.movable, self.attacker.box
        )
        self.class_weights = learner.put(context.class_weights)
        self.weights = [part for part in learner.parameters() if part.requires_grad]
        groups = _with_rates(learner, self.weights, share)
        self.optimizer = torch.optim.Adam(groups, fused=learner.like.is_cpu or None)
        # A small network is soon as good as it gets, however many rows there are.
        most = sum(part.numel() for part in self.weights) // _WEIGHTS_PER_STEP
        self.steps_per_round = max(_FEWEST_STEPS, min(_EPOCHS * len(context.index) // _BATCH, most))

    def adjust(self, shortfall: float) -> None:
        """Learn from more clean rows if clean accuracy is short of the cap, and else from fewer."""
        wanted = self.clean_share + min(_CLEAN_PER_SHORTFALL * (shortfall + _SPARE), 0.15)
        self.clean_share = float(np.clip(wanted, 0, _MOST_CLEAN))

    def step(self, batch: Minibatch) -> Tensor:
        for group in self.optimizer.param_groups:
            # A bias can narrow the intervals at once, by switching its neuron off for good.
            waits = group["params"][0].ndim < 2 and self.share == 1
            rise = (batch.progress / _WARM_UP) ** 2 if waits else 0.1 + 50 * batch.progress
            group["lr"] = group["peak"] * min(rise, 1, (1 - batch.progress) / _DECAY)
        self.optimizer.zero_grad()
        (loss := self.loss(batch)).backward()
        nn.utils.clip_grad_norm_(self.weights, _LARGEST_GRADIENT)
        self.optimizer.step()
        return loss.detach()

    def loss(self, batch: Minibatch) -> Tensor:
        (rows, codes, progress), learner, attacker = batch, self.learner, self.attacker
        regions = self.near.around(rows)
        if self.share < 1:
            points = attacker.by_gradients(
                learner.differentiate, rows, codes, self.budget, _ATTACK_STEPS
            )
            regions = regions.shrunk(self.share, points)
        if progress < _WARM_UP or self.clean_share:
            is_attacked = attacker.random.random((len(rows), 1)) >= self.clean_share
            regions = regions.shrunk(min(progress / _WARM_UP, 1) ** 2 * is_attacked, rows)
        labels = torch.tensor(codes, device=learner.like.device)
        if self.share == 0:
            scores = learner.class_scores(learner.put(self.near.clipped(regions.centre)))
        else:
            inputs = self.near.interval(regions, self.dtype, learner.like.device)
            inputs.learns_statistics = progress < _SETTLED
            scores = worst_scores(learner(inputs), labels, attacker.target)
        return functional.cross_entropy(scores.to(learner.like.dtype), labels, self.class_weights)


def _with_rates(
    learner: Learner, weights: list[nn.Parameter], share: float
) -> list[dict[str, Any]]:
    """Return the optimizer's groups, each with its peak rate."""
    norms = [part for part in learner.modules() if isinstance(part, _NORMS)]
    rate = _FINE_RATE if share < 1 else _NORMALISED_RATE if norms else _PLAIN_RATE
    # Left free, most channels' scales fall to 0 in the warm-up, and the network stays that narrow.
    sizes = {id(norm.weight): _SIZE_OF_SCALE for norm in norms if isinstance(norm, nn.BatchNorm2d)}
    return [
        {"params": [own], "peak": rate * sizes.get(id(own), _usual_size(own))} for own in weights
    ]


def _usual_size(weights: Tensor) -> float:
    """Adam's steps have the size of its rate. In a wide layer they add up to wide intervals."""
    if weights.ndim < 2:
        return _SIZE_OF_BIAS
    fresh = (3 * weights[0].numel()) ** -0.5  # as PyTorch draws them
    return fresh if weights.is_meta else max(fresh, weights.detach().square().mean().sqrt().item())
