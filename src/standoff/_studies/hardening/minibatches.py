"""Networks learn from fresh attacks on each minibatch."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.neural_network._base import ACTIVATIONS, DERIVATIVES
from sklearn.pipeline import Pipeline

from standoff._studies.hardening.workshop import Family, Recipe, Workshop
from standoff._studies.leverage import form_of
from standoff._studies.worst import Attacker

_BATCH, _FEWEST_BATCHES, _MOST_BATCHES, _DESCENTS = 64, 60, 300, 3  # batches in one round
_LEAST_RATE, _RATE_PER_WEIGHT = 2e-3, 5e-3


def family(shop: Workshop) -> Family | None:
    """A recipe's strength is the size of its attacks, as a multiple of the budget."""
    training = shop.training
    if training.trainer.fit or training.is_text or shop.subject.threat.norm == "patch":
        return None
    if training.is_module:
        models = _modules
    elif type(_last(shop.plain)) is MLPClassifier and form_of(shop.plain, shop.subject):
        models = _perceptrons
    else:
        return None

    def recipe(strength: float) -> Recipe:
        size = shop.attack_size(strength)
        return Recipe(
            lambda rounds: f"training on minibatches of attacks of size {size:.3g}, round {rounds}",
            partial(models, size),
        )

    return Family(recipe, (1.0, 1.5), 1)


def _last(model: Any) -> Any:
    return model[-1] if type(model) is Pipeline else model


def _rounds(shop: Workshop) -> Iterator[np.ndarray]:
    """Yield the training rows of each round. A small set is gone through several times."""
    random = np.random.default_rng(shop.training.trainer.seed)
    rows = _BATCH * int(np.clip(len(shop.index) // 8, _FEWEST_BATCHES, _MOST_BATCHES))
    while True:
        passes = [random.permutation(shop.index) for _ in range(1 + rows // len(shop.index))]
        yield np.concatenate(passes)[:rows]


def _rate(weights: list[np.ndarray]) -> float:
    """Adam's steps have the size of its rate, which large weights would hardly feel."""
    size = np.sqrt(np.mean(np.concatenate([part.ravel() for part in weights]) ** 2))
    return max(_LEAST_RATE, _RATE_PER_WEIGHT * float(size))


def _modules(size: float, shop: Workshop) -> Iterator[Any]:
    from standoff._run.training import Schedule

    trainer: Any = shop.training.trainer
    module, attacker = deepcopy(shop.plain), Attacker(shop.training, shop.subject)
    run = trainer.classifier(module).differentiate
    rate = _rate([weights.double().numpy(force=True) for weights in module.parameters()])

    def with_both_classes(points: np.ndarray) -> tuple[np.ndarray, Any]:
        scores, pullback = run(points)
        if scores.shape[1] > 1:
            return scores, pullback
        return np.column_stack([0 * scores, scores]), lambda weights: pullback(weights[:, 1:])

    def perturb(_: Any, rows: Any, labels: Any) -> Any:
        points, codes = rows.flatten(1).double().numpy(force=True), labels.numpy(force=True)
        points = attacker.descended(with_both_classes, points, codes, size, _DESCENTS)
        return rows.new_tensor(points).reshape(rows.shape)

    for turn, index in enumerate(_rounds(shop)):
        schedule = Schedule(epochs=1, learning_rate=rate, seed=trainer.seed + turn)
        trainer.refits += 1
        with trainer.guarded("be trained on attacks"):
            trainer.trained(module, shop.training.examples[index], schedule, perturb)
        yield deepcopy(module)


def _perceptrons(size: float, shop: Workshop) -> Iterator[Any]:
    """The steps in front stay as they were fitted, and the layers go on learning."""
    trainer, space, y = shop.training.trainer, shop.subject.space, shop.training.examples.y
    attacker, fitted = Attacker(shop.training, shop.subject), _last(shop.plain)
    inputs = form_of(shop.plain, shop.subject).inputs
    # Not every solver can go on from where it stopped, so a new one takes over the weights.
    shape = {name: getattr(fitted, name) for name in ("hidden_layer_sizes", "activation", "alpha")}
    rate = _rate(_weights(fitted))
    learner = MLPClassifier(**shape, learning_rate_init=rate, shuffle=False, random_state=0)
    learner.partial_fit(
        inputs.features(space.values(shop.index[:1])), y[:1], classes=fitted.classes_
    )
    for own, given in zip(_weights(learner), _weights(fitted), strict=True):
        own[...] = given
    run, codes = partial(_differentiated, learner, inputs), trainer.codes(y)
    for index in _rounds(shop):
        trainer.refits += 1
        batches = np.sort(index.reshape(-1, _BATCH), axis=1)
        with trainer.guarded("be trained on attacks"):
            for step, batch in enumerate(batches):
                rows, places = np.unique(batch, return_inverse=True)
                points = space.values(rows)[places]
                points = attacker.descended(run, points, codes[batch], size, _DESCENTS)
                learner.partial_fit(
                    inputs.features(points.clip(inputs.floor, inputs.ceiling)), y[batch]
                )
                learner._optimizer.learning_rate_init = rate * (1 - step / len(batches))
        model = deepcopy(shop.plain)
        for own, learned in zip(_weights(_last(model)), _weights(learner), strict=True):
            own[...] = learned
        yield model


def _weights(model: Any) -> list[np.ndarray]:
    return [*model.coefs_, *model.intercepts_]


def _differentiated(model: Any, inputs: Any, points: np.ndarray) -> tuple[np.ndarray, Any]:
    """Reading the form again after each minibatch would take far longer than this."""
    layers = [inputs.features(points)]
    for weights, bias in zip(model.coefs_[:-1], model.intercepts_, strict=False):
        layers.append(layers[-1] @ weights + bias)
        ACTIVATIONS[model.activation](layers[-1])
    scores = layers[-1] @ model.coefs_[-1] + model.intercepts_[-1]
    outputs = scores.shape[1]

    def pullback(pulls: np.ndarray) -> np.ndarray:
        pulls = pulls[:, -outputs:] @ model.coefs_[-1].T
        for weights, layer in zip(model.coefs_[-2::-1], layers[:0:-1], strict=True):
            DERIVATIVES[model.activation](layer, pulls)
            pulls = pulls @ weights.T
        return pulls if inputs.is_identity else pulls @ inputs.matrix.T

    return np.column_stack([0 * scores, scores]) if outputs == 1 else scores, pullback
