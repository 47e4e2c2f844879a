"""Retraining: add the worst inputs within the budget, with their true labels, and refit."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from standoff._run.measure import measure
from standoff._run.refits.examples import Examples
from standoff._studies.distances import Neighbourhood
from standoff._studies.hardening.words import WordAttacker
from standoff._studies.hardening.workshop import Family, Recipe, Workshop
from standoff._studies.worst import Attacker

_MOST_ROWS, _MOST_CELLS = 2000, 1 << 21  # that are attacked in one round
_SHARE = 0.3  # of the rows. Small steps leave a choice of models within the cap on clean accuracy.


def family(shop: Workshop) -> Family:
    """A recipe's strength is the size of its attacks, as a multiple of the budget."""

    def recipe(strength: float) -> Recipe:
        size = shop.attack_size(strength)
        return Recipe(
            lambda rounds: f"retraining on attacks of size {size:.3g}, round {rounds}",
            partial(_models, size),
        )

    # A stored attack seldom helps a model of neighbours, so one try is enough.
    if Neighbourhood.of(shop.training.trainer, shop.plain) is not None:
        return Family(recipe, (1.0,), 0)
    return Family(recipe, (1.0, 1.5), 1)


def _models(size: float, shop: Workshop) -> Iterator[Any]:
    training, model, examples = shop.training, shop.plain, shop.examples
    trainer = training.trainer
    random = np.random.default_rng(trainer.seed)
    attack = WordAttacker(shop, random) if training.is_text else _RowAttacker(shop)
    # A row that is wrong as it stands, or is the target already, has nothing to defend.
    useful = trainer.labels(model, examples.X) == examples.y
    useful &= examples.y != shop.subject.threat.target
    rows = random.permutation(shop.index[useful])
    most = min(_MOST_ROWS, _MOST_CELLS // shop.subject.space.width + 1)
    share = min(int(np.ceil(_SHARE * len(rows))), most)
    for turn in count() if share else ():
        index = np.sort(rows.take(np.arange(share) + turn * share, mode="wrap"))
        examples += attack(model, index, size)
        model = trainer.refit(examples)
        yield model


class _RowAttacker:
    def __init__(self, shop: Workshop) -> None:
        self.shop, self.attacker = shop, Attacker(shop.training, shop.subject)

    def __call__(self, model: Any, index: np.ndarray, size: float) -> Examples:
        subject, attacker = self.shop.subject, self.attacker
        faulty = list(subject.faults(subject.space.values(index), None))
        index = np.delete(index, faulty)
        if len(index) == 0:
            return self.shop.examples[:0]
        witnesses = partial(self._witnesses, model, index, size)
        is_patch = subject.threat.norm == "patch"
        points = witnesses() if is_patch else attacker.worst(model, index, size, witnesses)
        moved = (points != subject.space.values(index)).any(axis=1)
        return attacker.examples(points, index)[moved]

    def _witnesses(self, model: Any, index: np.ndarray, size: float) -> np.ndarray:
        """Return a witness within the size for each row that has one, and otherwise the row."""
        shop, space = self.shop, self.shop.subject.space
        settings: dict[str, Any] = shop.settings | {"timeout": 0.01, "queries": 100}
        result = measure(model, shop.training.examples[index].X, budget=size, **settings)
        points = space.values(np.arange(len(index)), shop.subject.witnesses(result.witness))
        return np.where((result.upper <= size)[:, None], points, space.values(index))
