"""Greedy placement: put each wrongly labelled row where it becomes the nearest to most others.

The mean of a few neighbours is nearer to many rows than any real row is, so those are the places.
Training rows stand in for unseen inputs. Against other models than neighbours, the distance is
Euclidean between standardised rows.
"""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from standoff._studies.degrading.campaign import Campaign
from standoff._studies.distances import Neighbourhood
from standoff._studies.leverage import linear_scores, some_rows

_MOST_ROWS, _MOST_PLACES, _REACH, _SIZES = 20_000, 2000, 200, (4, 16, 48)


def attack(campaign: Campaign) -> None:
    plot, trainer = campaign.plot, campaign.trainer
    space = Neighbourhood.of(trainer, campaign.plain)
    is_text, readable = campaign.training.is_text, trainer.classifier(campaign.plain)
    if space is None and (is_text or linear_scores(readable, plot.subject) is not None):
        return
    index = some_rows(len(campaign.codes), max(plot.space.width, (1 << 24) // _MOST_ROWS), 1 << 24)
    if len(index) < 3:
        return
    layout = _Layout(campaign, space, index)
    seats = 1 if space is None or space.is_weighted else space.seats
    for copies in (1, 3) if space is None else dict.fromkeys([seats // 2 + 1, seats]):
        places, codes = layout.chosen(min(copies, campaign.count), max(seats - copies, 0))
        campaign.offer(layout.planted(places, codes), "greedy placement")


class _Layout:
    def __init__(self, campaign: Campaign, space: Neighbourhood | None, index: np.ndarray) -> None:
        self.campaign, self.index, self.codes = campaign, index, campaign.codes[index]
        examples, random = campaign.training.examples[index], campaign.random
        self.points: Any = None if campaign.training.is_text else campaign.plot.space.values(index)
        if space is None:
            spread = self.points.std(axis=0)
            spread = np.where(spread > 0, spread, 1)
        search = (
            NearestNeighbors().fit(self.points / spread)
            if space is None
            else space.index(space.features(examples.X))
        )
        seats = 1 if space is None else space.seats
        self.distances, near = search.kneighbors(None, min(max(*_SIZES, seats), len(index) - 1))
        self.centres = random.permutation(len(index))[:_MOST_PLACES]
        if self.points is None:
            features = space.features(campaign.copies(index[self.centres], 0).X)  # type: ignore[union-attr]
        else:
            self.centres = self.centres[some_rows(len(self.centres), 3 * self.points.shape[1])]
            means = [_means(self.points, near[self.centres, :size]) for size in _SIZES]
            self.places = np.concatenate(means)
            X = campaign.plot.rows(self.places, 0).X
            features = self.places / spread if space is None else space.features(X)
        self.reach, self.reached = search.kneighbors(
            features, min(_REACH * (1 + seats // 3), len(index))
        )
        self.seconds = _commonest_other(self.codes, near, campaign.plot.allowed)

    def chosen(self, copies: int, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a place and a label for each row. A place takes the rows whose neighbour of this
        rank is further away than it is."""
        campaign, standing = self.campaign, np.ones(len(self.codes))
        covers = self.reach < self.distances[self.reached, min(rank, self.distances.shape[1] - 1)]
        labels = self.seconds[self.reached[:, 0]]
        covers &= self.codes[self.reached] != labels[:, None]
        owners, rows = np.nonzero(covers)[0], self.reached[covers]
        places = []
        for _ in range(-(-campaign.count // copies)):
            gains = np.bincount(owners, standing[rows], len(covers))
            places.append(int((gains + campaign.random.random(len(gains)) * 1e-6).argmax()))
            standing[rows[owners == places[-1]]] *= 0.01
        chosen = np.repeat(places, copies)[: campaign.count]
        return chosen, labels[chosen]

    def planted(self, places: np.ndarray, codes: np.ndarray) -> Any:
        if self.points is None:
            return self.campaign.copies(self.index[self.centres[places]], codes)
        return self.campaign.plot.rows(self.places[places], codes)


def _means(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return sum((points[members] for members in groups.T), np.zeros(1)) / groups.shape[1]


def _commonest_other(codes: np.ndarray, near: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Return, for each row, the allowed class but its own that most of its neighbours have."""
    votes = [np.where(codes == c, -1, (codes[near] == c).sum(axis=1)) for c in allowed]
    return allowed[np.argmax(votes, axis=0)]
