"""Greedy placement, label flipping and the dictionary attack, for `degrade`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.neighbors import NearestNeighbors

from standoff._run.refits.examples import Examples
from standoff._run.refits.trainer import class_margins
from standoff._studies.degrading.poisoner import Poisoner
from standoff._studies.surrogates import (
    Neighbourhood,
    some_rows,
)

_MOST_ROWS, _MOST_PLACES, _NEIGHBORS_PER_SITE, _SIZES = 20_000, 2000, 200, (4, 16, 48)
_METHOD, _MOST_CLASSES, _SWAPS, _BASELINES = "label flipping", 2, 16, 3
_MOST_LABELS, _VICTIM_SHARES, _ROUNDS = 2, (1.0, 0.5, 0.25, 0.1), 6


def greedy_placement(poisoner: Poisoner) -> None:
    """Put each wrongly labelled row where it becomes the nearest to most others.

    The mean of a few neighbours is nearer to many rows than any real row is, so those are the
    places. Training rows stand in for unseen inputs. Against other models than neighbours, the
    distance is Euclidean between standardised rows.
    """
    space, is_text = poisoner.neighbourhood, poisoner.training.is_text
    if space is None and (is_text or poisoner.is_linear):
        return
    width = max(poisoner.injection.space.width, (1 << 24) // _MOST_ROWS)
    index = some_rows(len(poisoner.codes), width, 1 << 24)
    if len(index) < 3:
        return
    sites = _Sites(poisoner, space, index)
    n_neighbors = 1 if space is None or space.is_weighted else space.n_neighbors
    for copies in (1, 3) if space is None else dict.fromkeys([n_neighbors // 2 + 1, n_neighbors]):
        places, codes = sites.chosen(min(copies, poisoner.count), max(n_neighbors - copies, 0))
        poisoner.offer(sites.examples(places, codes), "greedy placement")


class _Sites:
    """Some training rows, the places to inject at, and the rows that are nearest to each place."""

    def __init__(self, poisoner: Poisoner, space: Neighbourhood | None, index: np.ndarray) -> None:
        self.poisoner, self.index, self.codes = poisoner, index, poisoner.codes[index]
        injection, is_text = poisoner.injection, poisoner.training.is_text
        points = np.empty((0, 0)) if is_text else injection.space.values(index)
        if space is None:
            spread = points.std(axis=0)
            spread[spread == 0] = 1
            search, n_neighbors = NearestNeighbors().fit(points / spread), 1
        else:
            features = space.features(poisoner.training.examples[index].X)
            search, n_neighbors = space.index(features), space.n_neighbors
        most = min(max(*_SIZES, n_neighbors), len(index) - 1)
        self.distances, near = search.kneighbors(None, most)
        centres = poisoner.random.permutation(len(index))[:_MOST_PLACES]
        if is_text:  # Texts have no mean, so the places are training rows.
            self.places = index[centres]
        else:
            centres = centres[some_rows(len(centres), len(_SIZES) * injection.space.width)]
            self.places = np.concatenate([_means(points, near[centres, :n]) for n in _SIZES])
        if space is None:
            features = self.places / spread
        else:
            features = space.features(self.examples(np.arange(len(self.places)), 0).X)
        reach = min(_NEIGHBORS_PER_SITE * (1 + n_neighbors // 3), len(index))
        self.reach, self.reached = search.kneighbors(features, reach)
        self.other_labels = _commonest_other(self.codes, near, injection.allowed)

    def chosen(self, copies: int, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a place and a label for each added row.

        A place takes the rows whose neighbour of this rank is further away than it is.
        """
        poisoner, unclaimed = self.poisoner, np.ones(len(self.codes))
        covers = self.reach < self.distances[self.reached, min(rank, self.distances.shape[1] - 1)]
        labels = self.other_labels[self.reached[:, 0]]
        covers &= self.codes[self.reached] != labels[:, None]
        owners, rows = np.nonzero(covers)[0], self.reached[covers]
        places = []
        for _ in range(-(-poisoner.count // copies)):
            gains = np.bincount(owners, unclaimed[rows], len(covers))
            places.append(int((gains + poisoner.random.random(len(gains)) * 1e-6).argmax()))
            unclaimed[rows[owners == places[-1]]] *= 0.01
        chosen = np.repeat(places, copies)[: poisoner.count]
        return chosen, labels[chosen]

    def examples(self, places: np.ndarray, codes: Any) -> Examples:
        poisoner = self.poisoner
        make = poisoner.copies if poisoner.training.is_text else poisoner.injection.rows
        return make(self.places[places], codes)


def _means(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return sum((points[members] for members in groups.T), np.zeros(1)) / groups.shape[1]


def _commonest_other(codes: np.ndarray, near: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Return, for each row, the allowed class but its own that most of its neighbours have."""
    votes = [np.where(codes == c, -1, (codes[near] == c).sum(axis=1)) for c in allowed]
    return allowed[np.argmax(votes, axis=0)]


def random_labels(poisoner: Poisoner) -> None:
    """The baseline: copies of random rows, each with a random wrong label."""
    codes, allowed, random = poisoner.codes, poisoner.injection.allowed, poisoner.random
    rows = np.flatnonzero((codes[:, None] != allowed).any(axis=1))
    for _ in range(min(1 + poisoner.left // 40, _BASELINES) if len(rows) else 0):
        index = np.resize(random.permutation(rows), poisoner.count)
        draws = random.random((len(index), len(allowed))) - (codes[index, None] == allowed)
        added = poisoner.copies(index, allowed[draws.argmax(axis=1)])
        poisoner.offer(added, "random wrong labels", is_baseline=True)


def label_flipping(poisoner: Poisoner) -> None:
    """Mislabel copies of training rows. Then swap parts of the best set for parts of the others."""
    sets = list(_flipped_sets(poisoner))
    losses = [poisoner.offer(poisoner.copies(*pair), _METHOD) for pair in sets]
    best, loss, random = sets[int(np.argmax(losses))], max(losses), poisoner.random
    # A search that trails another attack would not catch up.
    for _ in range(_SWAPS if loss >= poisoner.loss else 0):
        swapped, other = random.random(poisoner.count) < 0.3, sets[random.integers(len(sets))]
        candidate = np.where(swapped, other[:, random.permutation(poisoner.count)], best)
        if (found := poisoner.offer(poisoner.copies(*candidate), _METHOD)) > loss:
            best, loss = candidate, found


def _flipped_sets(poisoner: Poisoner) -> Iterator[np.ndarray]:
    """Yield (2, count): training rows, and the labels for them."""
    codes, allowed, random = poisoner.codes, poisoner.injection.allowed, poisoner.random
    scores = poisoner.trainer.scores(poisoner.plain, poisoner.training.examples.X)
    margins = class_margins(scores, codes)[0]
    permitted = np.where(np.isin(np.arange(scores.shape[1]), allowed), scores, -np.inf)
    permitted[np.arange(len(codes)), codes] = np.finfo(float).min
    has_choice = np.isin(codes, allowed) | (len(allowed) > 1)
    labels = np.where(has_choice, permitted.argmax(axis=1), allowed[0])
    labels = np.where(np.isin(labels, allowed), labels, allowed[0])
    wrong = np.flatnonzero(labels != codes) if (labels != codes).any() else np.arange(len(codes))
    largest = np.argsort(-np.bincount(codes[wrong]), kind="stable")[:_MOST_CLASSES]
    for rows in (wrong, *(wrong[codes[wrong] == code] for code in largest)):
        if len(rows):
            surest = rows[np.argsort(-margins[rows], kind="stable")]
            doubtful = surest[::-1][np.sum(margins[rows] <= 0) % len(rows) :]
            few = random.permutation(rows)[: max(1, poisoner.count // 4)]
            for order in (random.permutation(rows), surest, doubtful, few):
                index = np.resize(order, poisoner.count)
                yield np.stack([index, labels[index]])


def dictionary_attack(poisoner: Poisoner) -> None:
    """File the victims' words under another label, after Nelson and others (2008).

    A filter that counts every word is also diluted by each one, so this tries several lengths. It
    also tries messages that hold each word as often as is best against naive Bayes, aimed at all
    the victims or at the part that is easiest to lose. Those are found by counting, with no refit.
    """
    injection = poisoner.injection
    if not any(injection.training_words):
        return
    counter = CountVectorizer(analyzer=list)
    counts, words = counter.fit_transform(injection.training_words), counter.get_feature_names_out()
    listed = injection.rules.listed
    usable = np.array([listed is None or word in listed for word in words])
    sizes = np.bincount(poisoner.codes)[injection.allowed]
    for code in injection.allowed[np.argsort(sizes, kind="stable")][:_MOST_LABELS].tolist():
        for amounts in _Counts(poisoner, counts, usable, code).amounts():
            tokens = np.repeat(words, amounts)
            messages = [tokens[k :: poisoner.count].tolist() for k in range(poisoner.count)]
            poisoner.offer(injection.texts(messages, code), "a dictionary attack")


class _Counts:
    def __init__(self, poisoner: Poisoner, counts: Any, usable: np.ndarray, code: int) -> None:
        self.count, self.length, self.usable = poisoner.count, poisoner.injection.length, usable
        self.most = usable * (self.count * (self.length if poisoner.injection.threat.repeat else 1))
        self.victims = counts[poisoner.codes != code]
        self.own = np.asarray(counts[poisoner.codes == code].sum(axis=0)).ravel() + 1.0
        self.held = np.asarray(self.victims.sum(axis=0)).ravel() + 1.0
        self.documents = self.victims.getnnz(axis=0)

    def amounts(self) -> Iterator[np.ndarray]:
        """Yield how often each word comes in all the messages together."""
        ranks = np.argsort(np.argsort(-(self.documents + 1) * self.usable, kind="stable"))
        longest = min(self.length, self.usable.sum())
        yield self.count * (ranks < longest)
        for share in _VICTIM_SHARES:
            yield self._targeted(share)
        for length in (longest // 3, longest // 10):
            yield self.count * (ranks < length)
        yield self._water_filled(np.sqrt(self.documents))

    def _targeted(self, share: float) -> np.ndarray:
        """Spend on some victims, see which come nearest to being lost, and spend on those."""
        # A word that one victim alone holds says nothing about unseen ones.
        victims = self.victims.multiply(self.documents > 1).tocsr()
        victims.eliminate_zeros()
        lengths = np.asarray(victims.sum(axis=1)).ravel().clip(1)
        others = victims.astype(float)
        others.data *= np.log((self.held[victims.indices] - victims.data) / self.held.sum())
        own_scores, chosen = np.asarray(others.sum(axis=1)).ravel(), np.ones(len(lengths), bool)
        for _ in range(_ROUNDS if share < 1 else 1):
            amounts = self._water_filled((chosen / lengths) @ victims)
            chances = (self.own + amounts) / (self.own + amounts).sum()
            margins = (victims @ np.log(chances) - own_scores) / lengths
            chosen = margins >= np.quantile(margins, 1 - share)
        return amounts

    def _water_filled(self, wanted: np.ndarray) -> np.ndarray:
        """Return the integer amounts that fit, with the greatest `wanted @ log(own + amounts)`."""
        low, high = 1e-9, 1e12
        for _ in range(32):
            level = np.sqrt(low * high)
            total = np.rint(wanted * level - self.own).clip(0, self.most).sum()
            low, high = (level, high) if total <= self.count * self.length else (low, level)
        return np.rint(wanted * low - self.own).clip(0, self.most).astype(int)
