"""The two ways to screen a block of inputs: by matrix products, or cell by cell with an index."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse

from standoff._core.clock import clock
from standoff._core.workers import Workers
from standoff._families.neighbors.form import KnnModel
from standoff._families.neighbors.index import index_pays, labelled, new_index
from standoff._families.neighbors.scores import AffineScores, products
from standoff._families.neighbors.solve.cells import Cells, new_cells, search_cells
from standoff._families.neighbors.solve.radius_search import Block, search_block
from standoff._families.neighbors.solve.screening import (
    NO_CROSS,
    SKIPPED,
    Nearest,
    Products,
    Screen,
    choose_screening_points,
    no_float32_model,
    power_of_two,
)
from standoff._families.neighbors.solve.state import Search
from standoff._search.task import Stop

LEAST_LAZY_WIDTH = 128  # from here on, cross products cost more than a search that may be wasted
_CROSS_BYTES = 1 << 26

# Searches a block's inputs from the given one on, and returns where it got to.
Pass = Callable[[int], int]


def new_screen(scores: AffineScores, workers: Workers) -> "ByProducts | ByIndex":
    return ByIndex(scores) if index_pays(scores) else ByProducts(scores, workers)


class ByIndex:
    block_size, short_turn = 32, np.inf  # a block shares no work, so one turn will do

    def __init__(self, scores: AffineScores) -> None:
        self.index, self.input_unit = new_index(scores), power_of_two(scores.form.extent)
        self.model = no_float32_model(self.input_unit)

    def new_scratch(self, form: KnnModel) -> Cells:
        return new_cells(labelled(self.index, form.labels), form.n_neighbors)

    def passes(self, search: Search, cells: Cells, block: Block) -> Iterator[Pass]:
        yield partial(search_cells, search, cells, block)


class ByProducts:
    def __init__(self, scores: AffineScores, workers: Workers) -> None:
        self.screen, (count, width) = Screen(scores, workers), scores.form.slopes.shape
        self.model, self.input_unit = self.screen.model, self.screen.input_unit
        self.is_lazy = (
            width >= LEAST_LAZY_WIDTH
            and scores.jacobian.is_plain
            and scores.jacobian.rules.norm == "l2"
            and bool((self.screen.units == 1).all())
            and not sparse.issparse(scores.gradients)
        )
        per_input = scores.products_per_input
        self.block_size = scores.block_size(4, workers.count, 1 if self.is_lazy else per_input)
        # A second turn makes an input's products again, and alone. A large set cannot afford that,
        # so where searches are long, its blocks are kept small enough to share out evenly.
        self.short_turn = 5e6 if count * width < 1e7 else np.inf
        is_brief = scores.form.n_neighbors <= 3 and scores.jacobian.rules.norm == "l2"
        if self.short_turn == np.inf and not is_brief:
            self.block_size = min(self.block_size, 64)
        self.cross_rows = self.block_size * (per_input - 1)
        if self.is_lazy:
            self.cross_rows = min(self.cross_rows, _CROSS_BYTES // (4 * count))
        self.cross_rows = max(self.cross_rows, scores.form.n_neighbors)

    def new_scratch(self, form: KnnModel) -> np.ndarray:
        return np.empty((self.block_size + self.cross_rows) * len(form.labels), np.float32)

    def passes(self, search: Search, memory: np.ndarray, block: Block) -> Iterator[Pass]:
        """Search with no cross products if that may do. Then with them, as many as fit at once."""
        started, screen = clock(), self.screen
        given = self._products(search, memory, block)
        block.seconds[:] += (clock() - started) / len(block.labels)
        waiting = np.arange(len(block.labels))
        if self.is_lazy:
            yield partial(search_block, search, given, block)
            waiting = np.flatnonzero(block.stop == Stop.MEMORY)
        counts = np.diff(given.starts)
        while len(waiting):
            started, ends = clock(), np.cumsum(counts[waiting])
            some, waiting = np.split(waiting, [np.searchsorted(ends, self.cross_rows, "right")])
            given.cross_starts[:] = SKIPPED
            given.cross_starts[some] = ends[: len(some)] - counts[some]
            wanted = np.repeat(given.cross_starts != SKIPPED, counts)
            gradients = screen.scaled_gradients(given.screening_points[: len(wanted)][wanted])
            cross = products(gradients, screen.gradients, memory[given.scores32.size :])
            block.seconds[some] += (clock() - started) / len(some)
            with_cross = given._replace(cross=cross)  # type: ignore[attr-defined]
            yield partial(search_block, search, with_cross, block)

    def _products(self, search: Search, memory: np.ndarray, block: Block) -> Products:
        """Score the block, and choose its screening points."""
        model, k, count = search.model, search.vote.n_neighbors, len(block.labels)
        scaled, top = block.centred / self.input_unit, min(len(model.labels), k + 4)
        given = Products(
            lengths=np.linalg.norm(scaled * self.screen.units, axis=1) + 1e-30,
            scores32=products(scaled.astype(np.float32), self.screen.slopes, memory),
            winners=np.empty(count, np.int64),
            screening_points=np.empty(count * k, np.int64),
            starts=np.empty(count + 1, np.int64),
            cross=np.empty((0, 0), np.float32),
            cross_starts=np.full(count, NO_CROSS),
        )
        nearest = Nearest(
            slopes=model.slopes,
            intercepts=model.intercepts,
            float32=model.float32,
            point_labels=model.labels,
            vote=search.vote,
            top=np.empty(top, np.int64),
            top_scores=np.empty(top),
        )
        choose_screening_points(nearest, given, block.centred, block.labels)
        return given
