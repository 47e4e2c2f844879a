"""`standoff fit mlp` and `standoff fit cnn`."""

import math
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import click

from standoff._cli.confusion import confusion_text
from standoff._cli.terminal import show, tell
from standoff._core.errors import StandoffError, listing
from standoff._core.extras import extra
from standoff._core.figures import counted

NETWORKS = ("mlp", "cnn")
_SHARED = (
    "hidden",
    "epochs",
    "batch_size",
    "optimizer",
    "learning_rate",
    "weight_decay",
    "dropout",
)
OWNERS = dict.fromkeys(_SHARED, "mlp and cnn") | dict.fromkeys(
    ("channels", "pooling", "shape"), "cnn"
)

_MOST_HELD_OUT, _MOST_WEIGHTS = 5000, 1 << 26
_FEWEST_STEPS, _MOST_EPOCHS = 2500, 200


class _Sizes(click.ParamType):
    name = "N,N"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[int, ...]:
        parts = value.replace("x", ",").split(",")
        return tuple(click.IntRange(1, 1 << 16).convert(part, param, ctx) for part in parts)


def network_options(command: Callable[..., Any]) -> Callable[..., Any]:
    options = [
        (
            "--hidden",
            _Sizes(),
            "mlp, cnn: the widths of the dense layers (default 64,64; cnn: 64).",
        ),
        ("--channels", _Sizes(), "cnn: the channels of each convolution (default 8,16)."),
        (
            "--pooling",
            click.Choice(["max", "average"]),
            "cnn: after each convolution (default max).",
        ),
        ("--shape", _Sizes(), "cnn: the shape of a flat row's image, as 28,28 or 3,32,32."),
        ("--epochs", click.IntRange(1), "mlp, cnn: passes over the rows (default 4; more if few)."),
        ("--batch-size", click.IntRange(1), "mlp, cnn: rows in a minibatch (default 64)."),
        ("--optimizer", click.Choice(["adam", "momentum"]), "mlp, cnn (default adam)."),
        ("--learning-rate", click.FloatRange(0, 100, min_open=True), "mlp, cnn."),
        ("--weight-decay", click.FloatRange(0, 100), "mlp, cnn (default 0.0001)."),
        ("--dropout", click.FloatRange(0, 1, max_open=True), "mlp, cnn (default 0; cnn: 0.1)."),
    ]
    for name, kind, text in reversed(options):
        command = click.option(name, type=kind, help=text)(command)
    return command


