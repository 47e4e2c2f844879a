"""The `inverse_transform` of a `TransformedTargetRegressor`, as monotone steps."""

import math
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.pipeline import Pipeline

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._preprocess.links import FUNCTIONS, Affine, Clip, Function, Polyline, Power
from standoff._preprocess.outputs import OutputMap, Step
from standoff._preprocess.probes import real_scores
from standoff._preprocess.steps import require_unchanged
from standoff._preprocess.tracing.cells import Expression, Untraceable
from standoff._preprocess.tracing.trace import trace

_SNAP = 2e-7  # a quantile within half of this of 0 or 1 is moved there
_PROBES = np.outer([-1, 1], [0.01, 0.3, 1, 2.5, 10, 300, 1e4]).ravel()


def inverse_steps(transformer: Any, sample: np.ndarray, column: int) -> list[Step]:
    """Return the steps for one column. `sample` is a row of predictions, in their own dtype."""
    if sample.dtype not in (np.float32, np.float64):
        raise Unsupported(f"a transform of predictions in {sample.dtype}")
    steps = _steps(transformer, sample, column)
    points = np.repeat(sample, len(_PROBES) + 1, axis=0)
    points[1:, column] = _PROBES
    for point in points[:, None]:  # one by one, since it may refuse some
        try:
            real = real_scores(point, transformer.inverse_transform)[:, column]
        except Unsupported:
            continue
        OutputMap(tuple(steps)).require_agreement(point[:, column], 0.0, real)
    return steps


def as_function(transformer: Any) -> Any:
    """Return the inverse of a `FunctionTransformer` as a step of a pipeline."""
    inverse, options = transformer.inverse_func, transformer.inv_kw_args
    return preprocessing.FunctionTransformer(inverse, kw_args=options)


def _steps(step: Any, sample: np.ndarray, k: int) -> list[Step]:
    require_unchanged(step)
    kind, unit = type(step), SINGLE if sample.dtype == np.float32 else DOUBLE
    if step is None or step == "passthrough":
        return []
    if kind is Pipeline:
        return [own for _, part in step.steps[::-1] for own in _steps(part, sample, k)]
    if kind is preprocessing.FunctionTransformer:
        return _traced(step, sample, k, unit) if step.inverse_func is not None else []
    if kind is preprocessing.StandardScaler:
        scale = step.scale_[k] if step.with_std else 1.0
        return [_affine(scale, step.mean_[k] if step.with_mean else 0.0, unit)]
    if kind is preprocessing.RobustScaler:
        scale = step.scale_[k] if step.with_scaling else 1.0
        return [_affine(scale, step.center_[k] if step.with_centering else 0.0, unit)]
    if kind is preprocessing.MaxAbsScaler:
        return [_affine(step.scale_[k], 0.0, unit)]
    if kind is preprocessing.MinMaxScaler:
        return [_affine(1.0, -step.min_[k], unit), _affine(1 / float(step.scale_[k]), 0.0, unit)]
    if kind is preprocessing.PowerTransformer:
        exponent, is_box_cox = float(step.lambdas_[k]), step.method == "box-cox"
        if any(own < 0 and (1 / own).is_integer() for own in (exponent, 2 - exponent)):
            raise Unsupported("a PowerTransformer whose inverse has a pole")
        unit = SINGLE if step.lambdas_.dtype == np.float32 else unit
        scaler = _steps(step._scaler, sample, k) if step.standardize else []
        return [*scaler, Power(exponent, is_box_cox, unit)]
    if kind is preprocessing.QuantileTransformer and len(step.references_) > 1:
        values = step.quantiles_[:, k].astype(float)
        if (np.diff(values) >= 0).all():
            line = Polyline(step.references_.astype(float), values, _SNAP + 16 * unit, unit)
            return (
                [line] if step.output_distribution == "uniform" else [Function("ndtr", unit), line]
            )
    raise Unsupported(f"the target's transformer {kind.__name__}")


def _affine(scale: Any, shift: Any, unit: float) -> Affine:
    least, greatest = (1e-37, 1e38) if unit == SINGLE else (1e-300, 1e300)
    if not (least < abs(float(scale)) < greatest and abs(float(shift)) < greatest):
        raise Unsupported("a transform of the target by 0, or by an enormous number")
    return Affine(float(scale), float(shift), unit)


def _traced(step: Any, sample: np.ndarray, column: int, unit: float) -> list[Step]:
    """Follow the function back from its result. Each operation may have one operand that varies."""
    try:
        outputs = trace(as_function(step), sample).outputs
    except Untraceable as cause:
        raise Unsupported(f"an inverse_func that {cause}") from None
    if len(outputs) != sample.shape[1]:
        raise Unsupported("an inverse_func that changes the number of outputs")
    steps, at = list[Step](), outputs[column]
    while at.op != "input":
        varying = [part for part in at.operands if part.op != "constant"]
        if len(varying) != 1 or at.dtype not in (np.float32, np.float64):
            raise Unsupported(f"an inverse_func that is not known to be monotone ({at.op})")
        steps[:0], at = _operation(at, SINGLE if at.dtype == np.float32 else unit), varying[0]
    if at.value != column % len(outputs):
        raise Unsupported("an inverse_func that mixes outputs")
    return steps


def _operation(at: Expression, unit: float) -> list[Step]:
    op, is_first = at.op, at.operands[0].op != "constant"
    if len(at.operands) == 1:
        if op in FUNCTIONS:
            return [Function(op, unit)]
        if op in ("negative", "positive", "widen", "astype"):
            return [Affine(-1.0 if op == "negative" else 1.0, 0.0, unit)]
    elif len(at.operands) == 2 and isinstance(c := at.operands[is_first].value, int | float):
        if op in ("add", "subtract"):
            sign = 1.0 if op == "add" else -1.0
            return [_affine(1.0, sign * c, unit) if is_first else _affine(sign, c, unit)]
        if op == "multiply" or (op == "divide" and is_first and c):
            return [_affine(c if op == "multiply" else 1 / c, 0.0, unit)]
        if op in ("maximum", "minimum") and float(np.array(c, at.dtype)) == c:
            return [Clip(least=c) if op == "maximum" else Clip(greatest=c)]
        if op == "power" and not is_first and c > 0:
            return [_affine(math.log(c), 0.0, unit), Function("exp", unit)]
    raise Unsupported(f"an inverse_func that is not known to be monotone ({op})")
