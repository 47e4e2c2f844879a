"""Steps that keep each feature's order, but are not affine. Only models that cut can read them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special
from sklearn import preprocessing

from standoff._core.errors import Unsupported
from standoff._preprocess.features import Features

# Each rises above its edge. The square root is also defined at 0.
_EDGES: dict[Any, float] = {
    np.log1p: -1.0,
    **dict.fromkeys([np.log, np.log2, np.log10, np.sqrt], 0.0),
    **dict.fromkeys([np.arcsinh, np.arctan, np.cbrt, np.tanh, special.expit], -np.inf),
    **dict.fromkeys([np.ceil, np.floor, np.rint, np.sign, np.negative], -np.inf),
}


def _bent(step: Any, features: Features, edge: float = -np.inf) -> Features:
    return features.through_monotone(f"the step {type(step).__name__}", edge)


def _function(step: Any, features: Features) -> Features:
    if not isinstance(step.func, np.ufunc) or step.func not in _EDGES or step.kw_args:
        raise Unsupported("the step FunctionTransformer")
    return _bent(step, features, _EDGES[step.func])


def _bins(step: Any, features: Features) -> Features:
    if step.encode != "ordinal":
        raise Unsupported("the step KBinsDiscretizer, with one column for each bin")
    return _bent(step, features)


def _quantiles(step: Any, features: Features) -> Features:
    if step.ignore_implicit_zeros:
        raise Unsupported("a QuantileTransformer that passes over zeros")
    return _bent(step, features)


MONOTONE: dict[type, Callable[[Any, Features], Features]] = {
    preprocessing.Binarizer: _bent,
    preprocessing.FunctionTransformer: _function,
    preprocessing.KBinsDiscretizer: _bins,
    preprocessing.PowerTransformer: lambda step, features: _bent(
        step, features, 0.0 if step.method == "box-cox" else -np.inf
    ),
    preprocessing.QuantileTransformer: _quantiles,
}