def fit_network(
    kind: str, data: Any, y: Any, seed: int, output: str, settings: dict[str, Any]
) -> None:
    """Train on all but a few held-out rows, save the model, and print its accuracy on those."""
    import numpy as np
    from sklearn.utils import _safe_indexing

    if any(value != value for value in settings.values()):
        raise StandoffError("An option is nan. Give it a number.")
    order = np.random.default_rng(seed).permutation(len(y))
    # One row of each class always trains.
    spare = np.delete(order, np.unique(y[order], return_index=True)[1])
    held = spare[: min(len(y) // 10, _MOST_HELD_OUT)]
    kept = np.setdiff1d(order, held)
    batch_size = settings.setdefault("batch_size", 64)
    settings.setdefault(
        "epochs", max(4, min(_MOST_EPOCHS, _FEWEST_STEPS * batch_size // len(kept)))
    )
    trainer = _fit_cnn if kind == "cnn" else _fit_mlp
    model, words = trainer(
        data, _safe_indexing(data.X, kept), y[kept], output, seed=seed, **settings
    )
    show(
        f"Fitted {kind} on {counted(len(kept), 'row')}, with {len(model.classes_):,} classes: "
        f"{listing(model.classes_, 10)}.\nModel: {words}; {counted(settings['epochs'], 'epoch')}."
        f"\nSaved {output}"
    )
    if len(held):
        true, predicted = y[held], model.predict(_safe_indexing(data.X, held))
        show(f"Accuracy on {counted(len(held), 'held-out row')}: {(true == predicted).mean():.1%}")
        show(confusion_text(true.tolist(), predicted.tolist(), model.classes_.tolist()))


def _fit_mlp(
    data: Any,
    X: Any,
    y: Any,
    output: str,
    *,
    hidden: tuple[int, ...] = (64, 64),
    dropout: float = 0.0,
    **schedule: Any,
) -> tuple[Any, str]:
    """An `MLPClassifier` behind its encoding. PyTorch is needed only to train it with dropout."""
    import numpy as np
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.frozen import FrozenEstimator
    from sklearn.neural_network import MLPClassifier
    from sklearn.preprocessing import MinMaxScaler

    from standoff._cli.recipes import Columns
    from standoff._io.data import FIRST_INDEX_ATTRIBUTE
    from standoff._io.models import save_model

    columns, uses_adam = Columns(X), schedule.get("optimizer", "adam") == "adam"
    _check_weights([columns.encoded_width, *hidden])
    batch_size = min(schedule["batch_size"], len(y))
    mlp = MLPClassifier(
        hidden,
        solver="adam" if uses_adam else "sgd",
        alpha=schedule.get("weight_decay", 1e-4) * batch_size,  # it is divided by the batch's size
        batch_size=batch_size,
        learning_rate_init=schedule.get("learning_rate", 1e-3 if uses_adam else 0.03),
        max_iter=1 if dropout else schedule["epochs"],
        n_iter_no_change=schedule["epochs"],
        random_state=schedule["seed"],
    )
    model = columns.before(mlp, scale=True, fill=False)
    if data.shape is not None and len(data.shape) > 1:
        # A pixel that hardly ever varies would be blown up by its own spread.
        scaler = MinMaxScaler().fit(np.resize([X.min(), X.max()], (X.shape[1], 2)).T)
        model.steps[-2] = "scaler", FrozenEstimator(scaler)
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        np.errstate(all="ignore"),
    ):
        try:
            model.fit(X, y)
        except ValueError as error:
            raise _diverged() if "non-finite" in str(error) else error from None
    if dropout:
        _train_with_dropout(mlp, model[:-1].transform(X), y, dropout, schedule)
    del mlp._optimizer, mlp._random_state
    if data.first_index is not None:
        setattr(model, FIRST_INDEX_ATTRIBUTE, data.first_index)
    save_model(model, output)
    return model, f"ReLU layers of {', '.join(map(str, hidden))}"


def _train_with_dropout(mlp: Any, features: Any, y: Any, dropout: float, schedule: Any) -> None:
    nn = extra("torch.nn", "torch")
    from standoff._domains.table import dense

    widths = [len(weights) for weights in mlp.coefs_]
    module = _trained(
        lambda: nn.Sequential(*_dense_layers(widths, mlp.n_outputs_, dropout)),
        dense(features),
        mlp.classes_.searchsorted(y),
        schedule,
    )
    arrays = [parameter.detach().double().numpy().T.copy() for parameter in module.parameters()]
    mlp.coefs_, mlp.intercepts_ = arrays[::2], arrays[1::2]


def _fit_cnn(
    data: Any,
    X: Any,
    y: Any,
    output: str,
    *,
    channels: tuple[int, ...] = (8, 16),
    hidden: tuple[int, ...] = (64,),
    pooling: str = "max",
    dropout: float = 0.1,
    shape: tuple[int, ...] | None = None,
    **schedule: Any,
) -> tuple[Any, str]:
    """Convolutions with ReLU and pooling, then dense layers, as an ONNX file."""
    import numpy as np

    nn, _ = extra("torch.nn", "torch"), extra("onnx", "torch")
    from standoff._families.networks.read.onnx_model import OnnxModel
    from standoff._io.onnx_export import exported
    from standoff._io.onnx_files import save_onnx

    rows, shape, image = _images(X, shape or data.shape)
    classes, codes = np.unique(y, return_inverse=True)
    mean, spread = np.float32(rows.mean()), np.float32(rows.std() or 1.0)

    def layers() -> Any:
        stack, (depth, *sides) = [], image.places.shape
        for count in channels:
            size = 5 if min(sides) >= 12 else 3
            padding = 0 if size == 5 else 1
            stack += [nn.Conv2d(depth, count, size, padding=padding), nn.ReLU()]
            depth, sides = count, [side + 2 * padding - size + 1 for side in sides]
            if min(sides) >= 4:
                stack.append((nn.MaxPool2d if pooling == "max" else nn.AvgPool2d)(2))
                sides = [side // 2 for side in sides]
        widths = [depth * math.prod(sides), *hidden]
        return nn.Sequential(*stack, nn.Flatten(), *_dense_layers(widths, len(classes), dropout))

    _check_weights([5 * count for count in channels])
    module = _trained(layers, ((rows - mean) / spread)[:, image.places], codes, schedule)
    preprocess: list[Any] = [("Sub", [np.array(mean)], {}), ("Div", [np.array(spread)], {})]
    if len(shape) == 3 and shape != image.places.shape:
        preprocess.append(("Transpose", [], {"perm": [0, 3, 1, 2]}))
    shape = shape if len(shape) == 3 else image.places.shape
    proto = exported(module, shape, classes.tolist(), preprocess)
    save_onnx(proto, output)
    words = f"convolutions of {', '.join(map(str, channels))} channels with {pooling} pooling"
    return OnnxModel(proto).for_rows(shape), f"{words}, then {', '.join(map(str, hidden))} units"


def _images(X: Any, shape: tuple[int, ...] | None) -> tuple[Any, tuple[int, ...], Any]:
    """Return flat float32 rows, the shape of one, and its layout."""
    import numpy as np

    from standoff._domains.image import Image
    from standoff._domains.table import dense

    try:
        rows = dense(X).astype(np.float32)
    except (TypeError, ValueError):
        raise StandoffError("A cnn needs images, but a column holds text. Try mlp.") from None
    if not np.isfinite(rows).all():
        raise StandoffError("A cnn needs images, but some pixels are missing. Fill them in.")
    width = rows.shape[1]
    shape = shape or (width,)
    is_image = len(shape) in (2, 3) or (len(shape) == 1 and math.isqrt(width) ** 2 == width)
    if math.prod(shape) != width or not is_image:
        raise StandoffError(
            f"Each row has {width:,} numbers, which are no image of the shape {shape}. "
            "Give --shape as HEIGHT,WIDTH or CHANNELS,HEIGHT,WIDTH."
        )
    return rows, shape, Image.of(shape)


def _dense_layers(widths: list[int], outputs: int, dropout: float) -> list[Any]:
    from torch import nn

    _check_weights([*widths, outputs])
    hidden = [(nn.Linear(*pair), nn.ReLU(), nn.Dropout(dropout)) for pair in pairwise(widths)]
    return [*(layer for layers in hidden for layer in layers), nn.Linear(widths[-1], outputs)]


def _trained(make: Callable[[], Any], X: Any, codes: Any, schedule: dict[str, Any]) -> Any:
    import torch

    from standoff._run.training import Schedule, train

    def after_epoch(epoch: int, loss: float) -> None:
        if not math.isfinite(loss):
            raise _diverged()
        if epoch % (1 + schedule["epochs"] // 12) == 0:
            tell(f"Epoch {epoch} of {schedule['epochs']}: loss {loss:.4f}")

    torch.manual_seed(schedule["seed"])
    module = make().to(memory_format=torch.channels_last)  # pooling is far faster this way
    # Decay shrinks unused weights until they are subnormal, and those are many times slower.
    torch.set_flush_denormal(True)
    try:
        return train(module, X, codes, Schedule(**schedule), after_epoch=after_epoch)
    finally:
        torch.set_flush_denormal(False)


def _check_weights(widths: list[int]) -> None:
    if sum(map(math.prod, pairwise(widths))) > _MOST_WEIGHTS:
        raise StandoffError(
            f"That network has over {_MOST_WEIGHTS:,} weights. Use narrower layers."
        )


def _diverged() -> StandoffError:
    return StandoffError("Training diverged, so nothing was saved. Lower --learning-rate.")
