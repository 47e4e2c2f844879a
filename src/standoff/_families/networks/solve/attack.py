"""Minimum-norm gradient attacks on a batch of rows, with successive halving over target classes.

Each row starts with a *trial* for each of its likeliest target classes. After each round only the
nearest trials go on, for more steps. `attack_step.py` has the step.

Those trials all start at the row, and end in a local minimum. So a small share of the time goes to
*restarts*: trials from random points, at a fixed size and toward several classes, as in the
MultiTargeted attack (Gowal et al. 2019). The size is the budget, or else just short of the witness.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from standoff._core.clock import clock
from standoff._families.networks.form import Network
from standoff._families.networks.graph import Pullback
from standoff._families.networks.solve.attack_step import SIZE_TOLERANCE, advance, new_iterates
from standoff._search.task import UNKNOWN, Task

# The trials that each row keeps, their steps, and the rate at which they turn at first.
_ROUNDS = ((9, 2, 0.6), (3, 10, 0.5), (1, 40, 0.4))
_SETTLING_STEPS = 3
_RESTART_ROUNDS = ((16, 6), (3, 40))  # the trials that a row keeps, and their steps
_RESTART_RATE = 0.7
_RESTART_SHARE = 0.05  # of the attack's time
_MOST_RESTARTS = 8
_FEW_CELLS = 1000  # of the layers' values, up to which branch and bound is the better use of time
_TICK = 1e-9  # seconds; the clock stands still while another thread compiles
_CELLS_PER_CALL = 1 << 21  # of all the layers' values
_Patch = tuple[int, int, int, np.ndarray]  # a target class, a top, a left and a content

_PATCH_TARGETS = 9
_PATCH_ROUNDS = ((24, 2), (6, 5), (2, 10))  # the trials that a row keeps, and their steps


class AttackBatch:
    """A batch of rows, the margins by which they keep their labels, and the nearest witnesses."""

    def __init__(self, form: Network, task: Task) -> None:
        self.form, self.task, count = form, task, len(task.rows)
        self.cells = sum(form.graph.sizes) if form.graph else 64 * task.rows.shape[1]
        self._per_call = max(1, _CELLS_PER_CALL // self.cells)
        self.witness, self.upper = task.rows.copy(), np.full(count, np.inf)
        self._sides = None
        self._offsets = None if form.output_map is None else form.output_map.offsets(task)[0]
        if form.multilabel:
            outputs = [form.outputs(task.rows[part])[0] for part in self._parts(count)]
            self._sides = form.sides(np.concatenate(outputs))
            self.task = replace(task, labels=np.zeros(count, np.int64), target=UNKNOWN)
        started = clock()
        self.scores = np.concatenate([self._run(task.rows[k], k)[0] for k in self._parts(count)])
        self.gradient_time = 2.5 * max(clock() - started, _TICK) / count
        # A witness must win by more than another order of summation could take back.
        share = (1e-5 if form.single else 1e-9) * (30 if task.cautious else 1)
        sizes = np.nan_to_num(abs(self.scores).max(axis=1), posinf=0.0) + abs(form.cut)
        self.confidence = share * (sizes + 1e-3) + 2 * form.slack
        if form.output_map is not None:
            # The raw score has the rounding error, however narrow the band. An edge may be missing.
            offsets, strict = form.output_map.offsets(task)
            near = (abs(offsets) < 1e99) & (abs(strict) < 1e99)
            sizes = np.where(near, abs(offsets) + abs(self.scores), 0.0).max(axis=1)
            self.confidence = share / 4 * sizes + np.where(near, abs(offsets - strict), 0.0).max(
                axis=1
            )

    def targets(self, most: int) -> np.ndarray:
        """Return (rows, targets): the classes to aim at, the highest score first."""
        if self.task.target != UNKNOWN:
            return np.full((len(self.scores), 1), self.task.target)
        scores = self.scores.copy()
        scores[np.arange(len(scores)), self.task.labels] = np.nan
        return np.argsort(-scores, axis=1)[:, : min(most, scores.shape[1] - 1)]

    def margins(
        self,
        points: np.ndarray,
        owners: np.ndarray,
        targets: np.ndarray,
        multipliers: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return by how much each point's target class trails, and the gradients. Keep any witness.

        In a targeted attack it must pass every other class, and a step against the leader alone can
        swing between two of them for ever. So the gradient weighs the classes by each point's
        Lagrange `multipliers`, which move halfway toward its leader.
        """
        margins, gradients = np.empty(len(points)), np.empty(points.shape)
        flips, started = np.empty(len(points), bool), clock()
        if self.task.rules.dtype != np.float64:
            points = self.task.rules.allowed(points, *self.task.box(owners))
        for part in self._parts(len(points)):
            with np.errstate(all="ignore"):
                scores, pullback = self._run(points[part], owners[part])
                at, leaders = np.arange(len(scores)), self.task.labels[owners[part]]
                best = scores.max(axis=1)
                if self.task.target != UNKNOWN:
                    others = scores.copy()
                    others[:, self.task.target] = -np.inf
                    leaders, best = others.argmax(axis=1), scores[:, self.task.target]
                margins[part] = scores[at, leaders] - scores[at, targets[part]]
                flips[part] = best - scores[at, leaders] >= self.confidence[owners[part]]
                weights = np.zeros(scores.shape)
                weights[at, leaders] = 1
                if multipliers is not None:
                    weights = (weights + multipliers[part]) / 2
                    multipliers[part] = weights
                weights[at, targets[part]] = -1
                gradients[part] = pullback(weights)
        self.gradient_time = max(clock() - started, _TICK) / len(points)
        if flips.any():
            self.offer(points[flips], owners[flips])
        gradients[~np.isfinite(gradients)] = 0.0
        return margins, gradients

    def offer(self, points: np.ndarray, owners: np.ndarray) -> None:
        sizes = self.task.rules.sizes(self.task.rows[owners], points)
        order = np.argsort(-sizes)  # so that a row's nearest is written last
        order = order[sizes[order] < self.upper[owners[order]]]
        self.upper[owners[order]], self.witness[owners[order]] = sizes[order], points[order]

    def unfinished(self) -> np.ndarray:
        """Mark the rows whose witness is not yet small enough to stop at."""
        counted = self.task.norm in ("l0", "patch")
        return self.upper > max(self.task.budget or 0.0, 1.0 * counted)

    def _run(self, points: np.ndarray, owners: np.ndarray | slice) -> tuple[np.ndarray, Pullback]:
        lines = (None if own is None else own[owners] for own in (self._sides, self._offsets))
        return self.form.run(points, *lines)

    def _parts(self, count: int) -> list[slice]:
        return [slice(at, at + self._per_call) for at in range(0, count, self._per_call)]


