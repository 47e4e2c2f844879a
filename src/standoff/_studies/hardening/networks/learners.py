"""A model that is being trained, as a module from a threat's coordinates to one line of scores."""

from abc import ABC, abstractmethod
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from standoff._core.errors import Unsupported
from standoff._domains.grid import Grid
from standoff._families.networks.engine.device import TorchDevice
from standoff._families.networks.graph import Pullback
from standoff._families.networks.read.torch_module import TorchModule
from standoff._families.networks.read.torch_outputs import scores_in
from standoff._preprocess.inputs import InputMap
from standoff._preprocess.steps import innermost
from standoff._run.refits.modules import as_logits
from standoff._studies.hardening.context import Context
from standoff._studies.hardening.networks.intervals import Interval, worst_scores

_ACTIVATIONS = {"relu": torch.relu, "logistic": torch.sigmoid, "tanh": torch.tanh}


class Learner(nn.Module, ABC):
    """`forward` gives logits, or an `Interval` of them. It is always in evaluation mode."""

    @abstractmethod
    def model(self) -> Any:
        """Return a new model of the caller's kind, with the weights so far."""

    @property
    def like(self) -> Tensor:
        return next(self.parameters())

    def fastest_dtype(self, reach: np.ndarray, span: np.ndarray) -> torch.dtype:
        """Choose one for intervals, given how far each input moves, and its range in the rows."""
        return self.like.dtype

    def put(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=self.like.dtype, device=self.like.device)

    def class_scores(self, points: Tensor) -> Tensor:
        """Give a network with one logit a first class that scores 0."""
        scores = self(points).reshape(len(points), -1)
        return scores if scores.shape[1] > 1 else functional.pad(scores, (1, 0))

    def differentiate(self, points: np.ndarray) -> tuple[np.ndarray, Pullback]:
        given = self.put(points).requires_grad_()
        scores = self.class_scores(given.clone())  # some modules write to their input

        def pullback(weights: np.ndarray) -> np.ndarray:
            return _array(torch.autograd.grad(scores, given, self.put(weights))[0])

        return _array(scores), pullback


class ModuleLearner(Learner):
    def __init__(self, module: nn.Module, runtime: TorchModule, grid: Grid | None) -> None:
        super().__init__()
        self.module, self.shape, self.head = module, runtime.shape, runtime.head
        self.decoding = grid and (self.put(grid.step), self.put(grid.origin))
        self.eval()

    def forward(self, points: Tensor) -> Tensor:
        points = points * self.decoding[0] + self.decoding[1] if self.decoding else points
        scores = scores_in(self.module(points.reshape(-1, *self.shape)))
        if not isinstance(points, Interval):
            return as_logits(scores, self.head)
        scores = getattr(scores, "logits", None) if self.head else scores
        if not isinstance(scores, Interval):
            raise Unsupported("a module whose steps cannot be followed")
        return scores

    def fastest_dtype(self, reach: np.ndarray, span: np.ndarray) -> torch.dtype:
        """With a CPU's matrix unit, convolutions take half the time in bfloat16. It has 8 bits."""
        has_unit = self.like.is_cpu and getattr(torch.cpu, "_is_amx_tile_supported", bool)()
        convolves = any(weights.ndim == 4 for weights in self.parameters())
        is_coarse = (abs(span) <= 256 * reach)[:, reach > 0].all()
        is_worth = has_unit and convolves and is_coarse and self.like.dtype == torch.float32
        return torch.bfloat16 if is_worth else self.like.dtype

    def model(self) -> nn.Module:
        self.zero_grad()
        return deepcopy(self.module)


class PerceptronLearner(Learner):
    """The steps in front stay as fitted. Merged into the first layer, they loosen no bound."""

    def __init__(self, plain: Any, inputs: InputMap) -> None:
        super().__init__()
        self._plain, fitted = plain, innermost(plain)
        self.weights, self.biases = (
            nn.ParameterList(torch.tensor(array.T.copy(), dtype=torch.float64) for array in arrays)
            for arrays in (fitted.coefs_, fitted.intercepts_)
        )
        self.activation = _ACTIVATIONS.get(fitted.activation, torch.clone)
        self.offset = self.put(inputs.offset)
        self.matrix = None if inputs.is_identity else TorchDevice("cpu").sparse(inputs.matrix)

    def forward(self, points: Tensor) -> Tensor:
        (weights, bias), *later = zip(self.weights, self.biases, strict=True)
        if self.matrix is not None:
            weights, bias = (self.matrix @ weights.T).T, bias + weights @ self.offset
        values = functional.linear(points, weights, bias)
        for weights, bias in later:
            values = functional.linear(self.activation(values), weights, bias)
        return values

    def model(self) -> Any:
        fitted = innermost(model := deepcopy(self._plain))
        learned = *self.weights, *self.biases
        for own, new in zip((*fitted.coefs_, *fitted.intercepts_), learned, strict=True):
            own[...] = _array(new).T
        return model


def learner_for(context: Context, is_fresh: bool) -> Learner:
    """Interval training goes much better from fresh weights, if the network is deep or wide."""
    trainer = context.training.trainer
    if not context.training.is_module:
        return PerceptronLearner(context.plain, context.form.inputs)
    module = trainer.blank() if is_fresh else deepcopy(context.plain)
    return ModuleLearner(module, trainer.classifier(context.plain), context.subject.space.grid)


def obstacle_to_bounds(context: Context) -> str:
    """Say why intervals cannot go through the model. With no width, they must give its scores."""
    learner, index = learner_for(context, is_fresh=False), context.index[:8]
    rows = learner.put(np.nan_to_num(context.subject.space.values(index)))
    labels = rows.new_zeros(len(rows), dtype=torch.int64)
    try:
        with torch.no_grad():
            ours = worst_scores(learner(Interval.of(rows, ends=(rows, rows))), labels, None)
            own = learner.class_scores(rows.clone())
    except Unsupported as cause:
        return str(cause)
    except Exception as error:
        return f"a step that raised {type(error).__name__} on intervals"
    agrees = torch.allclose(ours.softmax(1), own.softmax(1), atol=1e-2)
    return "" if agrees else "a step that gives other values on intervals"


def _array(values: Tensor) -> np.ndarray:
    return values.double().numpy(force=True)
