"""The worst edits of a text, for retraining.

The very worst edit appends the same word to every text. A refit on those only moves that one word,
and the next one takes its place. So each text draws from a pool of the strongest words.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from standoff._domains.words import edited
from standoff._run.refits.examples import Examples
from standoff._run.refits.planting import Plot
from standoff._run.refits.trainer import leads
from standoff._studies.hardening.workshop import Workshop

_MOST_WORDS, _CONTEXT = 20_000, 8


class WordAttacker:
    def __init__(self, shop: Workshop, random: np.random.Generator) -> None:
        self.training, self.subject, self.random = shop.training, shop.subject, random
        plot = Plot(shop.training, shop.subject.threat.norm, None, _CONTEXT + 1)
        seen = Counter(word for row in shop.index for word in plot.training_words[row])
        self.words = [word for word, _ in seen.most_common(_MOST_WORDS)]
        listed = shop.subject.rules.listed
        self.words = list(dict.fromkeys([*(listed or ()), *self.words]))
        self.may_append = np.array([listed is None or word in listed for word in self.words])
        # Beside other words, a word's effect includes its weight in a normalised text.
        context = self.words[len(self.words) // 8 :][:_CONTEXT]
        self.probes = plot.texts([context, *([*context, word] for word in self.words)], 0).X
        self.places = {word: place for place, word in enumerate(self.words)}

    def __call__(self, model: Any, index: np.ndarray, size: float) -> Examples:
        trainer, examples = self.training.trainer, self.training.examples[index]
        scores, codes = trainer.scores(model, self.probes), trainer.codes(examples.y)
        effects, target = scores[1:] - scores[0], self.subject.threat.target
        rivals = leads(trainer.scores(model, examples.X), codes)[1]
        rivals = (
            rivals if target is None else np.full_like(codes, trainer.codes(np.array([target])))
        )
        points = self.subject.space.values(index)
        for own, rival in set(zip(codes.tolist(), rivals.tolist(), strict=True)):
            rows = np.flatnonzero((codes == own) & (rivals == rival))
            gains = effects[:, rival] - effects[:, own]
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