def attack(batch: AttackBatch, seconds: float, halted: Callable[[], bool]) -> None:
    """Look for each row's nearest witness, for about this long a row."""
    _descend(batch, seconds, halted)
    if batch.cells - batch.task.rows.shape[1] > _FEW_CELLS:
        _restart(batch, _RESTART_SHARE * seconds, halted)


def _descend(batch: AttackBatch, seconds: float, halted: Callable[[], bool]) -> None:
    targets = batch.targets(_ROUNDS[0][0])
    planned = sum(min(kept, targets.shape[1]) * steps for kept, steps, _ in _ROUNDS)
    trials, spent = None, 0
    for kept, steps, rate in _ROUNDS:
        # A slow model gets fewer target classes, and fewer steps for each.
        share = np.sqrt(min(1.0, seconds / (batch.gradient_time * planned + 1e-300)))
        kept, steps = max(1, round(kept * share)), int(steps * share)
        if trials is None:
            trials = _Trials(batch, np.arange(len(targets)), targets[:, :kept], batch.task.seed)
            steps = max(steps, 2)
        else:
            trials.keep_nearest(kept)
        steps = int(min(steps, max(2, seconds / batch.gradient_time - spent - _SETTLING_STEPS)))
        for step in range(steps):
            if halted() or not trials.step(_annealed(rate, step, steps)):
                return
        spent += steps * min(kept, targets.shape[1])
    assert trials is not None
    for step in range(4 * _SETTLING_STEPS):
        if step < _SETTLING_STEPS or np.isinf(batch.upper).any():
            trials.step(0.0 if step < _SETTLING_STEPS else 0.3)
    if share == 1:
        for rate in (1.0, 0.0, 0.0):
            trials.step(rate)


