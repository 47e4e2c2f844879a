"""The defence for nearest neighbours: learn prototypes that keep the rows far from the boundary.

After Voráček and Hein (2022), stochastic gradient ascent maximises the sum over the rows of
`min(margin, cap)`. A margin is attained at a point where two prototypes tie. Its gradient pulls
the row's own prototype toward that point, and pushes the other away.
"""

import time
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier

from standoff._domains.table import batches
from standoff._preprocess.steps import innermost
from standoff._studies.hardening.context import Context, Defence, Recipe
from standoff._studies.hardening.prototype_margins import Margins, margins
from standoff._studies.hardening.reach import box_around, has_boxes
from standoff._studies.surrogates import some_rows

_MOST_CELLS = 1 << 26  # rows times columns. Of more, evenly spaced rows are taken.
_MOST_PROTOTYPES, _ROWS_PER_PROTOTYPE, _GROWTH, _MOST_ROUNDS = 2000, 4, 4, 4
_BATCH, _MOST_EPOCHS = 256, 60
_FEWEST_VISITS, _VISITS_PER_PROTOTYPE = 50_000, 200  # of rows, in one round
_RATE = 0.16  # the share of the way to a tie by which one row moves a prototype, at first
_CAP, _CAP_OF_TARGET = 1.6, 0.1  # in budgets


