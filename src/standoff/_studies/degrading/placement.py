"""Greedy placement: put each wrongly labelled row where it becomes the nearest to most others.

The mean of a few neighbours is nearer to many rows than any real row is, so those are the places.
Training rows stand in for unseen inputs. Against other models than neighbours, the distance is
Euclidean between standardised rows.
"""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from standoff._run.refits.examples import Examples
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
    n_neighbors = 1 if space is None or space.is_weighted else space.n_neighbors
    for copies in (1, 3) if space is None else dict.fromkeys([n_neighbors // 2 + 1, n_neighbors]):
        places, codes = layout.chosen(min(copies, campaign.count), max(n_neighbors - copies, 0))
        campaign.offer(layout.planted(places, codes), "greedy placement")


class _Layout:
    """Some training rows, the places to plant at, and the rows that are nearest to each place."""

    def __init__(self, campaign: Campaign, space: Neighbourhood | None, index: np.ndarray) -> None:
        self.campaign, self.index, self.codes = campaign, index, campaign.codes[index]
        plot, is_text = campaign.plot, campaign.training.is_text
        points = np.empty((0, 0)) if is_text else plot.space.values(index)
        if space is None:
            spread = points.std(axis=0)
            spread[spread == 0] = 1
            search, n_neighbors = NearestNeighbors().fit(points / spread), 1
        else:
            features = space.features(campaign.training.examples[index].X)
            search, n_neighbors = space.index(features), space.n_neighbors
        self.distances, near = search.kneighbors(
            None, min(max(*_SIZES, n_neighbors), len(index) - 1)
        )
        centres = campaign.random.permutation(len(index))[:_MOST_PLACES]
        if is_text:  # Texts have no mean, so the places are training rows.
            self.places = index[centres]
        else:
            centres = centres[some_rows(len(centres), len(_SIZES) * plot.space.width)]
            self.places = np.concatenate([_means(points, near[centres, :n]) for n in _SIZES])
        if space is None:
            features = self.places / spread
        else:
            features = space.features(self.planted(np.arange(len(self.places)), 0).X)
        reach = min(_REACH * (1 + n_neighbors // 3), len(index))
        self.reach, self.reached = search.kneighbors(features, reach)
        self.seconds = _commonest_other(self.codes, near, plot.allowed)

    def chosen(self, copies: int, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a place and a label for each added row.

        A place takes the rows whose neighbour of this rank is further away than it is.
        """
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

    def planted(self, places: np.ndarray, codes: Any) -> Examples:
        campaign = self.campaign
        make = campaign.copies if campaign.training.is_text else campaign.plot.rows
        return make(self.places[places], codes)


def _means(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return sum((points[members] for members in groups.T), np.zeros(1)) / groups.shape[1]


def _commonest_other(codes: np.ndarray, near: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Return, for each row, the allowed class but its own that most of its neighbours have."""
    votes = [np.where(codes == c, -1, (codes[near] == c).sum(axis=1)) for c in allowed]
    return allowed[np.argmax(votes, axis=0)]
