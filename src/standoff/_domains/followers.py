"""Columns that follow others: linked ones, and derived ones.

Linked columns become one more one-hot group, with a member for each of their combinations. A
derived column is a formula of other coordinates. The followers' own coordinates stay in place, so
that all others keep their numbers, but they are held constant and get their values in decoding.
"""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from standoff._domains.space import Space
from standoff._domains.table import Table

AGREEMENT = 1e-6  # of a stored derived value with its formula, relative


class Affine(NamedTuple):
    """A sum of columns' values: `points @ slopes + offset`, or a blank if any of `blanks` is 1."""

    slopes: np.ndarray
    offset: float
    blanks: np.ndarray

    def at(self, points: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(self.slopes)
        values = (points[:, used] * self.slopes[used]).sum(axis=1) + self.offset
        return np.where(points[:, self.blanks].any(axis=1), np.nan, values)


class Formula(NamedTuple):
    """A derived column: the product of its factors, of which some divide."""

    coordinate: int
    flag: int  # that says it is blank; -1 if it cannot be
    factors: tuple[Affine, ...]
    divides: tuple[bool, ...]
    place: int  # among the threat's rules
    slack: float = 0.0  # the model's value may be off by this share: by rounding, or as stored

    def at(self, points: np.ndarray) -> np.ndarray:
        values = np.ones(len(points))
        with np.errstate(all="ignore"):
            for factor, divides in zip(self.factors, self.divides, strict=True):
                values = values / factor.at(points) if divides else values * factor.at(points)
        return values

    @property
    def sources(self) -> np.ndarray:
        return np.flatnonzero(sum(abs(f.slopes) + f.blanks for f in self.factors))

    def stored(self, points: np.ndarray) -> np.ndarray:
        blank = points[:, self.flag] > 0 if self.flag >= 0 else False
        return np.where(blank, np.nan, points[:, self.coordinate])

    def store(self, points: np.ndarray, values: np.ndarray) -> None:
        points[:, self.coordinate] = np.where(np.isnan(values), 0.0, values)
        if self.flag >= 0:
            points[:, self.flag] = np.isnan(values)


class Link(NamedTuple):
    positions: list[int]  # of its columns in the table
    members: np.ndarray  # its group
    coordinates: np.ndarray  # those of its columns
    combinations: np.ndarray  # for each member, their values
    held: np.ndarray  # the constants that stand in their place

    def member_of(self, points: np.ndarray) -> np.ndarray:
        """Return the place of each plain point's combination, or -1."""
        known = {line.tobytes(): k for k, line in enumerate(self.combinations + 0.0)}
        lines = np.ascontiguousarray(points[:, self.coordinates] + 0.0)
        return np.array([known.get(line.tobytes(), -1) for line in lines], int)


class SpaceWithFollowers(Space):
    """The coordinates of `plain`, then the links' groups.

    A row whose combination is not known has no 1 in that group. One whose derived value disagrees
    with its formula has a 1 in that coordinate, where all others have 0. Both are faults.
    """

    def __init__(self, plain: Space, links: list[Link], formulas: list[Formula]) -> None:
        vars(self).update(vars(copy(plain)))
        vars(self).pop("positions", None)
        self.plain, self.links, self.formulas = plain, links, formulas
        self.width += sum(len(link.members) for link in links)

    @cached_property
    def positions(self) -> np.ndarray:
        firsts = (np.full(len(link.members), link.positions[0]) for link in self.links)
        return np.concatenate([self.plain.positions, *firsts])

    @cached_property
    def decoding(self) -> sparse.csr_array:
        """`points @ decoding` are the plain coordinates, but for those of derived columns."""
        kept = np.ones(self.plain.width)
        blocks = []
        for link in self.links:
            kept[link.coordinates] = 0
            places = sparse.eye_array(len(kept), format="csr")[link.coordinates]
            blocks.append(sparse.csr_array(link.combinations) @ places)
        return sparse.csr_array(sparse.vstack([sparse.diags_array(kept), *blocks]))

    def values(self, index: np.ndarray, table: Table | None = None) -> np.ndarray:
        return self.encoded(self.plain.values(index, table))

    def encoded(self, plain: np.ndarray) -> np.ndarray:
        points = np.pad(plain, ((0, 0), (0, self.width - self.plain.width)))
        for link in self.links:
            rows = np.flatnonzero((places := link.member_of(plain)) >= 0)
            points[rows, link.members[places[rows]]] = 1
            points[:, link.coordinates] = link.held
        for formula in self.formulas:
            stored, values = formula.stored(points), formula.at(points)
            agrees = np.isclose(stored, values, AGREEMENT, 0, equal_nan=True) & ~np.isinf(values)
            formula.store(points, 1.0 * ~agrees)
        return points

    def rebuild(self, points: np.ndarray, index: np.ndarray) -> Any:
        plain = points[:, : self.plain.width].copy()
        members = [points[:, link.members] for link in self.links]
        own = plain
        if self.formulas or not all(each.any(axis=1).all() for each in members):
            rows, places = np.unique(index, return_inverse=True)
            own = self.plain.values(rows)[places]
        for link, each in zip(self.links, members, strict=True):
            taken, known = link.combinations[each.argmax(axis=1)], each.any(axis=1, keepdims=True)
            plain[:, link.coordinates] = np.where(known, taken, own[:, link.coordinates])
        before = self.encoded(own) if self.formulas else own
        for formula in self.formulas:
            # Until its sources move, it keeps the very float that it was stored as.
            same = np.isclose(points, before, 0, 0, True)[:, formula.sources].all(axis=1)
            formula.store(plain, np.where(same, formula.stored(own), formula.at(points)))
        return self.plain.rebuild(plain, index)
