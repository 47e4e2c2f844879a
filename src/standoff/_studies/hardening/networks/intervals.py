"""Interval bound propagation through a module's own `forward`, with gradients for its weights.

The bounds are those of the graph engine (`_families/networks/engine/intervals.py`), less its
allowance for rounding. That works on a copy of the weights in float64, and has no way back to the
module's parameters. Nothing here proves anything.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_iter, tree_leaves, tree_map

from standoff._core.errors import Unsupported

_RESHAPES = {"flatten", "reshape", "squeeze", "unflatten", "unsqueeze", "view"}
_IDENTITIES = {
    *("alpha_dropout", "clone", "contiguous", "double", "dropout", "dropout1d", "dropout2d"),
    *("dropout3d", "float", "to"),
}
# No output of these falls when an input rises, so they take ends to ends.
_MONOTONE = {
    *("cat", "chunk", "concat", "expand", "flip", "getitem", "interpolate", "pad", "permute"),
    *("pixel_shuffle", "repeat", "roll", "split", "stack", "transpose", "unbind", "mean", "sum"),
    *(f"{kind}_pool{n}d" for kind in ("avg", "max", "adaptive_avg", "adaptive_max") for n in "123"),
    *("celu", "clamp", "clamp_min", "clip", "elu", "erf", "exp", "hardsigmoid", "hardtanh"),
    *("relu", "relu6", "selu", "sigmoid", "softplus", "tanh"),
}
# These are monotone on each side of one point.
_TURNS = {"gelu": -0.7518, "hardswish": -1.5, "mish": -1.1924, "silu": -1.2785}
_TURNS |= dict.fromkeys(("abs", "leaky_relu", "prelu", "square"), 0.0)
_LAYERS = {"linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in "123")}
_MOMENTUM, _MOST_MERGED = 0.05, 1 << 17


class Ball(NamedTuple):
    """The points `centre + reach * u`, where `u` has a norm of at most 1 in each row.

    With `changes`, at most so many entries of `u` are not 0, and each is at most 1. With
    1, a linear function has the same range as on the L1 ball. With none, the norm is L2.
    """

    centre: Tensor
    reach: Tensor
    changes: int | None

    def radius(self, layer: Callable[[Tensor, Tensor], Tensor], weights: Tensor) -> Tensor:
        """Return how far a linear layer's outputs can move: the dual norm of their weights."""
        if self.changes is None:
            return (layer(self.reach.square(), weights.square()) + 1e-30).sqrt()
        largest, is_dense = self.reach.flatten(1).amax(1), weights.ndim == self.reach.ndim == 2
        unit = (self.reach / largest[:, None].clamp_min(1e-30)).amax(0) if is_dense else 1.0
        gains = (weights.abs() * unit).flatten(1)
        gains = gains.topk(min(self.changes, gains.shape[1])).values.sum(1)
        if is_dense:
            return largest[:, None] * gains
        return (largest[:, None] * gains).reshape(len(largest), -1, *[1] * (weights.ndim - 2))


class Interval(Tensor):
    """Stands in for a batch of tensors between `low` and `high`. It holds no values of its own.

    One pair of `ends` and `middle` is given, and the other is worked out if it is needed.
    """

    learns_statistics = False  # whether batch normalisation follows the batch; it is passed on
    ball: Ball | None = None  # also holds them, up to the first layer
    last_layer: "tuple[Interval, Tensor] | None" = None  # the source and weights that made them
    logits: "Interval | None" = None  # the source, if they are a sigmoid or a softmax

    @classmethod
    def of(cls, like: Tensor, **known: Any) -> "Interval":
        made = like.new_empty(()).expand(like.shape).as_subclass(cls)
        vars(made).update(known)
        return made

    @cached_property
    def ends(self) -> tuple[Tensor, Tensor]:
        centre, radius = self.middle
        return centre - radius, centre + radius

    @cached_property
    def middle(self) -> tuple[Tensor, Tensor]:
        """The centre and the radius."""
        if "ends" not in vars(self):
            raise Unsupported("a softmax that is not the last step")
        low, high = self.ends
        radius = (high - low).mul_(0.5)
        return low + radius, radius

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        spelled, kwargs = func.__name__, dict(kwargs or {})
        if spelled in ("__get__", "__len__", "dim", "numel", "size"):
            with torch._C.DisableTorchFunctionSubclass():
                if isinstance(answer := func(*args, **kwargs), Tensor):
                    raise Unsupported("an attribute of a tensor, such as `T` or `data`")
                return answer
        name = spelled.strip("_")
        in_place = kwargs.pop("inplace", False) or spelled == f"{name}_"
        if spelled == f"{name}_":
            func = getattr(Tensor, name, None) or getattr(functional, name, None)
        source = next(x for x in tree_iter((args, kwargs)) if isinstance(x, Interval))
        answer = _applied(name, func, args, kwargs)
        for part in tree_leaves(answer):
            part.learns_statistics = source.learns_statistics
        if in_place and answer is not source:
            answer.logits = None  # that was the source
            source.__dict__ = dict(vars(answer))
        return answer


