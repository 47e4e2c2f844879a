"""An image-classification pipeline, as a network with gradients but no bounds.

Rows are images of pixels from 0 to 255, before the pipeline's processor resizes, crops and
normalises them. The processor has no gradients. So the backward pass goes through a linear map
that is measured from it, while the forward pass is its own (BPDA: Athalye and others, 2018).
"""

from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import torch
from PIL import Image

from standoff._core.errors import StandoffError, Unsupported
from standoff._domains.table import dense, from_tensor
from standoff._families.hugging_face.answers import Classifier
from standoff._families.networks.read.torch_module import TorchModule

WHITE = 255
_BATCH = 16


class ImagePipeline(Classifier, TorchModule):
    shape = (0, 0, 3)  # any height and width, until it has seen rows

    def __init__(self, pipeline: Any) -> None:
        Classifier.__init__(self, pipeline)
        self.module, self.output = _Differentiable(self), None
        self.dtype, self.device = torch.float32, pipeline.model.device
        self.single = self.runs_itself = True
        self.note_ending(len(self.places), "dense" if self.function == "none" else self.function)
        self.differentiate = self._differentiate

    def require_rows(self, X: Any) -> None:
        pixels = dense(from_tensor(X))
        is_image = pixels.ndim == 3 or (pixels.ndim == 4 and pixels.shape[3] in (1, 3))
        if not is_image or pixels.dtype.kind not in "iuf":
            raise StandoffError(
                "The pipeline classifies images. Pass X as a list of PIL images, or as an array "
                f"of (images, height, width, 3). It is {pixels.dtype} in the shape {pixels.shape}."
            )
        is_scaled = pixels.dtype.kind == "f" and pixels.max(initial=0) <= 1
        if is_scaled or not (pixels == pixels.round().clip(0, WHITE)).all():
            raise StandoffError(
                "The pipeline scales images itself, so X must hold whole pixels from 0 to 255. "
                "Pass it as uint8. On the command line, give --pixels 0 255."
            )
        self.shape = pixels.shape[1:]

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        parts = (_images(rows[at : at + _BATCH]) for at in range(0, len(rows), _BATCH))
        return np.concatenate([self.scores(part, batch_size=_BATCH) for part in parts])

    def __call__(self, X: Any) -> np.ndarray:
        return self.decision_function(X)

    def traced(self) -> NoReturn:
        raise Unsupported("a pipeline's image processor. For a certified radius, see smooth")


def _images(rows: np.ndarray) -> list[Image.Image]:
    """Any numbers are taken as the nearest image."""
    pixels = rows.round().clip(0, WHITE).astype(np.uint8)
    pixels = pixels[..., 0] if pixels.shape[3:] == (1,) else pixels
    return [Image.fromarray(image).convert("RGB") for image in pixels]


class _Differentiable(torch.nn.Module):
    def __init__(self, classifier: ImagePipeline) -> None:
        super().__init__()
        self.classifier, self.model = classifier, classifier.pipeline.model

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        own, (down, across, gains) = self.classifier, self._linear_map
        channels = rows.reshape(*rows.shape[:3], -1).permute(0, 3, 1, 2)
        linear = down @ channels @ across.T * gains
        real = self._processed(rows.detach().cpu().numpy())
        given = real + (linear - linear.detach())[:, : real.shape[1]]
        scores = self.model(given.to(self.model.dtype)).logits.float()
        scores = scores if own.function == "none" else scores.softmax(1)
        places = torch.tensor([own.places[name] for name in own.names], device=scores.device)
        merged = scores.new_zeros(len(rows), len(own.places))
        return merged.scatter_reduce(
            1, places.expand_as(scores), scores, "amax", include_self=False
        )

    def _processed(self, rows: np.ndarray) -> torch.Tensor:
        processed = self.classifier.pipeline.image_processor(_images(rows), return_tensors="pt")
        return processed["pixel_values"].to(self.model.device, torch.float32)

    @cached_property
    def _linear_map(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the resampling of rows, that of columns, and each channel's gain.

        An image whose pixels are their own coordinates shows where each output is taken from.
        """
        height, width = self.classifier.shape[:2]
        ramps = np.indices((height, width)) / np.maximum([height - 1, width - 1], 1)[:, None, None]
        flat = np.stack([np.zeros((height, width)), np.ones((height, width))])
        black, white, *ramped = self._processed(WHITE * np.concatenate([flat, ramps]))
        gains = (white - black).mean((1, 2), keepdim=True)
        down, across = ((ramp - black)[0] / gains[0] for ramp in ramped)
        return _resampling(down.mean(1), height), _resampling(across.mean(0), width), gains / WHITE


def _resampling(shares: torch.Tensor, size: int) -> torch.Tensor:
    """Return the triangle filter that takes `size` pixels to outputs at these shares of the way."""
    outputs, inner = np.arange(len(shares)), slice(len(shares) // 8, len(shares) - len(shares) // 8)
    step, start = np.polyfit(outputs[inner], shares.cpu().numpy()[inner] * (size - 1), 1)
    centres = (start + step * outputs).clip(0, size - 1)
    weights = (1 - abs(np.arange(size) - centres[:, None]) / max(abs(step), 1)).clip(0)
    return torch.tensor(weights / weights.sum(1, keepdims=True)).to(shares)
