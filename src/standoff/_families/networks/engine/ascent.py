"""alpha-beta-CROWN on a batch of subproblems: projected gradient ascent on their bounds, by Adam.

The variables are each unstable term's `alpha` (`slopes.py`; Xu et al. 2021), the multiplier
`beta >= 0` of each split (Wang et al. 2021), and the weights of a disjunct's constraints. The
gradients come from the relaxed network's forward pass, at the input where the bound is reached.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from standoff._families.networks.engine import planes
from standoff._families.networks.engine.crown import Bounds, FixedPlanes, LinearStep
from standoff._families.networks.engine.device import Array
from standoff._families.networks.graph import Nonlinear, Unsafe
from standoff._families.networks.slopes import ALPHA_STEPS, slope_options, usual_alpha


class Split(NamedTuple):
    entry: int
    point: float
    sign: int  # the subproblem has `sign * (z - point) >= 0`


@dataclass(eq=False)
class Subproblem:
    disjunct: int
    weights: np.ndarray  # of its constraints
    alpha: np.ndarray  # in steps, for every unstable term
    splits: tuple[Split, ...] = ()
    beta: np.ndarray = field(default_factory=lambda: np.empty(0))
    bound: float = -np.inf  # less the slack
    children: tuple["Subproblem", ...] = ()


class Unstable:
    """The terms of a layer whose two planes are apart by more than rounding."""

    def __init__(self, bounds: Bounds, value: int, layer: Nonlinear, usual: FixedPlanes) -> None:
        self.model, self.layer, model = bounds.model, layer, bounds.model
        low, high = (end[..., 0] for end in bounds.operands(value))
        gaps = usual.both[1] - usual.both[0]
        gaps = (gaps[:-1] * (low + high) / 2).sum(axis=0) + gaps[-1]
        self.mask = gaps > 8 * planes.term_error(model, layer, low, high)
        self.rest = FixedPlanes(model, layer, usual.both * ~self.mask)
        self.low, self.high = low[:, self.mask], high[:, self.mask]
        self.entries, self.count = model.taps[value][:, self.mask], int(self.mask.sum())
        self.alpha = np.rint(usual_alpha(layer, self.low, self.high) * ALPHA_STEPS).astype(np.uint8)
        self.planes = self.planes_over(self.low, self.high)
        outputs, taps = np.flatnonzero(self.mask) % layer.size, layer.taps[:, self.mask].ravel()
        self.outputs, self.taps = model.device.put(outputs), model.device.put(taps.astype(np.int64))
        sources = sum(bounds.graph.sizes[source] for source in layer.sources)
        self.to_outputs = model.device.sparse(_adder(outputs, layer.size))
        self.to_sources = model.device.sparse(_adder(taps, sources))

    def planes_over(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return (sides, options, operands + 1, terms): the first option, then the changes."""
        sides = []
        for side in (1, -1):
            slopes = slope_options(self.layer, low, high, side).swapaxes(0, 1)
            least, most = (np.broadcast_to(end[:, None], slopes.shape) for end in (low, high))
            offsets = planes.offsets(self.model, self.layer, least, most, slopes, side)
            sides.append(np.diff(np.array([*slopes, offsets]).swapaxes(0, 1), axis=0, prepend=0))
        return np.array(sides)


