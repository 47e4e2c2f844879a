"""Comparing a graph with the real model on probe rows, part by part."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import MISREAD, Unsupported
from standoff._domains.frames import as_pandas
from standoff._domains.table import dense, sampled
from standoff._families.expressions.form import Graph
from standoff._families.expressions.problem import Box
from standoff._families.expressions.read.flow import Reading, Run, Watch
from standoff._families.expressions.read.outputs import Decision

# The range of every node, for each of some ranges of the coordinates. None if the model raises.
Enclose = Callable[[Graph, np.ndarray, np.ndarray, np.ndarray], list[Box | None]]

_OWN_ROWS, _REFUSALS_TRIED, _LARGE_BATCH = 16, 4, 2048


def require_agreement(
    reading: Reading, graph: Graph, enclose: Enclose, decision: Decision, predict: Run | None
) -> None:
    """`predict` gives the labels' places among the classes."""
    space, unreadable = reading.root.space, np.zeros(graph.width, bool)
    unreadable[graph.ceiling[: graph.width] <= 0] = True
    unreadable[: space.table.width] = False
    for points in _batches(reading, unreadable):
        values, nan = points.copy(), np.zeros(points.shape, bool)
        nan[:, space.nullable] = points[:, space.flags] > 0
        boxes = enclose(graph, np.where(nan, np.inf, values), np.where(nan, -np.inf, values), nan)
        refused = np.flatnonzero([box is None for box in boxes])
        whole = reading.watches[-1].run if predict is None else predict
        for row in sampled(refused, _REFUSALS_TRIED):
            if _answer(whole, reading, points[[row]]) is not None:
                raise Unsupported("a model that takes a value which its parts are said to refuse")
        taken = [row for row, box in enumerate(boxes) if box is not None]
        if taken and _answer(whole, reading, points[taken]) is None:
            taken = [row for row in taken if _answer(whole, reading, points[[row]]) is not None]
        if not taken:
            continue
        box = Box(*map(np.array, zip(*(boxes[row] for row in taken), strict=True)))
        for watch in reading.watches:
            _compare(watch, reading, points[taken], box)
        if predict is not None:
            labels = _answer(predict, reading, points[taken])
            margins, needed, rows = (
                decision.margins[labels],
                decision.needed[labels],
                np.arange(len(taken))[:, None],
            )
            wins = (box.high[rows, margins] >= needed) | box.nan[rows, margins]
            if not (wins | np.equal.outer(labels, range(len(decision.margins)))).all():
                raise Unsupported(MISREAD)


def _batches(reading: Reading, unreadable: np.ndarray) -> list[np.ndarray]:
    """The caller's rows, and rows near and far. Whole numbers may reach the model as integers."""
    space, random = reading.root.space, np.random.default_rng(0)
    own = space.values(sampled(np.arange(len(space)), _OWN_ROWS))
    own = own[(abs(own) < 1e30).all(axis=1)]
    near, numbers = reading.root.probes(unreadable), slice(space.table.width)
    present, far = near.copy(), near.copy()
    present[:, space.flags], present[:, numbers] = 0, abs(present[:, numbers])
    far[:, numbers] *= random.choice([0, 0, 1, 1, 8, -8], far[:, numbers].shape)
    points, is_bool = np.concatenate([near, present, far]), space.table.is_bool[space.table.numeric]
    points[:, numbers] = np.where(is_bool, points[:, numbers] > 0.5, points[:, numbers])
    return [np.concatenate([own, points.astype(space.dtype) + 0.0]), np.rint(points) + 0.0]


def _answer(run: Run, reading: Reading, points: np.ndarray) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return run(partial(reading.root.rows, points))
    except Exception:
        return None


def _compare(watch: Watch, reading: Reading, points: np.ndarray, box: Box) -> None:
    """A step of the user's own must also give the same for a row alone, and in a large batch."""
    places = [k for k, node in enumerate(watch.nodes) if node is not None]
    nodes, count = [node for node in watch.nodes if node is not None], len(points)
    batches = [np.arange(count)]
    if watch.is_traced:
        batches += [
            np.arange(1),
            np.arange(max(count, min(_LARGE_BATCH, (1 << 20) // len(watch.nodes)))) % count,
        ]
    for rows in batches:
        if (real := _answer(watch.run, reading, points[rows])) is None:
            raise Unsupported(watch.mismatch)
        real = as_pandas(real)
        real = (
            real
            if isinstance(real, pd.DataFrame)
            else pd.DataFrame(dense(real).reshape(len(rows), -1))
        )
        values = real.iloc[:, places].to_numpy(float, na_value=np.nan)
        low, high, nan = (part[:, nodes][rows] for part in box)
        if not np.where(np.isnan(values), nan, (low <= values) & (values <= high)).all():
            raise Unsupported(watch.mismatch)
