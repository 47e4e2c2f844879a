"""Synthetic queries that are like the seed rows or texts, and the students that can take them."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from standoff._core.mail import MailText
from standoff._domains.space import Space
from standoff._domains.table import dense
from standoff._domains.texts import Texts, bodies_of, objects
from standoff._domains.words import edited
from standoff._studies.extraction.victim import Inputs

_MOST_WORDS = 80  # in a synthetic text. A short one says more about each of its words.


class Rows:
    def __init__(self, space: Space, seeds: Inputs, random: np.random.Generator) -> None:
        self.space, self.seeds, self.random = space, seeds, random
        self.numbers = np.arange(space.width) < space.table.width
        self.low, self.high = seeds.points.min(axis=0), seeds.points.max(axis=0)
        spread = seeds.points.std(axis=0) * (self.high > self.low) * self.numbers
        usual = np.median(spread[spread > 0]) if spread.any() else 1.0
        self.spread = np.where(spread > 0, spread, np.maximum(abs(self.high), usual)) * self.numbers
        self.encoder = self._encoder()

    def _encoder(self) -> Any:
        """Return the fitted step that encodes categories and missing values, if there are any."""
        space, table = self.space, self.space.table
        if space.width == len(table.all_columns) and not space.choices:
            return None
        filler = SimpleImputer(add_indicator=True, keep_empty_features=True)
        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        parts = [("numbers", filler, table.numeric.tolist())]
        parts.append(("categories", encoder, [choice.position for choice in space.choices]))
        everyone = np.arange(len(space))
        whole = self.given(Inputs(space.values(everyone), everyone))
        return ColumnTransformer(parts, sparse_threshold=0).fit(whole)

    def given(self, inputs: Inputs) -> Any:
        """Return the rows as a copy takes them: in the caller's container, but flat."""
        rows = self.space.rebuild(inputs.points, inputs.owners)
        return rows.reshape(len(rows), -1) if rows.ndim > 2 else rows

    def features(self, inputs: Inputs) -> np.ndarray:
        """Return the numbers in which a linear copy is linear."""
        rows = self.given(inputs)
        rows = rows if self.encoder is None else self.encoder.transform(rows)
        return dense(rows).astype(float)

    def linear(self, classifier: LogisticRegression) -> Any:
        """Return a classifier of `features` as a model of rows."""
        if self.encoder is not None:
            return make_pipeline(self.encoder, classifier)
        if all(isinstance(name, str) for name in self.space.table.all_columns):
            classifier.feature_names_in_ = np.array(self.space.table.all_columns, object)
        return classifier

    def students(self, chosen: Any, is_linear: bool, seed: int) -> list[Any]:
        """Return unfitted models to choose from. The first one guides the queries."""
        scaler = StandardScaler(with_mean=not self.space.table.is_sparse)
        solver = "newton-cholesky" if self.space.width <= 200 else "lbfgs"
        line = [scaler, LogisticRegression(C=1e5, solver=solver, max_iter=300)]
        lines = [line]
        if chosen is not None:
            encodes = isinstance(chosen, Pipeline) and len(chosen) > 1
            if encodes and not isinstance(chosen[0], StandardScaler):
                return [chosen]
            lines = [[chosen]]
        elif not is_linear:
            features = 0.3 if self.space.width <= 100 else "sqrt"
            forest = RandomForestClassifier(60, max_features=features, random_state=seed)
            network = MLPClassifier(
                (64, 64), learning_rate_init=3e-3, max_iter=120, random_state=seed
            )
            tree = DecisionTreeClassifier(criterion="entropy", random_state=seed)
            lines = [[forest], [scaler, network], [tree], line]
        lines = [([] if self.encoder is None else [self.encoder]) + steps for steps in lines]
        return [clone(make_pipeline(*steps) if len(steps) > 1 else steps[0]) for steps in lines]

    def drawn(self, count: int) -> Inputs:
        return self.seeds[self.random.integers(len(self.seeds), size=count)]

    def synthetic(self, count: int) -> Inputs:
        """Return seed rows with some columns taken from others, and a little noise."""
        own, other = self.drawn(count), self.drawn(count)
        rows = self._mixed(own, other, self.random.uniform(0, 0.4, count))
        # Noise only where there is a value: zeros are what sparse data is made of.
        few = len(self.seeds) < 20
        noise = self.random.standard_normal(rows.shape) * self.spread * ((rows != 0) | few)
        rows += noise * self.random.uniform(0, 2 if few else 0.4, (count, 1))
        return Inputs(rows if few else rows.clip(self.low, self.high), own.owners)

    def scattered(self, count: int, reach: float) -> Inputs:
        """Return rows that vary in every coordinate, rare categories and missing values too."""
        own, random = self.drawn(count), self.random
        rows = own.points + reach * self.spread * random.standard_normal(own.points.shape)
        rows[:, self.space.flags] = random.random((count, len(self.space.flags))) < 0.3
        for choice in self.space.choices:
            picks = random.permutation(max(count, len(choice.values)))[:count] % len(choice.values)
            rows[:, choice.coordinates] = np.arange(len(choice.values)) == picks[:, None]
        return Inputs(rows, own.owners)

    def between(self, start: Inputs, end: Inputs, shares: np.ndarray) -> Inputs:
        """Interpolate. Categories and missing values change one by one, in a fixed order."""
        rows = start.points + shares[:, None] * (end.points - start.points)
        parts = [[flag] for flag in self.space.flags] + [c.coordinates for c in self.space.choices]
        for k, part in enumerate(parts):
            late = shares > ((start.owners + end.owners + k) * 0.618 % 1)
            rows[:, part] = np.where(late[:, None], end.points[:, part], start.points[:, part])
        return Inputs(rows, start.owners)

    def _mixed(self, own: Inputs, other: Inputs, shares: np.ndarray) -> np.ndarray:
        taken = self.random.random((len(own), len(self.space.table.all_columns))) < shares[:, None]
        return np.where(taken[:, self.space.positions], other.points, own.points)

    def steps(self) -> Inputs:
        """Return a row in the midst of the data, and then that row with each coordinate changed."""
        space, base = self.space, self.seeds[:1]
        middle = np.where(self.numbers, self.seeds.points.mean(axis=0), base.points[0])
        middle[space.flags] = 0
        moved = np.flatnonzero(self.numbers | (middle == 0))
        rows = np.tile(middle, (len(moved) + 1, 1))
        for choice in space.choices:
            own = 1 + np.flatnonzero(np.isin(moved, choice.coordinates))
            rows[own[:, None], choice.coordinates] = 0
        rows[1 + np.arange(len(moved)), moved] += np.where(self.numbers, self.spread / 8, 1)[moved]
        return Inputs(rows, np.repeat(base.owners, len(rows)))


