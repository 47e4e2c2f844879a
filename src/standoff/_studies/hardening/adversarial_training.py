"""Adversarial training: learn from the worst inputs within the budget, with their true labels.

A model is refitted, round by round, on the training rows and all the attacks so far. An
`MLPClassifier` learns from fresh attacks on each minibatch (Madry and others, 2018), which unlike
certified training needs no PyTorch.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.neural_network._base import ACTIVATIONS, DERIVATIVES
from sklearn.pipeline import Pipeline

from standoff._core.threat import edits_in_place
from standoff._domains.words import edited
from standoff._families.networks.form import Network
from standoff._preprocess.inputs import InputMap
from standoff._result.result import Result
from standoff._run.measure import measure
from standoff._run.refits.examples import Examples
from standoff._run.refits.injection import Injection
from standoff._run.refits.trainer import class_margins
from standoff._studies.hardening.context import Context, Defence, Recipe
from standoff._studies.hardening.networks.defence import is_trainable
from standoff._studies.worst_case import Attacker, Differentiate

_MOST_ROWS, _MOST_CELLS = 2000, 1 << 21  # that are attacked in one round
_SHARE = 0.3  # of the rows. Small steps leave a choice of models within the cap on clean accuracy.
_MOST_WORDS, _COMPANIONS = 20_000, 8
_BATCH, _FEWEST_BATCHES, _MOST_BATCHES, _GRADIENT_STEPS = 64, 60, 300, 3  # batches in one round
_LEAST_RATE, _RATE_PER_WEIGHT = 2e-3, 5e-3


def defence(context: Context) -> Defence | None:
    """A recipe's strength is the size of its attacks, as a multiple of the budget."""
    training, norm = context.training, context.subject.threat.norm
    models = _retrained
    if training.is_module and is_trainable(context):
        return None  # `networks/` has trained it on attacks already
    goes_on = not (training.trainer.fit or training.is_text or norm == "patch")
    if (
        goes_on
        and type(_last(context.plain)) is MLPClassifier
        and isinstance(context.form, Network)
    ):
        models = _perceptrons
    method = "retraining on" if models is _retrained else "training on minibatches of"

    def recipe(strength: float) -> Recipe:
        size = strength * context.budget
        size = np.ceil(size) if norm in ("l0", "words", "patch") else size
        name = f"{method} attacks of size {size:.3g}"
        return Recipe(lambda rounds: f"{name}, round {rounds}", partial(models, size))

    # A stored attack seldom helps a model of neighbours, so one try is enough.
    if context.neighbourhood is not None:
        return Defence(recipe, (1.0,), 0)
    return Defence(recipe, (1.0, 1.5), 1)