def _restart(batch: AttackBatch, seconds: float, halted: Callable[[], bool]) -> None:
    """Restart the rows that it may help, the nearest to the budget first.

    Local minima differ by a few percent under L2 and L-infinity, but by up to half under L1 and L0.
    So with a budget, a row gets restarts if its witness is that near, or if it has none. With no
    budget, only a sparse witness gets one.
    """
    task, is_sparse = batch.task, batch.task.norm in ("l1", "l0")
    cost = sum(kept * steps for kept, steps in _RESTART_ROUNDS) * batch.gradient_time
    affordable, reach = seconds * len(batch.upper) / cost, 1.0 if is_sparse else 0.2
    # The likeliest classes get the most trials.
    targets = np.hstack([batch.targets(most) for most in (_ROUNDS[0][0], 4, 2, 1)])
    targets = targets[:, np.arange(_RESTART_ROUNDS[0][0]) % targets.shape[1]]
    for restart in range(_MOST_RESTARTS if task.budget else is_sparse):
        farthest = task.budget * (1 + reach / np.sqrt(1 + restart)) if task.budget else np.inf
        is_near = np.where(np.isinf(batch.upper), bool(task.budget), batch.upper < farthest)
        rows = np.flatnonzero(batch.unfinished() & is_near)
        rows = rows[np.argsort(batch.upper[rows])][: int(min(affordable, len(rows)))]
        if len(rows) == 0:
            return
        affordable -= len(rows)
        trials = _Trials(batch, rows, targets[rows], [task.seed, restart])
        trials.scatter()
        step, count = 0, sum(steps for _, steps in _RESTART_ROUNDS)
        for kept, steps in _RESTART_ROUNDS:
            trials.keep_nearest(kept)
            for _ in range(steps):
                if halted():
                    return
                trials.step_at_size(_annealed(_RESTART_RATE, step, count))
                step += 1


def _annealed(rate: float, step: int, steps: int) -> float:
    return float(rate * (1 + np.cos(np.pi * step / steps)) / 2 + 0.005)