def worst_scores(scores: Interval, labels: Tensor, target: int | None) -> Tensor:
    """Bound from above each class's lead over the label. With a target, only that class's.

    A last linear layer is first merged with the differences, which makes the bound tighter.
    """
    centre, radius = (part.reshape(len(labels), -1) for part in scores.middle)
    if centre.shape[1] == 1:  # the first class scores 0
        centre, radius = functional.pad(centre, (1, 0)), functional.pad(radius, (1, 0))
    is_label = functional.one_hot(labels, centre.shape[1]).bool()
    if scores.last_layer is not None and 1 < len(scores.last_layer[1]) == centre.shape[1]:
        source, weights = scores.last_layer
        spreads = (weights[labels, None] - weights).abs()
        radius = (spreads @ source.middle[1].to(weights.dtype)[..., None])[..., 0]
    else:
        radius = (radius + radius.gather(1, labels[:, None])) * ~is_label
    if target is not None:
        radius = radius * (torch.arange(centre.shape[1], device=centre.device) == target)
    return centre - centre.gather(1, labels[:, None]) + radius


def _applied(name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    x = args[0] if args else None

    def at(side: Callable[[Interval], Tensor]) -> Any:
        given, named = tree_map(lambda a: side(a) if isinstance(a, Interval) else a, (args, kwargs))
        return func(*given, **named)

    if name in _ARITHMETIC and not kwargs:
        return _ARITHMETIC[name](*args)
    if name in _MONOTONE and kwargs.get("mode") != "bicubic":
        lows, highs = at(lambda x: x.ends[0]), at(lambda x: x.ends[1])
        known = {"logits": x} if name == "sigmoid" else {}
        return tree_map(lambda *ends: Interval.of(ends[0], ends=ends, **known), lows, highs)
    if not isinstance(x, Interval) or any(isinstance(a, Interval) for a in args[1:]):
        raise Unsupported(f"this use of {name!r}")
    if name in _IDENTITIES:
        return _reshaped(x, lambda part: part)
    if name in _RESHAPES:
        move = Tensor.reshape if name == "view" else func  # our layout in memory may differ
        return _reshaped(x, lambda part: move(part, *args[1:], **kwargs))
    if name in _TURNS:
        low, high = x.ends
        turn = low.clamp_min(_TURNS[name]).minimum(high)
        values = torch.stack([func(z, *_like(z, args[1:]), **kwargs) for z in (low, turn, high)])
        return Interval.of(low, ends=(values.amin(0), values.amax(0)))
    if name in _LAYERS:
        return _layer(func, *args, **kwargs)
    if name == "batch_norm":
        return _normalised(*args, **kwargs)
    if name in ("softmax", "log_softmax"):
        return Interval.of(x.middle[0], logits=x)
    raise Unsupported(f"the PyTorch operation {name!r}")


def _like(x: Tensor, constants: Any) -> Any:
    return tree_map(lambda a: a.to(x.dtype) if isinstance(a, Tensor) else a, constants)


def _reshaped(x: Interval, move: Callable[[Tensor], Tensor]) -> Interval:
    known = {k: tuple(map(move, vars(x)[k])) for k in ("ends", "middle") if k in vars(x)}
    if x.ball is not None:
        known["ball"] = Ball(move(x.ball.centre), move(x.ball.reach), x.ball.changes)
    if not known:
        return x  # a softmax, of which only the logits are wanted
    like = next(iter(known.values()))[0]
    return Interval.of(like, last_layer=x.last_layer, logits=x.logits, **known)


def _layer(
    func: Any, x: Interval, weight: Tensor, bias: Tensor | None = None, *rest: Any, **named: Any
) -> Interval:
    """The centre goes through the layer, and the radius through the sizes of its weights."""
    (centre, radius), is_dense = x.middle, func is functional.linear
    layout = torch.channels_last if weight.ndim == 4 else torch.preserve_format
    weights, bias = weight.to(centre.dtype, memory_format=layout), _like(centre, bias)

    def layer(values: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        return func(values, weights, bias, *rest, **named)

    centre, radius = layer(centre, weights, bias), layer(radius, weights.abs())
    is_plain = x.ndim == 2 if is_dense else "transpose" not in func.__name__
    if x.ball is not None and is_plain:
        middle, reach = layer(x.ball.centre, weights, bias), x.ball.radius(layer, weights)
        low, high = (
            (centre - radius).maximum(middle - reach),
            (centre + radius).minimum(middle + reach),
        )
        return Interval.of(low, ends=(low, high))
    can_merge = is_dense and is_plain and weight.numel() <= _MOST_MERGED
    return Interval.of(
        centre, middle=(centre, radius), last_layer=(x, weight) if can_merge else None
    )


def _normalised(
    x: Interval, mean: Any, variance: Any, weight: Any = None, bias: Any = None, **settings: Any
) -> Interval:
    """Normalise by the statistics of the batch's centres, and keep their running means.

    Shi and others (2021) take those of the clean rows, which needs a second pass.
    """
    if mean is None:
        raise Unsupported("a normalisation by the statistics of the batch")
    centre, radius = x.middle
    if x.learns_statistics and (weight is None or weight.requires_grad) and len(centre) > 1:
        stored, (mean, variance) = (mean, variance), _Moments.apply(centre)
        for running, new in zip(stored, (mean, variance), strict=True):
            running.lerp_(new.detach(), _MOMENTUM)
    factor = (variance + settings.get("eps", 1e-5)).rsqrt() * (1.0 if weight is None else weight)
    shift = (0.0 if bias is None else bias) - mean * factor
    middle, ball = (_by_channel(centre, factor, shift), _by_channel(radius, factor.abs())), x.ball
    if ball is not None:
        moved = _by_channel(ball.centre, factor, shift), _by_channel(ball.reach, factor.abs())
        ball = Ball(*moved, ball.changes)
    return Interval.of(centre, middle=middle, ball=ball)


def _by_channel(x: Tensor, factor: Tensor, shift: Tensor | None = None) -> Tensor:
    """Return `x * factor + shift`. This kernel takes one pass, where broadcasting takes several."""
    zeros = torch.zeros_like(factor)
    return functional.batch_norm(x, zeros, zeros + 0.5, factor, shift, eps=0.5)


class _Moments(torch.autograd.Function):
    """Each channel's mean and variance, several times as fast as by `torch.var_mean`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        dtype = torch.promote_types(x.dtype, torch.float32)
        mean, variance = (x.new_zeros(x.shape[1], dtype=dtype) for _ in range(2))
        functional.batch_norm(x, mean, variance, training=True, momentum=1.0)
        ctx.save_for_backward(x, mean)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, by_mean: Tensor, by_variance: Tensor) -> Tensor:
        x, mean = ctx.saved_tensors
        count = x.numel() // len(mean)
        slope = 2 * by_variance / (count - 1)
        return _by_channel(x, slope, by_mean / count - slope * mean)


def _sum(x: Any, y: Any) -> Interval:
    x, y = (x, y) if isinstance(x, Interval) else (y, x)
    centre, radius = x.middle
    if isinstance(y, Interval):
        centre, radius = centre + y.middle[0], radius + y.middle[1]
        return Interval.of(centre, middle=(centre, radius))
    centre = centre + (y := _like(centre, y))
    is_same = centre.shape == radius.shape
    ball = x.ball._replace(centre=x.ball.centre + y) if x.ball and is_same else None
    return Interval.of(centre, middle=(centre, radius.expand_as(centre)), ball=ball)


def _product(x: Any, y: Any) -> Interval:
    x, y = (x, y) if isinstance(x, Interval) else (y, x)
    if isinstance(y, Interval):
        corners = torch.stack([a * b for a in x.ends for b in y.ends])
        return Interval.of(corners[0], ends=(corners.amin(0), corners.amax(0)))
    centre, radius = x.middle
    centre, ball = centre * (y := _like(centre, y)), None
    if x.ball is not None and centre.shape == radius.shape:
        ball = Ball(x.ball.centre * y, x.ball.reach * abs(y), x.ball.changes)
    return Interval.of(centre, middle=(centre, radius * abs(y)), ball=ball)


def _constant(y: Any) -> Any:
    if isinstance(y, Interval):
        raise Unsupported("a quotient or a matrix product of two values that vary")
    return y


_ARITHMETIC: dict[str, Callable[..., Interval]] = {
    **dict.fromkeys(("add", "iadd", "radd"), _sum),
    **dict.fromkeys(("mul", "imul", "rmul"), _product),
    **dict.fromkeys(("sub", "isub"), lambda x, y: _sum(x, -y)),
    **dict.fromkeys(("div", "truediv", "itruediv"), lambda x, y: _product(x, 1 / _constant(y))),
    **dict.fromkeys(("matmul", "mm"), lambda x, y: _layer(functional.linear, x, _constant(y).mT)),
    "rsub": lambda x, y: _sum(-x, y),
    "neg": lambda x: _product(x, -1.0),
}
