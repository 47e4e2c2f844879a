"""Making up texts from the seeds' words, and reading a filter's word weights off its scores."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from standoff._core.errors import StandoffError
from standoff._core.mail import MailText
from standoff._domains.texts import Texts, bodies_of, objects
from standoff._domains.words import edited
from standoff._studies.extraction.linear import classifier, linear_readings
from standoff._studies.extraction.victim import Inputs, Victim

_MOST_WORDS = 80  # in a made-up text. A short one says more about each of its words.


class Words:
    def __init__(self, space: Texts, seeds: Inputs, random: np.random.Generator) -> None:
        self.space, self.seeds, self.random = space, seeds, random
        self.preprocess = [MailText()] if space.mail else []

    def given(self, inputs: Inputs) -> Any:
        return self.space.decoded(inputs.points, inputs.owners)

    def students(self, chosen: Any, flat: bool, seed: int) -> list[Any]:
        """Return unfitted models to choose from. The first one guides the queries."""
        if isinstance(chosen, Pipeline) and not isinstance(chosen[0], StandardScaler):
            return [chosen]
        pairs = [(CountVectorizer(), chosen)]
        if chosen is None:
            vectorisers = CountVectorizer(), CountVectorizer(binary=True), TfidfVectorizer()
            pairs = [
                (v, LogisticRegression(C=c, max_iter=200))
                for v, c in zip(vectorisers, (3, 3, 100), strict=True)
            ]
        return [clone(make_pipeline(*self.preprocess, *pair)) for pair in pairs]

    def made_up(self, count: int) -> Inputs:
        """Return a share of a seed text's words, shuffled, with a few from another."""
        own, other = (self.seeds[self.random.integers(len(self.seeds), size=count)] for _ in "ab")
        pairs = zip(bodies_of(own.points), bodies_of(other.points), strict=True)
        return self.with_words(own, [self._some(a, 1.0) + self._some(b, 0.3) for a, b in pairs])

    def scattered(self, count: int, reach: float) -> Inputs:
        return self.made_up(count)

    def between(self, start: Inputs, end: Inputs, shares: np.ndarray) -> Inputs:
        """Return the first words of each start, followed by this share of those of its end."""
        texts = []
        for first, last, share in zip(start.points, end.points, shares, strict=True):
            going, coming = first.body.split(), last.body.split()
            texts.append(
                going[: round((1 - share) * len(going))] + coming[: round(share * len(coming))]
            )
        return self.with_words(start, texts)

    def _some(self, body: str, most: float) -> list[str]:
        words = body.split()
        count = np.ceil(min(len(words), _MOST_WORDS) * most * self.random.uniform(0.2, 1))
        return [words[k] for k in self.random.permutation(len(words))[: int(count)]]

    def with_words(self, inputs: Inputs, texts: list[list[str]]) -> Inputs:
        pairs = zip(inputs.points, texts, strict=True)
        points = objects([replace(text, body=edited("", words)) for text, words in pairs])
        return Inputs(points, inputs.owners)


def from_scores(victim: Victim, words: Words) -> Any:
    """Return the filter, if each word adds its own weight to the score. Otherwise None.

    It takes one query a word. Where queries are short, the commonest words get them.
    """
    read = make_pipeline(*words.preprocess, CountVectorizer(binary=True))
    try:
        uses = np.asarray(read.fit_transform(words.given(words.seeds)).sum(axis=0)).ravel()
    except ValueError:
        raise StandoffError(
            "X_seed holds no words. Give texts like those that the model sees."
        ) from None
    ranked = read[-1].get_feature_names_out()[np.argsort(-uses, kind="stable")].tolist()

    def scores(texts: list[list[str]]) -> np.ndarray | None:
        return victim.scores(words.with_words(words.seeds[np.zeros(len(texts), int)], texts))

    few = ranked[:6]
    trial = scores([[], *([word] for word in few), few, few * 2])
    threshold = victim.predict.threshold
    for reading, way in enumerate([] if trial is None else linear_readings(trial, threshold)):
        rises = way - way[0]
        tolerance = 1e-3 * np.abs(rises).max()
        adds_up = np.abs(rises[1:-2].sum(axis=0) - rises[-2]).max() < tolerance
        counts, marks = (np.abs(rises[-1] - k * rises[-2]).max() < tolerance for k in (2, 1))
        if not (adds_up and (counts or marks)):
            continue
        assert trial is not None
        vocabulary = ranked[: len(few) + victim.left]
        rest = (
            scores([[word] for word in vocabulary[len(few) :]])
            if len(vocabulary) > len(few)
            else trial[:0]
        )
        ways = [] if rest is None else linear_readings(np.vstack([trial[:-2], rest]), threshold)
        if len(ways) != len(linear_readings(trial, threshold)):
            return None
        weights = np.vstack([ways[reading][1:] - way[0], way[0]])
        counter = CountVectorizer(vocabulary=vocabulary, binary=not counts).fit([""])
        linear = classifier(weights, victim.classes_of_scores(trial.shape[1]))
        model = make_pipeline(*words.preprocess, counter, linear)
        # The headers of the mail that carried the words are in the intercept, and are not wanted.
        carrier = words.given(words.with_words(words.seeds[:1], [[]]))
        linear.intercept_ -= (model[:-1].transform(carrier) @ linear.coef_.T)[0]
        return model
    return None