class _Trials:
    def __init__(
        self, batch: AttackBatch, rows: np.ndarray, targets: np.ndarray, seed: Any
    ) -> None:
        task, owners = batch.task, rows.repeat(targets.shape[1])
        self.batch, self.targets, self.steps = batch, targets.ravel(), 0
        self.estimates = np.full(len(owners), np.inf)  # the lower, the nearer
        self.first_margins = np.zeros(len(owners))
        self.random = np.random.default_rng(seed)
        self.iterates = new_iterates(task, owners)
        self.multipliers: np.ndarray | None = None
        if task.target != UNKNOWN:
            self.multipliers = np.zeros((len(owners), batch.scores.shape[1]))
            self.multipliers[np.arange(len(owners)), task.labels[owners]] = 1

    def keep_nearest(self, count: int) -> None:
        order = np.lexsort((self.estimates, self.iterates.owners))
        owners = self.iterates.owners[order]
        self._keep(order[np.arange(len(order)) - np.searchsorted(owners, owners) < count])

    def step(self, rate: float) -> bool:
        """Return False once no trial is left."""
        if not self._drop_finished():
            return False
        batch, s, (margins, gradients) = self.batch, self.iterates, self._margins()
        upper, confidence = batch.upper[s.owners], batch.confidence[s.owners]
        # Step past the boundary, and ever further until there is a witness.
        overshoot = np.where(np.isinf(upper), min(0.05 * 1.5 ** min(self.steps, 20), 1.0), 0.1)
        needs = margins + overshoot * margins.clip(0) + 2 * confidence
        slack = np.where(np.isinf(upper), 3.0, 0.2 + rate)
        s.least[:] = s.sizes / (1 + slack)
        s.most[:] = np.where(s.sizes > 0, s.sizes * (1 + slack), np.inf)
        self._note_estimates(margins)
        if s.any_integer or batch.task.norm == "l0":
            # A discrete perturbation that is no smaller than the witness can teach nothing new.
            smaller = upper * (1 - 1e-9) if self.steps > 3 else np.inf
            s.most[:] = np.minimum(np.maximum(s.most, s.sizes + 1), smaller)
            s.least[:] = np.minimum(s.least, 0.8 * s.most)
        advance(s, gradients, needs, rate, self.steps == 0)
        self.steps += 1
        return True

    def scatter(self) -> None:
        """Move each trial to a random point."""
        noise = self.random.standard_normal(self.iterates.points.shape) / self.iterates.scale
        self._advance_at_size(noise, np.ones(len(noise)), 1.0)

    def step_at_size(self, rate: float) -> None:
        if self._drop_finished():
            margins, gradients = self._margins()
            self.estimates = np.fmin(self.estimates, margins)
            self._advance_at_size(gradients, margins, rate)

    def _advance_at_size(self, gradients: np.ndarray, margins: np.ndarray, rate: float) -> None:
        s, task = self.iterates, self.batch.task
        if task.budget:
            # Leave room for the line search, and for rounding to float32.
            is_discrete = s.any_integer or task.norm == "l0"
            s.most[:] = task.budget * (1 if is_discrete else 1 - 2 * SIZE_TOLERANCE)
        else:
            upper = self.batch.upper[s.owners]
            s.most[:] = upper - 0.5 if task.norm == "l0" else 0.99 * upper
        s.least[:] = s.most
        advance(s, gradients, margins, rate, self.steps == 0)
        self.steps += 1

    def _drop_finished(self) -> bool:
        """Return whether any trial is left."""
        if not (wanted := self.batch.unfinished()[self.iterates.owners]).all():
            self._keep(np.flatnonzero(wanted))
        return bool(wanted.any())

    def _margins(self) -> tuple[np.ndarray, np.ndarray]:
        s = self.iterates
        margins, gradients = self.batch.margins(s.points, s.owners, self.targets, self.multipliers)
        self._randomise(~gradients.any(axis=1) & (margins > 0), gradients)
        return margins, gradients

    def _note_estimates(self, margins: np.ndarray) -> None:
        """Guess each trial's distance from how much of its first margin its point has used up."""
        if self.steps == 0:
            self.first_margins = margins
            return
        with np.errstate(all="ignore"):
            used = 1 - margins / self.first_margins
        used = np.where(np.isnan(used), 1.0, used.clip(0.05, 2))
        guesses = np.where(self.iterates.sizes > 0, self.iterates.sizes / used, np.inf)
        self.estimates = np.minimum(self.estimates * 1.01, guesses)

    def _randomise(self, stuck: np.ndarray, gradients: np.ndarray) -> None:
        """Give a random direction to the trials with no gradient, longer as time goes on."""
        if stuck.any():
            noise = self.random.standard_normal((stuck.sum(), gradients.shape[1]))
            gradients[stuck] = noise / self.iterates.scale / 2.0 ** (self.steps % 8 - 3)

    def _keep(self, trials: np.ndarray) -> None:
        names = ("owners", "points", "directions", "unrounded", "lengths", "sizes", "least", "most")
        kept = {name: getattr(self.iterates, name)[trials] for name in names}
        self.iterates = self.iterates._replace(**kept)  # type: ignore[attr-defined]
        self.targets, self.estimates = self.targets[trials], self.estimates[trials]
        self.first_margins = self.first_margins[trials]
        if self.multipliers is not None:
            self.multipliers = self.multipliers[trials]