def _retrained(size: float, context: Context) -> Iterator[Any]:
    training, model, examples = context.training, context.plain, context.examples
    trainer = training.trainer
    random = np.random.default_rng(trainer.seed)
    attack: Callable[[Any, np.ndarray, float], Examples]
    if edits_in_place(context.subject.threat):
        attack = partial(_edited_texts, context)
    elif training.is_text:
        attack = _WordAttacker(context, random)
    else:
        attack = partial(_attacked_rows, context, Attacker(training, context.subject))
    # A row that is wrong as it stands, or is the target already, has nothing to defend.
    useful = trainer.labels(model, examples.X) == examples.y
    useful &= examples.y != context.subject.threat.target
    rows = random.permutation(context.index[useful])
    most = min(_MOST_ROWS, _MOST_CELLS // context.subject.space.width + 1)
    share = min(int(np.ceil(_SHARE * len(rows))), most)
    for turn in count() if share else ():
        index = np.sort(rows.take(np.arange(share) + turn * share, mode="wrap"))
        examples += attack(model, index, size)
        model = trainer.refit(examples)
        yield model


def _glance(context: Context, model: Any, index: np.ndarray, size: float) -> Result:
    settings: dict[str, Any] = context.settings | {"timeout": 0.01, "queries": 100}
    return measure(model, context.training.examples[index].X, budget=size, **settings)


def _edited_texts(context: Context, model: Any, index: np.ndarray, size: float) -> Examples:
    result = _glance(context, model, index, size)
    return Examples(result.witness, context.training.examples.y[index])[result.upper <= size]


def _attacked_rows(
    context: Context, attacker: Attacker, model: Any, index: np.ndarray, size: float
) -> Examples:
    subject, space = context.subject, context.subject.space
    index = np.delete(index, list(subject.faults(space.values(index), None)))
    if len(index) == 0:
        return context.examples[:0]

    def witnesses() -> np.ndarray:
        """Return a witness within the size for each row that has one, and otherwise the row."""
        result = _glance(context, model, index, size)
        points = space.values(np.arange(len(index)), subject.witnesses(result.witness))
        return np.where((result.upper <= size)[:, None], points, space.values(index))

    is_patch = subject.threat.norm == "patch"
    points = witnesses() if is_patch else attacker.worst(model, index, size, witnesses)
    moved = (points != space.values(index)).any(axis=1)
    return Examples(space.rebuild(points, index), context.training.examples.y[index])[moved]


class _WordAttacker:
    """The very worst edit appends one word to every text, and a refit moves only that word.

    The next one then takes its place. So each text draws from a pool of the strongest words.
    """

    def __init__(self, context: Context, random: np.random.Generator) -> None:
        self.training, self.subject, self.random = context.training, context.subject, random
        injection = Injection(context.training, context.subject.threat.norm, None, _COMPANIONS + 1)
        seen = Counter(word for row in context.index for word in injection.training_words[row])
        self.words = [word for word, _ in seen.most_common(_MOST_WORDS)]
        listed = context.subject.rules.listed
        self.words = list(dict.fromkeys([*(listed or ()), *self.words]))
        self.may_append = np.array([listed is None or word in listed for word in self.words])
        # Beside other words, a word's effect includes its weight in a normalised text.
        others = self.words[len(self.words) // 8 :][:_COMPANIONS]
        self.probes = injection.texts([others, *([*others, word] for word in self.words)], 0).X
        self.places = {word: place for place, word in enumerate(self.words)}

    def __call__(self, model: Any, index: np.ndarray, size: float) -> Examples:
        trainer, examples = self.training.trainer, self.training.examples[index]
        scores, codes = trainer.scores(model, self.probes), trainer.codes(examples.y)
        effects, wanted = scores[1:] - scores[0], self.subject.threat.target
        targets = class_margins(trainer.scores(model, examples.X), codes)[1]
        if wanted is not None:
            targets = np.full_like(codes, trainer.codes(np.array([wanted])))
        points = self.subject.space.values(index)
        for own, target in set(zip(codes.tolist(), targets.tolist(), strict=True)):
            rows = np.flatnonzero((codes == own) & (targets == target))
            gains = effects[:, target] - effects[:, own]
            order = np.flatnonzero(self.may_append & (gains > 0))
            pool = order[np.argsort(-gains[order], kind="stable")][: max(len(rows), int(size))]
            for row in rows[[text is not None for text in points[rows]]]:
                body = self._edited(points[row].body, pool, gains, int(size))
                points[row] = replace(points[row], body=body)
        return Examples(self.subject.space.rebuild(points, index), examples.y)

    def _edited(self, body: str, pool: np.ndarray, gains: np.ndarray, size: int) -> str:
        rules = self.subject.rules
        count = size if rules.repeat and len(pool) else min(size, len(pool))
        drawn = self.random.choice(pool, count, replace=len(pool) < count)
        edits: list[tuple[float, Any]] = [(gains[place], self.words[place]) for place in drawn]
        for word, span in rules.tokeniser.places(body) if rules.delete else ():
            if word in self.places and gains[self.places[word]] < 0:
                edits.append((-gains[self.places[word]], span))
        best = [edit for _, edit in sorted(edits, key=lambda edit: -edit[0])[:size]]
        appended = [edit for edit in best if isinstance(edit, str)]
        return edited(body, appended, [edit for edit in best if not isinstance(edit, str)])


def _last(model: Any) -> Any:
    return model[-1] if type(model) is Pipeline else model


def _rounds(context: Context) -> Iterator[np.ndarray]:
    """Yield the training rows of each round. A small set is gone through several times."""
    random = np.random.default_rng(context.training.trainer.seed)
    rows = _BATCH * int(np.clip(len(context.index) // 8, _FEWEST_BATCHES, _MOST_BATCHES))
    while True:
        passes = [random.permutation(context.index) for _ in range(1 + rows // len(context.index))]
        yield np.concatenate(passes)[:rows]


def _rate(weights: list[np.ndarray]) -> float:
    """Adam's steps have the size of its rate, which large weights would hardly feel."""
    size = np.sqrt(np.mean(np.concatenate([part.ravel() for part in weights]) ** 2))
    return max(_LEAST_RATE, _RATE_PER_WEIGHT * float(size))


def _perceptrons(size: float, context: Context) -> Iterator[Any]:
    """The steps in front stay as they were fitted, and the layers go on learning."""
    trainer, space, y = context.training.trainer, context.subject.space, context.training.examples.y
    attacker, fitted = Attacker(context.training, context.subject), _last(context.plain)
    inputs = context.form.inputs
    # Not every solver can go on from where it stopped, so a new one takes over the weights.
    shape = {name: getattr(fitted, name) for name in ("hidden_layer_sizes", "activation", "alpha")}
    rate = _rate(_weights(fitted))
    learner = MLPClassifier(**shape, learning_rate_init=rate, shuffle=False, random_state=0)
    first = inputs.features(space.values(context.index[:1]))
    learner.partial_fit(first, y[:1], classes=fitted.classes_)
    for own, given in zip(_weights(learner), _weights(fitted), strict=True):
        own[...] = given
    run = partial(_with_both_classes, partial(_differentiated, learner, inputs))
    codes = trainer.codes(y)
    for index in _rounds(context):
        trainer.refits += 1
        batches = np.sort(index.reshape(-1, _BATCH), axis=1)
        with trainer.guarded("be trained on attacks"):
            for step, batch in enumerate(batches):
                rows, places = np.unique(batch, return_inverse=True)
                points = space.values(rows)[places]
                points = attacker.by_gradients(run, points, codes[batch], size, _GRADIENT_STEPS)
                points = points.clip(inputs.floor, inputs.ceiling)
                learner.partial_fit(inputs.features(points), y[batch])
                learner._optimizer.learning_rate_init = rate * (1 - step / len(batches))
        model = deepcopy(context.plain)
        for own, learned in zip(_weights(_last(model)), _weights(learner), strict=True):
            own[...] = learned
        yield model


def _weights(model: Any) -> list[np.ndarray]:
    return [*model.coefs_, *model.intercepts_]


def _differentiated(
    model: MLPClassifier, inputs: InputMap, points: np.ndarray
) -> tuple[np.ndarray, Any]:
    """Reading the form again after each minibatch would take far longer than this."""
    layers = [inputs.features(points)]
    for weights, bias in zip(model.coefs_[:-1], model.intercepts_, strict=False):
        layers.append(layers[-1] @ weights + bias)
        ACTIVATIONS[model.activation](layers[-1])
    scores = layers[-1] @ model.coefs_[-1] + model.intercepts_[-1]

    def pullback(gradients: np.ndarray) -> np.ndarray:
        gradients = gradients @ model.coefs_[-1].T
        for weights, layer in zip(model.coefs_[-2::-1], layers[:0:-1], strict=True):
            DERIVATIVES[model.activation](layer, gradients)
            gradients = gradients @ weights.T
        return gradients if inputs.is_identity else gradients @ inputs.matrix.T

    return scores, pullback


def _with_both_classes(run: Differentiate, points: np.ndarray) -> tuple[np.ndarray, Any]:
    """Give a network with one logit a first class that scores 0."""
    scores, pullback = run(points)
    if scores.shape[1] > 1:
        return scores, pullback
    return np.column_stack([0 * scores, scores]), lambda weights: pullback(weights[:, 1:])