class _Tuned:
    """An unstable layer in a batch of subproblems, each with its own bounds and alphas."""

    def __init__(self, terms: Unstable, alpha: np.ndarray, narrowed: "_Narrowed") -> None:
        self.terms, self.device = terms, terms.model.device
        self.low, self.high, options = (
            terms.low[..., None],
            terms.high[..., None],
            terms.planes[..., None],
        )
        if (slots := narrowed.slots(terms.entries)).max() >= 0:
            count, at = alpha.shape[1], np.nonzero(slots >= 0)
            self.low, self.high, options = (
                p.repeat(count, -1) for p in (self.low, self.high, options)
            )
            self.low[at], self.high[at] = narrowed.low[slots[at]], narrowed.high[slots[at]]
            changed = np.zeros(alpha.shape, bool)
            np.logical_or.at(changed, at[1], narrowed.changed[slots[at]])
            options[..., changed] = terms.planes_over(self.low[:, changed], self.high[:, changed])
        self._options, self.alpha = self.device.put(options), self.device.put(alpha / ALPHA_STEPS)
        self._adam = _Adam()

    def backward(self, coefs: Array) -> tuple[Array, Array]:
        terms, count = self.terms, coefs.shape[1]
        self._signs, self._coefs = self.device.xp.sign(coefs), coefs[terms.outputs]
        self._side = self.device.xp.where(self._coefs > 0, self._options[0], self._options[1])
        self.steps = (self.alpha * ALPHA_STEPS).round()
        alpha, self._plane = self.steps / ALPHA_STEPS, self._side[0]
        for k in range(1, len(self._side)):
            self._plane = self._plane + (alpha - (k - 1)).clip(0, 1) * self._side[k]
        below, constant = terms.rest.backward(coefs)
        weighed = self._plane * self._coefs
        return below + terms.to_sources @ weighed[:-1].reshape(-1, count), constant + weighed[
            -1
        ].sum(0)

    def forward(self, x: Array) -> Array:
        self._z = x[self.terms.taps].reshape(-1, self.terms.count, x.shape[1])
        self._h = _at(self._plane, self._z)
        return self.terms.rest.forward(x, self._signs) + self.terms.to_outputs @ self._h

    def ascend(self, rate: float) -> None:
        change = self._side[1]
        if len(self._side) > 2:
            change = self.device.xp.where(self.alpha < 1, change, self._side[2])
        step = self._adam.step(self._coefs * _at(change, self._z))
        self.alpha = (self.alpha + rate * step).clip(0, len(self._side) - 1)

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Guess what a split of each term would gain, as BaBSR does (Bunel et al. 2020).

        That is its coefficient times the plane's distance from the term: both at the relaxed
        solution, and at the point of the split. Return those points too.
        """
        layer = self.terms.layer
        coefs, plane, z, h = map(self.device.get, (self._coefs, self._plane, self._z, self._h))
        points = (self.low + self.high) / 2
        for kink in getattr(getattr(layer, "function", None), "kinks", ()):
            points = np.where((self.low < kink) & (kink < self.high), kink, points)
        distances = abs(h - layer.combine(z.clip(self.low, self.high)))
        distances += abs(_at(plane, points) - layer.combine(points))
        gaps = abs(_at(self.device.get(self._options[1, 0] - self._options[0, 0]), points))
        distances += 0.05 * gaps
        can_gain = gaps > 8 * planes.term_error(self.terms.model, layer, self.low, self.high)
        return abs(coefs) * distances * can_gain, np.broadcast_to(points, z.shape)


class _Narrowed:
    """The entries that any subproblem splits. The bounds are (entries, subproblems)."""

    def __init__(self, bounds: Bounds, batch: list[Subproblem]) -> None:
        splits = np.array([split for each in batch for split in each.splits]).reshape(-1, 3)
        self.owners = np.arange(len(batch)).repeat([len(each.splits) for each in batch])
        self.entries, self.lines = np.unique(splits[:, 0].astype(np.int64), return_inverse=True)
        self.points, self.signs = splits[:, 1], splits[:, 2]
        self.low, self.high = (
            e[self.entries].repeat(len(batch), 1) for e in (bounds.low, bounds.high)
        )
        self.changed, at = np.zeros(self.low.shape, bool), (self.lines, self.owners)
        self.changed[at] = True
        np.maximum.at(self.low, at, np.where(self.signs > 0, self.points, -np.inf))
        np.minimum.at(self.high, at, np.where(self.signs < 0, self.points, np.inf))
        values = np.searchsorted(bounds.graph.starts, self.entries, "right") - 1
        places = self.entries - bounds.graph.starts[values]
        # By value: its lines here, and their places in it.
        self.by_value = {
            int(v): (values == v, bounds.model.device.put(places[values == v])) for v in set(values)
        }

    def slots(self, entries: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self.entries, entries)
        return np.where(np.append(self.entries, -1)[at] == entries, at, -1)


class Ascent:
    def __init__(
        self, bounds: Bounds, unstable: dict[int, Unstable], unsafe: Unsafe, batch: list[Subproblem]
    ) -> None:
        self.bounds, self.unsafe, self.batch = bounds, unsafe, batch
        self.splits = _Narrowed(bounds, batch)
        alphas = np.array([each.alpha for each in batch]).T
        parts = np.split(alphas, np.cumsum([terms.count for terms in unstable.values()]))
        self.layers = {
            value: _Tuned(terms, np.ascontiguousarray(alpha), self.splits)
            for (value, terms), alpha in zip(unstable.items(), parts, strict=False)
        }
        self.beta = np.concatenate([each.beta for each in batch])
        owners = np.arange(len(unsafe.sizes)).repeat(unsafe.sizes)
        self.own = owners[:, None] == [each.disjunct for each in batch]
        self.weights = np.zeros(self.own.shape)
        self.weights.T[self.own.T] = np.concatenate([each.weights for each in batch])
        self._adams = _Adam(), _Adam()

    def run(self, steps: int, rate: float, is_late: Callable[[], bool]) -> np.ndarray:
        """Keep each subproblem's best bound and its variables. Return where each is reached."""
        best, earlier = np.full((2, len(self.batch)), -np.inf)
        for step in range(steps):
            values, points = self._bound()
            self._keep(np.flatnonzero((values > best) & (best <= 0)), values)
            best = np.maximum(best, values)
            if (best > 0).all():
                break
            outputs, z = self._forward(points)
            # Stop once the steps that are left could close few more at the present pace.
            if step % 4 == 3:
                hopeful = (best <= 0) & ((best - earlier) * (steps - step) / 2 > -best)
                if hopeful.sum() <= len(best) // 8:
                    break
                earlier = best
            if step + 1 == steps or is_late():
                break
            self._ascend(outputs, z, rate * (1 - 0.8 * step / steps))
        return points

    def best_splits(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the entry to split in each subproblem, or -1; and the point."""
        count = len(self.batch)
        most, entries, points, everyone = (
            np.zeros(count),
            np.full(count, -1),
            np.zeros(count),
            np.arange(count),
        )
        for tuned in self.layers.values():
            scores, at = tuned.scores()
            distinct, first, lines = np.unique(tuned.terms.entries, True, True)
            if len(at) > 1:  # each operand gets the term's score, by its share of the widths
                widths = tuned.high - tuned.low
                spans = self.bounds.high[tuned.terms.entries] - self.bounds.low[tuned.terms.entries]
                scores = scores * widths / (spans + 1e-300) / 2
            totals = _adder(lines.ravel(), len(distinct)) @ scores.reshape(-1, count)
            best = np.nan_to_num(totals).argmax(axis=0)
            better = totals[best, everyone] > most
            most[better], entries[better] = totals[best, everyone][better], distinct[best][better]
            points[better] = at.reshape(-1, count)[first[best], everyone][better]
        return entries, points

    def _bound(self) -> tuple[np.ndarray, np.ndarray]:
        """Bound `weights . constraints - beta . (sign * (z - point))`."""
        bounds, s, put = self.bounds, self.splits, self.bounds.model.device.put
        coefs = np.zeros(s.low.shape)
        np.add.at(coefs, (s.lines, s.owners), -self.beta * s.signs)
        added = {
            value: (places, put(coefs[lines])) for value, (lines, places) in s.by_value.items()
        }
        bound = bounds.least_sum(self.unsafe, self.weights, self.layers, added)
        sizes = np.maximum(-bounds.low[s.entries, 0], bounds.high[s.entries, 0])[s.lines]
        constants = self.beta * (s.signs * s.points - 4 * bounds.model.ours * sizes)
        return bound.values - bound.slack + np.bincount(
            s.owners, constants, len(self.batch)
        ), bound.points

    def _keep(self, better: np.ndarray, values: np.ndarray) -> None:
        get = self.bounds.model.device.get
        steps = [get(tuned.steps)[:, better].astype(np.uint8) for tuned in self.layers.values()]
        alphas = np.concatenate([np.empty((0, len(better)), np.uint8), *steps]).T
        ends = np.searchsorted(self.splits.owners, [better, better + 1]).T
        for k, alpha, (start, end) in zip(better, alphas, ends, strict=True):
            each = self.batch[k]
            each.bound, each.alpha, each.beta = values[k], alpha.copy(), self.beta[start:end].copy()
            each.weights = self.weights[self.own[:, k], k]

    def _forward(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the relaxed network's outputs, and its values where it is split."""
        device, values = self.bounds.model.device, [self.bounds.model.device.put(points)]
        for value, layer in enumerate(self.bounds.graph.layers, 1):
            parts = [values[source] for source in layer.sources]
            x = parts[0] if len(parts) == 1 else device.xp.concatenate(parts)
            if value in self.layers:
                values.append(self.layers[value].forward(x))
            elif isinstance(step := self.bounds.step(value), LinearStep):
                values.append(step.map.forward(x) + step.map.bias)
            else:
                values.append(step.forward(x, 0.0))
        z = np.empty(self.splits.low.shape)
        for value, (lines, places) in self.splits.by_value.items():
            z[lines] = device.get(values[value][places])
        return device.get(values[-1]), z[self.splits.lines, self.splits.owners]

    def _ascend(self, outputs: np.ndarray, z: np.ndarray, rate: float) -> None:
        s = self.splits
        if len(z):
            step = self._adams[0].step(s.signs * (s.points - z))
            self.beta = (
                self.beta + rate * np.maximum(self._beta_scales, self.beta / 2) * step
            ).clip(0)
        for tuned in self.layers.values():
            tuned.ascend(rate)
        if self.own.sum() > len(self.batch):
            values = self.unsafe.constraints @ outputs + self.unsafe.constants[:, None]
            step = self._adams[1].step(values - (self.weights * values).sum(axis=0))
            self.weights = np.maximum(self.weights + rate * step, 1e-6) * self.own
            self.weights /= self.weights.sum(axis=0)

    @cached_property
    def _beta_scales(self) -> np.ndarray:
        """Each multiplier's natural size, from the coefficients as they are at the first step.

        That is about the largest `|coefficient| * width` of a term, over the width that is split.
        """
        bounds, s, loss = self.bounds, self.splits, np.zeros(len(self.batch))
        for tuned in self.layers.values():
            widths = (tuned.terms.high - tuned.terms.low)[..., None]
            slopes = abs(bounds.model.device.get(tuned._plane[:-1] * tuned._coefs))
            loss = np.maximum(loss, (slopes * widths).max(axis=(0, 1)))
        return loss[s.owners] / 4 / (bounds.high[s.entries, 0] - bounds.low[s.entries, 0])[s.lines]


class _Adam:
    def __init__(self) -> None:
        self._mean: Array = 0.0
        self._square: Array = 1e-300
        self._steps = 0

    def step(self, gradient: Array) -> Array:
        self._mean, self._steps = 0.6 * self._mean + 0.4 * gradient, self._steps + 1
        self._square = self._square + gradient * gradient
        return self._mean / (self._square / self._steps) ** 0.5


def _at(plane: Array, z: Array) -> Array:
    return (plane[0] * z[0] if len(z) == 1 else (plane[:-1] * z).sum(0)) + plane[-1]


def _adder(places: np.ndarray, size: int) -> sparse.csc_array:
    """Return the matrix that adds lines up at these places."""
    entries = np.ones(len(places)), places, np.arange(len(places) + 1)
    return sparse.csc_array(entries, (size, len(places)))
