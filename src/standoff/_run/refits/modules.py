"""Refitting a `torch.nn.Module`, which has no `fit` of its own. Import this only for one."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch

from standoff._core.errors import StandoffError
from standoff._domains.table import Table, is_tensor
from standoff._families.networks.read.torch_module import TorchModule
from standoff._families.networks.read.torch_outputs import scores_in
from standoff._run.refits.examples import Examples
from standoff._run.refits.trainer import Fit, Trainer
from standoff._run.training import Schedule, train

_STEPS, _EPOCHS = 2000, (5, 200)


class ModuleTrainer(Trainer):
    """A refit starts from fresh weights. By default Adam then trains them on cross-entropy."""

    def __init__(self, module: torch.nn.Module, X: Any, fit: Fit | None, seed: int) -> None:
        self.shape = Table(X, "X_train").data.shape[1:]
        self._device = X.device if is_tensor(X) else None
        self._last = TorchModule(module, self.shape)
        super().__init__(module, fit, seed)

    def _classes(self) -> np.ndarray:
        if not any(weights.requires_grad for weights in self.model.parameters()):
            raise StandoffError("This module has no weights to train, so it cannot be refitted.")
        return self._last.classes_

    @property
    def seed_note(self) -> str:
        return f"Refits have the seed fixed at {self.seed}."

    def classifier(self, model: Any) -> TorchModule:
        if isinstance(model, TorchModule):
            return model
        if self._last.module is not model:
            self._last = TorchModule(model, self.shape)
        return self._last

    def labels(self, model: Any, X: Any) -> np.ndarray:
        return super().labels(self.classifier(model), X)

    def scores(self, model: Any, X: Any) -> np.ndarray:
        runtime = self.classifier(model)
        return super().scores(runtime, X) if not runtime.head else self._logits(runtime, X)

    def _logits(self, runtime: TorchModule, X: Any) -> np.ndarray:
        logits = as_logits(torch.as_tensor(runtime.decision_function(X)), runtime.head).numpy()
        return np.column_stack([np.zeros(len(logits)), logits])[:, -len(self.classes) :]

    def blank(self) -> torch.nn.Module:
        """Layers whose weights are frozen keep them."""
        with self.guarded("be made"), torch.random.fork_rng([]):
            module = deepcopy(self.model)
            torch.manual_seed(self.seed)
            for part in module.modules():
                is_frozen = not all(weights.requires_grad for weights in part.parameters())
                if hasattr(part, "reset_parameters") and not is_frozen:
                    part.reset_parameters()
        return module

    def _fitted(self, module: Any, examples: Examples) -> Any:
        if self.fit is None:
            epochs = np.clip(_STEPS * Schedule.batch_size // len(examples), *_EPOCHS)
            logits = _Logits(module, self.classifier(self.model).head)
            X = examples.X.toarray() if hasattr(examples.X, "toarray") else np.asarray(examples.X)
            train(logits, X, self.codes(examples.y), Schedule(epochs=int(epochs), seed=self.seed))
            return module
        with torch.random.fork_rng([]), torch.enable_grad():
            torch.manual_seed(self.seed)
            trained = self.fit(module.train(), *self.as_passed(examples[:]))
        return (trained if isinstance(trained, torch.nn.Module) else module).eval()

    def as_passed(self, examples: Examples) -> tuple[Any, Any]:
        if self._device is None:
            return super().as_passed(examples)
        X, y = (torch.tensor(part, device=self._device) for part in (examples.X, examples.y))
        return X, y


class _Logits(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, head: str) -> None:
        super().__init__()
        self.module, self.head = module, head

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return as_logits(scores_in(self.module(rows)), self.head)


def as_logits(scores: torch.Tensor, head: str) -> torch.Tensor:
    if head == "sigmoid":
        return scores.logit(1e-7)
    return scores.clamp_min(1e-30).log() if head == "softmax" else scores
