"""What a result says of a smoothed model, whose bounds are statistical and no proofs."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, plain
from standoff._core.figures import in_full
from standoff._core.options import checked_count
from standoff._domains.table import from_tensor

STATISTICAL = "statistical"
_LEAST_SIGMA, _GREATEST_SIGMA = 1e-30, 1e30  # float32 holds these, and their noise
_LEAST_FAILURE = 1e-100


@dataclass(frozen=True, kw_only=True)
class Smoothing:
    """The arguments of `smooth` that a result's labels and bounds rest on."""

    sigma: float | list[Any] | dict[Any, float]
    failure_probability: float  # of each row's bound, by itself
    samples: int  # the votes that chose each label
    seed: int

    @classmethod
    def checked(cls, sigma: Any, failure_probability: Any, samples: Any, seed: Any) -> Self:
        if not isinstance(failure_probability, Real) or not (
            _LEAST_FAILURE <= float(failure_probability) < 0.5
        ):
            raise StandoffError(
                f"failure_probability must be from {_LEAST_FAILURE:g} to under 0.5, such as "
                f"0.001, not {failure_probability!r}."
            )
        return cls(
            sigma=_checked_sigma(sigma),
            failure_probability=float(failure_probability),
            samples=checked_count("samples", samples, 1),
            seed=checked_count("seed", seed, 0),
        )

    @property
    def noise(self) -> str:
        sigma = self.sigma
        return f"sigma {in_full(sigma)}" if isinstance(sigma, float) else "a sigma by column"

    @property
    def caveat(self) -> str:
        return (
            "statistical bounds, not proofs: each is wrong with a probability of at most "
            f"{in_full(self.failure_probability)}, and is about the smoothed model only"
        )


def _checked_sigma(sigma: Any) -> Any:
    """Return it as plain floats: one, nested lists of them, or a dict."""
    named = dict(sigma.items()) if isinstance(sigma, Mapping | pd.Series) else None
    try:
        values = np.asarray(from_tensor(sigma) if named is None else [*named.values()])
    except (TypeError, ValueError):
        values = np.empty(0)
    is_numbers = values.dtype.kind in "iuf" and values.size and (named is None or values.ndim == 1)
    if not (is_numbers and ((values >= _LEAST_SIGMA) & (values <= _GREATEST_SIGMA)).all()):
        raise StandoffError(
            f"sigma must be a number from {_LEAST_SIGMA:g} to {_GREATEST_SIGMA:g}, or an array or "
            f"a dict of such numbers, not {sigma!r:.80}."
        )
    floats = values.astype(float).tolist()
    return floats if named is None else dict(zip(map(plain, named), floats, strict=True))
