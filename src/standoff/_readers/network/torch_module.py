"""A `torch.nn.Module`, run as in evaluation, on its own device and in its own dtype."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from math import prod

import numpy as np
import torch

from standoff._core.errors import StandoffError
from standoff._forms.fingerprint import fingerprint
from standoff._forms.network.graph import Pullback
from standoff._readers.network.builder import Builder, Tensor
from standoff._readers.network.runtime import Runtime, wrong_shape
from standoff._readers.network.torch_trace import Trace, scores_in

_CELLS_PER_CALL = 1 << 18


class TorchModule(Runtime):
    def __init__(self, module: torch.nn.Module, shape: tuple[int, ...]) -> None:
        self.module, self.shape = module, shape
        like = next(_stored_floats(module), torch.zeros(0))
        self.dtype, self.device, self.single = like.dtype, like.device, like.dtype != torch.float64
        self.runs_itself, count = self.device.type != "cpu", self._output_count()
        self.classes_ = np.arange(max(count, 2))
        with self._evaluating(), torch.no_grad():
            self._trace = Trace(module, self._tensor(np.zeros((1, *shape))))
        # One class's share of a softmax is a sigmoid too.
        head = "sigmoid" if self._trace.head == "softmax" and count == 1 else self._trace.head
        self.head = "" if head == "sigmoid" and count > 1 else head
        self.differentiate = self._differentiate

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        parts = np.array_split(rows, min(len(rows), 1 + rows.size // _CELLS_PER_CALL))
        with self._evaluating(), torch.no_grad():
            return np.concatenate([_array(self._scores(self._tensor(part))) for part in parts])

    def traced(self) -> tuple[Builder, Tensor]:
        return self._trace.result()

    def weights_name(self) -> str:
        dense = (t for t in _stored_floats(self.module) if t.layout == torch.strided)
        return fingerprint([fingerprint(None, _array(tensor)) for tensor in dense])

    def _differentiate(self, points: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """Return the scores from before the head, up to a shift, and the way to gradients."""
        with self._evaluating(), torch.inference_mode(False), torch.enable_grad():
            given = self._tensor(points.reshape(-1, *self.shape)).requires_grad_()
            scores = self._scores(given.clone())  # some modules write to their input
            if self.head in ("softmax", "sigmoid"):
                least = torch.finfo(self.dtype).tiny
                rest = (1 - scores).clamp_min(least).log() if self.head == "sigmoid" else 0.0
                scores = scores.clamp_min(least).log() - rest

        def pullback(weights: np.ndarray) -> np.ndarray:
            if not scores.requires_grad:
                return np.zeros_like(points)
            (pull,) = torch.autograd.grad(
                scores, given, self._tensor(weights), retain_graph=True, materialize_grads=True
            )
            return _array(pull).reshape(points.shape)

        return _array(scores), pullback

    def _output_count(self) -> int:
        try:
            with self._evaluating(), torch.no_grad():
                scores = scores_in(self.module(self._tensor(np.zeros((2, *self.shape)))))
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            raise self._refusal(str(error).strip().splitlines()[-1][:200]) from None
        if not isinstance(scores, torch.Tensor) or not scores.is_floating_point():
            raise StandoffError(
                f"The module returns a {getattr(scores, 'dtype', type(scores).__name__)}. It must "
                "return a tensor of class scores; or pass a function that gives labels."
            )
        if scores.shape[:1] != (2,) or scores[0].numel() != max(scores.shape[1:], default=1):
            raise self._refusal(f"for 2 rows it returned the shape {tuple(scores.shape)}")
        return scores[0].numel()

    def _refusal(self, cause: str) -> StandoffError:
        """Work out the shape that the module takes, from its first layer and by trying sides."""
        kinds = torch.nn.Linear | torch.nn.Conv1d | torch.nn.Conv2d | torch.nn.Conv3d
        first = next((part for part in self.module.modules() if isinstance(part, kinds)), None)
        expected = "another shape"
        if isinstance(first, torch.nn.Linear):
            expected = f"({first.in_features},)"
        elif first is not None:
            axes = len(first.kernel_size)
            hinted = round((prod(self.shape) / first.in_channels) ** (1 / axes))
            sides = (hinted, 28, 32, 224, *range(4, 65))
            shapes = [(first.in_channels, *[side] * axes) for side in sides]
            found = next((s for s in shapes if prod(s) < _CELLS_PER_CALL and self._takes(s)), None)
            named = ", ".join(("depth", "height", "width")[-axes:])
            expected = str(found or f"({first.in_channels}, {named})")
        return wrong_shape(self.shape, f"{expected} ({cause})")

    def _takes(self, shape: tuple[int, ...]) -> bool:
        try:
            return len(self.outputs(np.zeros((2, *shape)))) == 2
        except (RuntimeError, ValueError, IndexError, AssertionError):
            return False

    def _scores(self, batch: torch.Tensor) -> torch.Tensor:
        return scores_in(self.module(batch)).reshape(len(batch), -1)

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(values), dtype=self.dtype, device=self.device)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        training = [part for part in self.module.modules() if getattr(part, "training", False)]
        try:
            for part in training:
                part.training = False
            yield
        finally:
            for part in training:
                part.training = True


def _stored_floats(module: torch.nn.Module) -> Iterator[torch.Tensor]:
    return (t for t in chain(module.parameters(), module.buffers()) if t.is_floating_point())


def _array(values: torch.Tensor) -> np.ndarray:
    values = values.detach().cpu()
    return (values if values.dtype == torch.float64 else values.float()).numpy()
