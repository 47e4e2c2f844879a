"""`standoff fit mlp` and `standoff fit cnn`. PyTorch and ONNX are imported only where needed."""

import json
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils import _safe_indexing

from standoff._cli.recipes import Columns
from standoff._cli.terminal import show, tell
from standoff._cli.validation import confusion_text
from standoff._core.errors import StandoffError, listing
from standoff._core.extras import extra
from standoff._core.figures import counted
from standoff._domains.image import Image
from standoff._domains.table import dense
from standoff._io.data import Data
from standoff._io.models import save_model
from standoff._io.writing import replacing

_MOST_HELD_OUT, _MOST_WEIGHTS = 5000, 1 << 26
_FEWEST_STEPS, _MOST_EPOCHS = 2500, 200
_ONNX_OPSET, _ONNX_FORMAT = 17, 8

_Operator = tuple[str, list[np.ndarray], dict[str, Any]]  # its ONNX name, weights and attributes


def fit_network(
    kind: str, data: Data, y: np.ndarray, seed: int, output: str, settings: dict[str, Any]
) -> None:
    """Train on all but a few held-out rows, save the model, and print its accuracy on those."""
    if any(value != value for value in settings.values()):
        raise StandoffError("An option is nan. Give it a number.")
    order = np.random.default_rng(seed).permutation(len(y))
    # One row of each class always trains.
    eligible = np.delete(order, np.unique(y[order], return_index=True)[1])
    held = eligible[: min(len(y) // 10, _MOST_HELD_OUT)]
    kept = np.setdiff1d(order, held)
    batch_size = settings.setdefault("batch_size", 64)
    epochs = max(4, min(_MOST_EPOCHS, _FEWEST_STEPS * batch_size // len(kept)))
    settings = {"epochs": epochs, "seed": seed} | settings
    training = replace(data, X=_safe_indexing(data.X, kept), y=y[kept])
    model, words = (_fit_cnn if kind == "cnn" else _fit_mlp)(training, output, settings)
    show(
        f"Fitted {kind} on {counted(len(kept), 'row')}, with {len(model.classes_):,} classes: "
        f"{listing(model.classes_, 10)}.\nModel: {words}; {counted(settings['epochs'], 'epoch')}."
        f"\nSaved {output}"
    )
    if len(held):
        true, predicted = y[held], model.predict(_safe_indexing(data.X, held))
        show(f"Accuracy on {counted(len(held), 'held-out row')}: {(true == predicted).mean():.1%}")
        show(confusion_text(true.tolist(), predicted.tolist(), model.classes_.tolist()))


def _fit_mlp(data: Data, output: str, schedule: dict[str, Any]) -> tuple[Any, str]:
    """An `MLPClassifier` in a pipeline. PyTorch is needed only to train it with dropout."""
    X, y = data.X, np.asarray(data.y)
    hidden, dropout = schedule.pop("hidden", (64, 64)), schedule.pop("dropout", 0.0)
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
    model = columns.pipeline(mlp, scale=True, fill=False)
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
        except ValueError:
            weights = getattr(mlp, "coefs_", []) + getattr(mlp, "intercepts_", [])
            if all(np.isfinite(array).all() for array in weights):
                raise
            raise _diverged() from None
    if dropout:
        _train_with_dropout(mlp, model[:-1].transform(X), y, dropout, schedule)
    del mlp._optimizer, mlp._random_state
    save_model(model, output, data.first_index)
    return model, f"ReLU layers of {', '.join(map(str, hidden))}"


def _train_with_dropout(
    mlp: MLPClassifier, X: Any, y: np.ndarray, dropout: float, schedule: dict[str, Any]
) -> None:
    nn = extra("torch.nn", "torch")
    widths = [len(weights) for weights in mlp.coefs_]
    module = _trained(
        lambda: nn.Sequential(*_dense_layers(widths, mlp.n_outputs_, dropout)),
        dense(X),
        mlp.classes_.searchsorted(y),
        schedule,
    )
    arrays = [parameter.detach().double().numpy().T.copy() for parameter in module.parameters()]
    mlp.coefs_, mlp.intercepts_ = arrays[::2], arrays[1::2]


def _fit_cnn(data: Data, output: str, schedule: dict[str, Any]) -> tuple[Any, str]:
    """Convolutions with ReLU and pooling, then dense layers, as an ONNX file."""
    nn, _ = extra("torch.nn", "torch"), extra("onnx", "torch")
    from standoff._families.networks.read.onnx_model import OnnxModel

    channels, hidden = schedule.pop("channels", (8, 16)), schedule.pop("hidden", (64,))
    pooling, dropout = schedule.pop("pooling", "max"), schedule.pop("dropout", 0.1)
    rows, shape, image = _images(data.X, schedule.pop("shape", data.shape))
    classes, codes = np.unique(np.asarray(data.y), return_inverse=True)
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
    preprocess: list[_Operator] = [("Sub", [np.array(mean)], {}), ("Div", [np.array(spread)], {})]
    if len(shape) == 3 and shape != image.places.shape:
        preprocess.append(("Transpose", [], {"perm": [0, 3, 1, 2]}))
    shape = shape if len(shape) == 3 else image.places.shape
    proto = _as_onnx([*preprocess, *map(_operator, module)], shape, classes.tolist())
    with replacing(output) as stream:
        stream.write(proto.SerializeToString())
    words = f"convolutions of {', '.join(map(str, channels))} channels with {pooling} pooling"
    return OnnxModel(proto).for_rows(shape), f"{words}, then {', '.join(map(str, hidden))} units"


def _images(X: Any, shape: tuple[int, ...] | None) -> tuple[np.ndarray, tuple[int, ...], Image]:
    """Return flat float32 rows, the shape of one, and its layout."""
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


def _as_onnx(operators: list[_Operator], shape: tuple[int, ...], classes: list[Any]) -> Any:
    """Chain the operators into a model for rows of this shape."""
    from onnx import TensorProto, helper, numpy_helper

    from standoff._families.networks.read.onnx_model import CLASSES_KEY

    nodes, tensors, value = list[Any](), list[Any](), "rows"
    for place, (operator, arrays, options) in enumerate(operators):
        names = [f"{operator}{place}.{k}" for k in range(len(arrays))]
        tensors += map(numpy_helper.from_array, arrays, names)
        nodes.append(helper.make_node(operator, [value, *names], [f"{operator}{place}"], **options))
        value = nodes[-1].output[0]
    nodes[-1].output[0] = "scores"
    rows = helper.make_tensor_value_info("rows", TensorProto.FLOAT, ["rows", *shape])
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["rows", len(classes)])
    model = helper.make_model(
        helper.make_graph(nodes, "network", [rows], [scores], tensors),
        opset_imports=[helper.make_opsetid("", _ONNX_OPSET)],
        ir_version=_ONNX_FORMAT,
        producer_name="standoff",
    )
    helper.set_model_props(model, {CLASSES_KEY: json.dumps(classes)})
    return model


def _operator(layer: Any) -> _Operator:
    from torch import nn

    arrays = [parameter.detach().cpu().numpy() for parameter in layer.parameters()]
    match layer:
        case nn.Conv2d():
            return "Conv", arrays, {"strides": layer.stride, "pads": layer.padding * 2}
        case nn.Linear():
            return "Gemm", arrays, {"transB": 1}
        case nn.MaxPool2d() | nn.AvgPool2d():
            window = {"kernel_shape": [layer.kernel_size] * 2, "strides": [layer.stride] * 2}
            return "MaxPool" if isinstance(layer, nn.MaxPool2d) else "AveragePool", [], window
    return {nn.ReLU: "Relu", nn.Flatten: "Flatten", nn.Dropout: "Identity"}[type(layer)], [], {}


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
