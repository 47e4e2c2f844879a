"""A test for a reader that is registered with `standoff.register`."""

from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._run.check import check
from standoff._run.measure import measure

__all__ = ["check_reader"]


def check_reader(model: Any, X: Any, *, queries: int = 2000) -> None:
    """Raise `AssertionError` unless standoff proves true bounds for this model on these rows.

    The model may be a pipeline, and `X` holds some tens of ordinary rows, best of every class.
    Under each of L2, L1 and L-infinity:

    - the model must be read, and label probe rows and witnesses as its reader says;
    - the certificates must pass `check`, and some bound must be above 0;
    - a black-box attack on the real `predict`, with this many queries a row, must find no
      adversarial example nearer than a bound.
    """
    for norm in ("l2", "l1", "linf"):
        try:
            result = measure(model, X, threat=norm, queries=queries, progress=False)
            check(result, model)
        except StandoffError as error:
            raise AssertionError(f"Under {norm}: {error}") from error
        for status in ("unsupported", "fault"):
            if len(rows := np.flatnonzero(result.status == status)):
                raise AssertionError(f"Under {norm}, row {rows[0]}: {result.note[rows[0]]}")
        if not result.lower.any():
            raise AssertionError(f"Under {norm}, no bound is above 0: {result.note[0]}")
        # As a plain function, the model is not read.
        attack = measure(
            lambda rows: model.predict(rows), X, threat=norm, queries=queries, progress=False
        )
        if len(rows := np.flatnonzero(attack.upper < result.lower)):
            raise AssertionError(
                f"Under {norm}, row {rows[0]} gets a bound of {result.lower[rows[0]]:g}, "
                f"but a change of {attack.upper[rows[0]]:g} flips the real model."
            )