def defence(context: Context) -> Defence | None:
    """A strength is the cap on the margin, in budgets. Each round has more prototypes."""
    model = innermost(context.plain)
    if type(model) is not KNeighborsClassifier or model.effective_metric_ != "euclidean":
        return None
    if not has_boxes(context.subject) or context.form is None:
        return None
    rows, classes = len(context.index), len(context.training.classes)
    most = min(rows // _ROWS_PER_PROTOTYPE, _MOST_PROTOTYPES)
    counts = sorted({max(most // _GROWTH**k, classes) for k in range(_MOST_ROUNDS)})
    counts = counts[: context.rounds]

    def recipe(strength: float) -> Recipe:
        cap = strength * context.budget
        return Recipe(
            lambda rounds: f"{counts[rounds - 1]:,} prototypes, with margins up to {cap:.3g}",
            partial(_models, counts, cap),
            None,
        )

    return Defence(recipe, (_CAP,), 2)


def _models(counts: list[int], cap: float, context: Context) -> Iterator[Any]:
    rows = Rows(context)
    for count in counts:
        random = np.random.default_rng(context.training.trainer.seed)
        prototypes = Prototypes(rows, count, random)
        _train(context, prototypes, cap, random)
        model = deepcopy(context.plain)
        last, points = innermost(model), prototypes.points * rows.unit + rows.origin
        points = points.astype(last._fit_X.dtype if last._fit_X.dtype.kind == "f" else float)
        if hasattr(last, "feature_names_in_"):
            points = pd.DataFrame(points, columns=last.feature_names_in_)
        elif sparse.issparse(last._fit_X):
            points = sparse.csr_array(points)
        last.set_params(n_neighbors=1).fit(points, last.classes_[prototypes.codes])
        yield model


def _train(
    context: Context, prototypes: "Prototypes", cap: float, random: np.random.Generator
) -> None:
    """The rate falls to 0 at the last epoch, or at the deadline if that comes first."""
    rows, started, allowed = prototypes.rows, time.monotonic(), context.seconds_left
    count = len(rows.codes)
    visits = max(_FEWEST_VISITS, _VISITS_PER_PROTOTYPE * len(prototypes.codes))
    epochs = min(-(-visits // count), _MOST_EPOCHS)
    order = np.concatenate([random.permutation(count) for _ in range(epochs)])
    size = min(_BATCH, max(count // 8, 1))
    for start in range(0, len(order), size):
        if (spent := time.monotonic() - started) >= allowed:
            break
        # The first tenth of the time is free, so that only a near deadline changes the model.
        progress = max(start / len(order), (spent / allowed - 0.1) / 0.9)
        batch = order[start : start + size]
        found = prototypes.margins(batch, cap)
        weights = rows.weights[batch] * (found.size < cap * rows.cap_shares[batch])
        prototypes.ascend(batch, found, weights * _RATE * (1 - progress))


class Rows:
    """The training rows in float32, centred, and in units in which the threat's norm is plain.

    The classifier sees `points @ matrix * unit + origin`. A category that can change within the
    budget counts as numbers that move smoothly, and L1 counts as L2, which is never larger.
    """

    def __init__(self, context: Context) -> None:
        space, rules, inputs = context.subject.space, context.subject.rules, context.form.inputs
        taken = some_rows(len(context.index), max(inputs.matrix.shape), _MOST_CELLS)
        taken = np.union1d(taken, np.unique(context.codes, return_index=True)[1])
        index, self.codes = context.index[taken], context.codes[taken]
        self.weights, self.is_linf = context.class_weights[self.codes], rules.norm == "linf"
        # A row that has the target label already is not attacked.
        is_target = context.examples.y[taken] == context.subject.threat.target
        self.cap_shares = np.where(is_target, _CAP_OF_TARGET, 1.0)
        swap = (1 if self.is_linf else np.sqrt(2)) / rules.costs.category
        some = space.values(index[some_rows(len(index), space.width)])
        scale, centre = np.where(rules.grouped, swap, rules.scales(some).mean(axis=0)), some[0]
        self.points = np.empty((len(index), space.width), np.float32)
        self.room = np.empty((len(index), 2, space.width), np.float32)
        for part in batches(np.arange(len(index)), space.width):
            rows = space.values(index[part])
            low, high = rules.limits(rows)
            moves = np.less(*box_around(rules, rows, context.budget))
            room = np.stack([rows - low, high - rows], axis=1) / scale
            self.room[part] = np.where(moves[:, None], room, 0).clip(0, 1e30)
            rows = inputs.clip(rows, rules.nullable, rules.flags) if inputs.clips else rows
            self.points[part] = (rows - centre) / scale
        mean = self.points.mean(axis=0, dtype=float)
        self.points -= mean
        self.origin = inputs.features((centre + mean * scale)[None])[0]
        matrix = sparse.csr_array(sparse.diags_array(scale) @ inputs.matrix)
        self.unit = (
            float(abs(self.points[some_rows(len(index), space.width)] @ matrix).max()) or 1.0
        )
        self.matrix = (matrix / self.unit).astype(np.float32)


class Prototypes:
    """They start as training rows, class by class. `points` are features, less origin and unit."""

    def __init__(self, rows: Rows, count: int, random: np.random.Generator) -> None:
        sizes = np.bincount(rows.codes)
        # Each class has one, and the rest go by the classes' sizes.
        extra = np.rint(sizes.cumsum() / sizes.sum() * (count - len(sizes))).astype(int)
        counts = np.minimum(1 + np.diff(extra, prepend=0), sizes)
        members = (np.flatnonzero(rows.codes == code) for code in range(len(sizes)))
        chosen = np.concatenate([*map(partial(random.choice, replace=False), members, counts)])
        self.rows, self.codes = rows, rows.codes[chosen]
        self._ranges = np.column_stack([counts.cumsum() - counts, counts.cumsum()])
        self.points = np.empty((len(chosen), rows.matrix.shape[1]), np.float32)
        self._slopes = np.empty((len(chosen), rows.matrix.shape[0]), np.float32)
        self._intercepts = np.empty(len(chosen), np.float32)
        self.put(np.arange(len(chosen)), rows.points[chosen] @ rows.matrix)

    def put(self, which: np.ndarray, points: np.ndarray) -> None:
        """The nearest prototype to `x` has the highest score, `x @ slope + intercept`."""
        self.points[which], self._slopes[which] = points, points @ self.rows.matrix.T
        self._intercepts[which] = -np.einsum("ij,ij->i", points, points) / 2

    def margins(self, batch: np.ndarray, cap: float) -> Margins:
        rows = self.rows
        scores = rows.points[batch] @ self._slopes.T
        scores += self._intercepts
        own = self._ranges[rows.codes[batch]]
        return margins(self._slopes, scores, own, rows.room[batch], rows.is_linf, cap)

    def ascend(self, batch: np.ndarray, found: Margins, rates: np.ndarray) -> None:
        """Step along the gradients of the margins, scaled so that a usual row has its rate."""
        if not len(active := np.flatnonzero(found.per_gap * rates)):
            return
        pulls = found.per_gap[active] / np.median(found.per_gap[active])
        pulls = pulls.clip(max=3) * rates[active]
        ties = (self.rows.points[batch[active]] + found.change[active]) @ self.rows.matrix
        which, places = np.unique(found.pair[active].ravel(), return_inverse=True)
        # Many rows that move one prototype at once would take it too far.
        entries = np.outer(pulls, [1, -1]).ravel() / np.sqrt(np.bincount(places))[places]
        starts = 2 * np.arange(len(active) + 1)
        moves = sparse.csc_array((entries.astype(np.float32), places, starts))
        self.put(which, self.points[which] * (1 - moves.sum(axis=1))[:, None] + moves @ ties)