class Words:
    def __init__(self, space: Texts, seeds: Inputs, random: np.random.Generator) -> None:
        self.space, self.seeds, self.random = space, seeds, random
        self.preprocess = [MailText()] if space.mail else []

    def given(self, inputs: Inputs) -> Any:
        return self.space.decoded(inputs.points, inputs.owners)

    def students(self, chosen: Any, is_linear: bool, seed: int) -> list[Any]:
        """Return unfitted models to choose from. The first one guides the queries."""
        if isinstance(chosen, Pipeline) and not isinstance(chosen[0], StandardScaler):
            return [chosen]
        pairs = [(CountVectorizer(), chosen)]
        if chosen is None:
            vectorisers = CountVectorizer(), CountVectorizer(binary=True), TfidfVectorizer()
            models = [LogisticRegression(C=c, max_iter=200) for c in (3, 3, 100)]
            pairs = list(zip(vectorisers, models, strict=True))
        return [clone(make_pipeline(*self.preprocess, *pair)) for pair in pairs]

    def synthetic(self, count: int) -> Inputs:
        """Return a share of a seed text's words, shuffled, with a few from another."""
        own, other = (self.seeds[self.random.integers(len(self.seeds), size=count)] for _ in "ab")
        pairs = zip(bodies_of(own.points), bodies_of(other.points), strict=True)
        return self.with_words(own, [self._some(a, 1.0) + self._some(b, 0.3) for a, b in pairs])

    def scattered(self, count: int, reach: float) -> Inputs:
        return self.synthetic(count)

    def between(self, start: Inputs, end: Inputs, shares: np.ndarray) -> Inputs:
        """Return the first words of each start, followed by this share of those of its end."""
        texts = []
        for first, last, share in zip(start.points, end.points, shares, strict=True):
            going, coming = first.body.split(), last.body.split()
            kept, taken = round((1 - share) * len(going)), round(share * len(coming))
            texts.append(going[:kept] + coming[:taken])
        return self.with_words(start, texts)

    def _some(self, body: str, most: float) -> list[str]:
        words = body.split()
        count = np.ceil(min(len(words), _MOST_WORDS) * most * self.random.uniform(0.2, 1))
        return [words[k] for k in self.random.permutation(len(words))[: int(count)]]

    def with_words(self, inputs: Inputs, texts: list[list[str]]) -> Inputs:
        pairs = zip(inputs.points, texts, strict=True)
        points = objects([replace(text, body=edited("", words)) for text, words in pairs])
        return Inputs(points, inputs.owners)


Sampler = Rows | Words
