"""A PyTorch module's votes. The noise is drawn on its device, and only the outputs come back."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from standoff._core.errors import StandoffError
from standoff._run.answers import against, cut
from standoff._run.smoothing.votes import Stream, Voter
from standoff._search.task import UNKNOWN


class TorchVoter(Voter):
    @cached_property
    def _sigma_on_device(self) -> torch.Tensor:
        return torch.tensor(self.sigma, dtype=torch.float32, device=self.model.device)

    def _stream(self, row: np.ndarray, seed: np.random.SeedSequence) -> Stream:
        device = self.model.device
        generator = torch.Generator(device).manual_seed(int(seed.generate_state(1, np.uint64)[0]))
        # The noise goes on before any rounding to the module's dtype, which is part of the module.
        is_single = self.space.dtype == np.float32 or device.type == "mps"  # which has no float64
        own = torch.tensor(row, dtype=torch.float32 if is_single else torch.float64, device=device)

        def draw(count: int) -> torch.Tensor:
            noise = torch.empty((count, len(row)), dtype=torch.float32, device=device)
            noise.normal_(generator=generator).mul_(self._sigma_on_device)
            return (own + noise).to(self.model.dtype)

        return draw

    def _joined(self, draws: list[Any]) -> Any:
        return draws[0] if len(draws) == 1 else torch.cat(draws)

    def _labels(self, copies: Any, owners: np.ndarray) -> np.ndarray:
        np.add.at(self.queries, owners, 1)
        try:
            outputs = self.model.outputs_on_device([copies.reshape(-1, *self.model.shape)])
        except Exception as error:
            raise StandoffError(
                f"The module failed on a batch of {len(owners):,} noisy copies, with "
                f"{type(error).__name__}: {error!s:.300}. If memory ran out, give smooth a smaller "
                "batch_size."
            ) from None
        is_number = ~np.isnan(outputs).any(axis=1)
        self.refusals.update(dict.fromkeys(owners[~is_number].tolist(), "an output is NaN"))
        codes, outputs = np.full(len(owners), UNKNOWN), outputs[is_number]
        if len(outputs) == 0:
            return codes
        if self.threshold is None:
            codes[is_number] = self.codes(self.model.labels_of(outputs))
        else:
            scores = against(outputs, self.threshold)  # which refuses more than two classes
            codes[is_number] = self.codes(cut(scores, self.threshold, self.model.classes_))
        return codes