def attack_with_patches(batch: AttackBatch, seconds: float, halted: Callable[[], bool]) -> None:
    """Bisect on the side of the smallest square, at any position, that flips each row.

    For a side, the linearised margins rank the positions. The best few get PGD steps with momentum.
    """
    image = batch.task.rules.image
    assert image is not None
    for row in range(len(batch.upper)):
        deadline = clock() + seconds
        patches, longest = _Patches(batch, row, seconds), max(image.height, image.width)
        failed, side = 0, min(int(batch.task.budget or max(2, longest // 7)), longest)
        while failed < side <= longest and not halted():
            patches.try_side(side)
            upper = batch.upper[row]
            failed = failed if upper <= side else side
            if not batch.unfinished()[row] or (clock() > deadline and upper < np.inf):
                break
            wider = min(longest, side + 1 + side // 2)
            side = int(failed + upper) // 2 if upper < np.inf else wider


class _Patches:
    def __init__(self, batch: AttackBatch, row: int, seconds: float) -> None:
        task = batch.task
        assert task.rules.image is not None
        self.batch, self.row, self.image = batch, row, task.rules.image
        self.own, (self.low, self.high) = task.rows[row], task.box(slice(row, row + 1))
        # A slow model gets fewer trials. About four sides are tried.
        planned = 4 * sum(kept * steps for kept, steps in _PATCH_ROUNDS)
        self.share = min(1.0, seconds / (batch.gradient_time * planned + 1e-300))
        self.targets = batch.targets(max(1, round(_PATCH_TARGETS * self.share)))[row]
        copies = np.tile(self.own, (len(self.targets), 1))
        self.margins, self.gradients = self._evaluate(copies, self.targets)
        self.spans = np.where(self.low < self.high, self.high - self.low, 0.0)
        self.last: tuple[_Patch, int] | None = None  # the last side's best trial, and that side

    def try_side(self, side: int) -> None:
        height, width = min(side, self.image.height), min(side, self.image.width)
        trials = self._starts(height, width, max(1, round(_PATCH_ROUNDS[0][0] * self.share)))
        masks = np.zeros((len(trials), len(self.own)), bool)
        for mask, (_, top, left, _) in zip(masks, trials, strict=True):
            mask[self.image.places[:, top : top + height, left : left + width]] = True
        points = np.where(masks, [start for *_, start in trials], self.own)
        targets = np.array([target for target, *_ in trials])
        places = np.array([place for _, *place, _ in trials])
        momentum, best = np.zeros(points.shape), np.full(len(trials), np.inf)
        for kept, steps in _PATCH_ROUNDS:
            count = len(best) if np.isinf(best[0]) else max(1, round(kept * self.share))
            order = np.argsort(best, kind="stable")[:count]
            points, masks, momentum, targets, places, best = (
                part[order] for part in (points, masks, momentum, targets, places, best)
            )
            for step in range(steps):
                allowed = self.batch.task.rules.allowed(points, self.low, self.high)
                margins, gradients = self._evaluate(np.where(masks, allowed, self.own), targets)
                best, gradients = np.fmin(best, margins), gradients * masks
                if self.batch.upper[self.row] <= side:
                    break
                norms = abs(gradients).sum(axis=1)[:, None] + 1e-300
                momentum = 0.5 * momentum + gradients / norms
                length = (0.9 - 0.75 * step / steps) * self.spans
                points = (points - length * np.sign(momentum)).clip(self.low, self.high)
            if self.batch.upper[self.row] <= side:
                break
        k = int(best.argmin())
        self.last = (targets[k], places[k, 0], places[k, 1], points[k]), side

    def _starts(self, height: int, width: int, count: int) -> list[_Patch]:
        """Return trials at each corner of the last side's best patch, and `count` new ones."""
        corners = np.where(self.gradients > 0, self.low, self.high)
        gains = np.where(self.low < self.high, self.gradients * (self.own - corners), 0.0)
        sums = gains[:, self.image.places].sum(axis=1).cumsum(1).cumsum(2)
        sums = np.pad(sums, [(0, 0), (1, 0), (1, 0)])
        below, above = sums[:, height:], sums[:, :-height]
        sums = below[..., width:] - above[..., width:] - below[..., :-width] + above[..., :-width]
        scores = sums / np.maximum(self.margins, 1e-300)[:, None, None]
        trials: list[_Patch] = []
        if self.last:
            (target, top, left, content), side = self.last
            for down in {0, side - height}:
                for right in {0, side - width}:
                    place = np.clip([top + down, left + right], 0, np.array(sums.shape[1:]) - 1)
                    trials.append((target, int(place[0]), int(place[1]), content))
        spacing, count = max(1, height // 3), count + len(trials)
        while len(trials) < count and scores.max() > -np.inf:
            k, top, left = np.unravel_index(scores.argmax(), scores.shape)
            trials.append((int(self.targets[k]), int(top), int(left), corners[k]))
            scores[k] *= np.where(scores[k] > 0, 0.9, 1.0)  # so that other classes get a turn
            near = (slice(max(0, at - spacing), at + spacing + 1) for at in (top, left))
            scores[k, *near] = -np.inf
        return trials

    def _evaluate(self, points: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.batch.margins(points, np.full(len(points), self.row), targets)
