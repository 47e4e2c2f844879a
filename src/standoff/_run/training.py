"""A plain PyTorch training loop. Import this only where PyTorch is wanted."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional


@dataclass(frozen=True, kw_only=True)
class Schedule:
    epochs: int = 5
    batch_size: int = 64
    optimizer: str = "adam"  # or "momentum"
    learning_rate: float | None = None  # the peak; by default one that suits the optimizer
    weight_decay: float = 1e-4
    seed: int = 0


def train(
    module: torch.nn.Module,
    X: np.ndarray,
    y: np.ndarray,
    schedule: Schedule,
    after_epoch: Callable[[int, float], None] = lambda epoch, loss: None,
) -> torch.nn.Module:
    """Train a module that gives logits, in place, on cross-entropy. `y` holds class positions.

    The rate rises, then falls to 0. The module is left in evaluation mode.
    """
    like, batches = next(module.parameters()), -(-len(X) // schedule.batch_size)
    optimizer = _optimizer(module, schedule)
    steps = schedule.epochs * batches
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(10 * (step + 1) / steps, 1.0, 1.1 * (1 - step / steps))
    )
    random = np.random.default_rng(schedule.seed)
    with torch.random.fork_rng([like.device] if like.is_cuda else []), torch.enable_grad():
        torch.manual_seed(schedule.seed)
        for epoch in range(schedule.epochs):
            total = 0.0
            for index in np.array_split(random.permutation(len(X)), batches):
                rows = torch.tensor(X[index], dtype=like.dtype, device=like.device)
                labels = torch.tensor(y[index], dtype=torch.int64, device=like.device)
                loss = _cross_entropy(module.train()(rows).reshape(len(rows), -1), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                rates.step()
                total += loss.item() * len(index)
            after_epoch(epoch + 1, total / len(X))
    optimizer.zero_grad()
    return module.eval()


def _optimizer(module: torch.nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    parameters, rate, decay = module.parameters(), schedule.learning_rate, schedule.weight_decay
    if schedule.optimizer == "adam":
        return torch.optim.Adam(parameters, rate or 3e-3, weight_decay=decay)
    return torch.optim.SGD(parameters, rate or 0.03, momentum=0.9, weight_decay=decay)


def _cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if logits.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(logits[:, 0], labels.to(logits.dtype))
    return functional.cross_entropy(logits, labels)
