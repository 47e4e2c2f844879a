"""Smooth scores: their values and gradients, and how far they can bend away from a tangent.

Every method takes (m, features) points. `reach` is the Euclidean length that each may move.
"""

from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.roundoff import DOUBLE


@dataclass(frozen=True, eq=False, kw_only=True)
class Gaussians:
    """Class `c` scores `intercepts[c] - |(x - means[c]) @ whitenings[c]|^2 / 2`."""

    means: np.ndarray
    whitenings: list[Any]  # dense, or sparse and diagonal
    intercepts: np.ndarray
    intercept_sizes: np.ndarray  # with no cancellation
    rounding: float  # relative

    @property
    def terms(self) -> int:
        return self.means.size

    def scores(self, points: np.ndarray) -> np.ndarray:
        squares = [np.square(whitened).sum(axis=1) for whitened in self._whitened(points)]
        return self.intercepts - np.column_stack(squares) / 2

    def gradients(self, points: np.ndarray) -> np.ndarray:
        pairs = zip(self._whitened(points), self.whitenings, strict=True)
        return np.stack([-whitened @ whitening.T for whitened, whitening in pairs], axis=1)

    def sizes(self, points: np.ndarray) -> np.ndarray:
        """Return what `errors` needs to know of the points."""
        pairs = zip(self.means, self.whitenings, strict=True)
        return np.column_stack([np.linalg.norm(abs(points - m) @ abs(w), axis=1) for m, w in pairs])

    def errors(self, sizes: np.ndarray, reach: np.ndarray) -> np.ndarray:
        return self.rounding * (self.intercept_sizes + (sizes + self.norms * reach[:, None]) ** 2)

    @cached_property
    def norms(self) -> np.ndarray:
        return np.array([np.sqrt((w * w).sum()) for w in self.whitenings]) * (1 + 1e-9)

    def bend(self, above: int, below: int, directions: Any, norm: str) -> float:
        """Bound what a change of size 1 adds to one class's lead, beyond its tangent."""
        first, second = (directions @ self.whitenings[c] for c in (above, below))
        hessian = second @ second.T - first @ first.T
        slack = 1e-9 * max((first * first).sum(), (second * second).sum())
        discs = abs(hessian).sum(axis=1) + 2 * np.minimum(hessian.diagonal(), 0)  # Gershgorin's
        largest = discs.max() if sparse.issparse(hessian) else np.linalg.eigvalsh(hessian)[-1]
        if norm == "linf":
            largest = min(largest * len(discs), discs.clip(0).sum()) + slack * len(discs)
        return float(max(largest, 0.0) + slack) / 2

    def _whitened(self, points: np.ndarray) -> list[np.ndarray]:
        return [(points - m) @ w for m, w in zip(self.means, self.whitenings, strict=True)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernels:
    """Score `p` is `duals[p] @ kernel(vectors, x) + intercepts[p]`.

    That is a product of some `w` with a feature map of `x`. The map's own remainder is known, so
    `|w|` times it bounds the score's, however the duals cancel.
    """

    vectors: np.ndarray  # less `origin`
    origin: np.ndarray  # 0 for a polynomial
    duals: np.ndarray
    intercepts: np.ndarray
    gamma: float
    degree: int  # 0 for the RBF kernel
    constant: float

    @property
    def terms(self) -> int:
        return len(self.vectors) + len(self.duals) * self.vectors.shape[1]

    def scores(self, points: np.ndarray) -> np.ndarray:
        return (
            self._kernel(points - self.origin, self.vectors, self.constant) @ self.duals.T
            + self.intercepts
        )

    def gradients(self, points: np.ndarray) -> np.ndarray:
        points, found = points - self.origin, []
        if self.degree:
            bases = self.gamma * points @ self.vectors.T + self.constant
            rates = self.degree * self.gamma * bases ** (self.degree - 1)
        else:
            rates = 2 * self.gamma * self._kernel(points, self.vectors, 0.0)
        for duals in self.duals:
            used = np.flatnonzero(duals)
            shares = rates[:, used] * duals[used]
            own = 0.0 if self.degree else points * shares.sum(axis=1, keepdims=True)
            found.append(shares @ self.vectors[used] - own)
        return np.stack(found, axis=1)

    def sizes(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points - self.origin, axis=1)[:, None] * (1 + 1e-9)

    def errors(self, sizes: np.ndarray, reach: np.ndarray) -> np.ndarray:
        rounding = self._rounding(sizes + reach[:, None])
        return rounding * abs(self.duals).sum(axis=1) + 2.0**-50 * abs(self.intercepts)

    def remainders(self, sizes: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """Bound how far each score can leave its tangent."""
        step = np.sqrt(self.gamma) * reach[:, None]
        if not self.degree:
            return np.sqrt(3) * step**2 * self.norms
        base, degree = np.sqrt(self.gamma * sizes**2 + abs(self.constant)), self.degree
        terms = (comb(degree, k) * base ** (degree - k) * step**k for k in range(2, degree + 1))
        return sum(terms, np.zeros_like(step)) * self.norms

    @cached_property
    def norms(self) -> np.ndarray:
        """Bound each `|w|`. A negative constant flips one sign in `w`, and keeps its length."""
        squares, step = np.zeros(len(self.duals)), 1 + (1 << 22) // len(self.vectors)
        for start in range(0, len(self.vectors), step):
            rows = slice(start, start + step)
            gram = self._kernel(self.vectors[rows], self.vectors, abs(self.constant))
            squares += np.einsum("pv,vp->p", self.duals[:, rows], gram @ self.duals.T)
        slack = self._rounding(self._longest) * abs(self.duals).sum(axis=1) ** 2
        return np.sqrt(squares.clip(0) + slack) * (1 + 1e-9)

    @cached_property
    def _longest(self) -> float:
        return float(np.linalg.norm(self.vectors, axis=1).max())

    def _rounding(self, length: Any) -> Any:
        """Bound the error of a kernel value, or of its tangent, at inputs up to this length."""
        unit = 8 * (sum(self.vectors.shape) + 8) * DOUBLE
        if self.degree:
            base = self.gamma * length * self._longest + abs(self.constant)
            return unit * (self.degree + 1) ** 2 * base**self.degree
        return unit * (1 + self.gamma * (length + self._longest) ** 2) ** 2

    def _kernel(self, points: np.ndarray, vectors: np.ndarray, constant: float) -> np.ndarray:
        products = points @ vectors.T
        if self.degree:
            return (self.gamma * products + constant) ** self.degree
        squares = np.einsum("ij,ij->i", points, points)[:, None] + np.einsum(
            "ij,ij->i", vectors, vectors
        )
        return np.exp(-self.gamma * (squares - 2 * products).clip(0))
