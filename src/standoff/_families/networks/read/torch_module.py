"""A `torch.nn.Module`, run as in evaluation, on its own device and in its own dtype."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import torch

from standoff._core.errors import StandoffError
from standoff._core.fingerprint import fingerprint
from standoff._domains.layout import Layout
from standoff._families.networks.graph import Pullback
from standoff._families.networks.read.builder import Builder, Tensor
from standoff._families.networks.read.runtime import LOGITS, Runtime, wrong_shape
from standoff._families.networks.read.torch_operations import require_same_fast_path
from standoff._families.networks.read.torch_outputs import key_of_scores, scores_in
from standoff._families.networks.read.torch_trace import Trace

_CELLS_PER_CALL = 1 << 18
_MISSING_ARGUMENT = re.compile(r"missing (\d+ required [\w-]+|value for) argument")


class SeveralInputs(torch.nn.Module):
    """Calls a module with the parts of flat rows, as positional or keyword arguments."""

    def __init__(self, module: torch.nn.Module, layout: Layout) -> None:
        super().__init__()
        self.module, self.layout = module, layout

    def forward(self, rows: torch.Tensor) -> Any:
        # Copies, since the module may write to one input, or view it in another shape.
        parts = [p.clone(memory_format=torch.contiguous_format) for p in self.layout.cut(rows)]
        if self.layout.is_named:
            return self.module(**dict(zip(map(str, self.layout.keys), parts, strict=True)))
        return self.module(*parts)


def lacks_arguments(module: torch.nn.Module, rows: np.ndarray) -> bool:
    """Say whether one argument is too few. Wrappers and scripts hide that from a signature."""
    like = next(_stored_floats(module), torch.zeros(0))
    try:
        with evaluating(module), torch.no_grad():
            module(torch.tensor(np.ascontiguousarray(rows)).to(like))
    except Exception as error:
        return bool(_MISSING_ARGUMENT.search(str(error)))
    return False


class TorchModule(Runtime):
    def __init__(self, module: torch.nn.Module, shape: tuple[int, ...], output: Any = None) -> None:
        self.module, self.shape, self.output = module, shape, output
        like = next(_stored_floats(module), torch.zeros(0))
        self.dtype, self.device, self.single = like.dtype, like.device, like.dtype != torch.float64
        self.runs_itself, count = self.device.type != "cpu", self._output_count()
        self.classes_ = np.arange(max(count, 2))
        with evaluating(module), torch.no_grad():
            self._trace = Trace(module, self._tensor(np.zeros((1, *shape))), output)
        self.note_ending(count, self._trace.last_step)
        self.differentiate = self._differentiate

    def require_same_call(self, rows: np.ndarray) -> None:
        """Refuse a module that we would run another way than its user does on these rows."""
        for part in self.module.modules():
            overrides = (
                getattr(type(part), name) is not getattr(torch.nn.Module, name)
                for name in ("train", "eval")
            )
            if getattr(part, "training", False) and any(overrides):
                raise StandoffError(
                    f"The module is in training mode, and {type(part).__name__} has its own way "
                    "to leave it. Call model.eval() first."
                )
        if rows.dtype.kind not in "biu" or len(rows) == 0:
            return
        try:
            with evaluating(self.module), torch.no_grad():
                given = torch.tensor(np.ascontiguousarray(rows), device=self.device)
                own = _array(self._scores(self.module, given))
        except Exception:  # most modules take only floats, so their users convert as we do
            return
        if not np.allclose(self.outputs(rows), own, 1e-3, 1e-3 * abs(own).max(), equal_nan=True):
            raise StandoffError(
                f"The module gives other outputs for X as {rows.dtype} than for the same values as "
                f"{self.dtype}. Pass X as the floats that the module turns it into."
            )

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        parts = np.array_split(rows, min(len(rows), 1 + rows.size // _CELLS_PER_CALL))
        return self.outputs_on_device(map(self._tensor, parts))

    def outputs_on_device(self, batches: Iterable[torch.Tensor]) -> np.ndarray:
        """Return the outputs for batches that are on the module's device, and in its dtype."""
        with evaluating(self.module), torch.no_grad():
            answers = [_array(self._scores(self.module, batch)) for batch in batches]
        return np.concatenate(answers)

    def traced(self) -> tuple[Builder, Tensor]:
        require_same_fast_path(self.module)
        return self._trace.result()

    def weights_name(self) -> str:
        dense = (t for t in _stored_floats(self.module) if t.layout == torch.strided)
        return fingerprint([fingerprint(None, _array(tensor)) for tensor in dense])

    def _differentiate(self, points: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """Return the scores from before the head, up to a shift, and the backward pass."""
        module = self._differentiable
        with evaluating(module), torch.inference_mode(False), torch.enable_grad():
            given = self._tensor(points.reshape(-1, *self.shape)).requires_grad_()
            try:
                scores = self._scores(module, given.clone())  # some modules write to their input
            except RuntimeError:  # such as for a call of `numpy`, which takes no gradients
                scores = self._tensor(self.outputs(points.reshape(-1, *self.shape)))
            if self.head in ("softmax", "sigmoid"):
                least = torch.finfo(self.dtype).tiny
                rest = (1 - scores).clamp_min(least).log() if self.head == "sigmoid" else 0.0
                scores = scores.clamp_min(least).log() - rest

        def pullback(weights: np.ndarray) -> np.ndarray:
            try:
                with torch.inference_mode(False), torch.enable_grad():
                    total = (scores * self._tensor(weights)).sum()
                    (gradients,) = torch.autograd.grad(total, given, retain_graph=True)
            except RuntimeError:  # there is no gradient, so the attack tries random directions
                return np.zeros_like(points)
            return _array(gradients).reshape(points.shape)

        return _array(scores), pullback

    @cached_property
    def _differentiable(self) -> torch.nn.Module:
        """Autograd refuses weights that were made in inference mode, but takes copies of them."""
        if not any(tensor.is_inference() for tensor in _stored_floats(self.module)):
            return self.module
        with torch.inference_mode(False):
            return deepcopy(self.module)

    def _output_count(self) -> int:
        try:
            with evaluating(self.module), torch.no_grad():
                answer = self.module(self._tensor(np.zeros((2, *self.shape))))
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError) as error:
            if _MISSING_ARGUMENT.search(str(error)):
                raise StandoffError(
                    f"The module takes more inputs than X holds ({str(error)[:200]}). Pass X as a "
                    "tuple or a dict, with an array or a tensor for each."
                ) from None
            raise self._refusal(str(error).strip().splitlines()[-1][:200]) from None
        scores = scores_in(answer, self.output)
        self.is_logits = key_of_scores(answer, self.output) == LOGITS
        if not isinstance(scores, torch.Tensor) or not scores.is_floating_point():
            raise StandoffError(
                f"The module returns a {getattr(scores, 'dtype', type(scores).__name__)}. It must "
                "return a tensor of class scores; or pass a function that gives labels."
            )
        if scores.shape[:1] != (2,):
            raise self._refusal(f"for 2 rows it returned the shape {tuple(scores.shape)}")
        if scores[0].numel() != max(scores.shape[1:], default=1):
            raise StandoffError(
                f"The module returns scores of the shape {tuple(scores.shape[1:])} for each row. "
                "It must return one line of class scores; check the shape of X, too."
            )
        return scores[0].numel()

    def _refusal(self, cause: str) -> StandoffError:
        """Work out the shape that the module takes, from its first layer and by trying sides."""
        if isinstance(self.module, SeveralInputs):
            return StandoffError(
                f"X holds the inputs {self.module.layout}, which the module does not take "
                f"({cause}). Match them to the arguments of its forward."
            )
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

    def _scores(self, module: torch.nn.Module, batch: torch.Tensor) -> torch.Tensor:
        return scores_in(module(batch), self.output).reshape(len(batch), -1)

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(values), dtype=self.dtype, device=self.device)


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    training = [part for part in module.modules() if getattr(part, "training", False)]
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
