"""The page's pictures, as data URLs: the curve of robust accuracy, and rows that are images."""

import base64
import io
from collections.abc import Iterator
from math import isqrt
from typing import NamedTuple

import matplotlib.style
import numpy as np
import PIL.Image
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from standoff._domains.image import Image
from standoff._domains.table import Table, sampled
from standoff._report.run import Run
from standoff._result.curve import MARGIN, draw

WIDE, HALF, NARROW = (8.6, 3.7), (4.3, 3.3), (3.5, 2.9)  # inches
_STYLE = {
    "axes.edgecolor": "0.6",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9.5,
    "grid.color": "0.92",
    "path.simplify": False,  # it would cut the corners of steps
    "svg.hashsalt": "standoff",  # equal results give equal files
}
_LONGEST_SIDE = 256
_LEAST_SIDE, _LEAST_FLAT_SIDE, _MOST_STRETCH = 4, 8, 8
_ROUGHEST = 0.75


def chart(run: Run, axis_limit: float, budget: float | None, inches: tuple[float, float]) -> str:
    """Return the url of an SVG picture that holds its own data."""
    stream = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(inches, layout="constrained")
        ax, curve = figure.add_subplot(), run.margins.curve(run.curve_end(budget, axis_limit))
        draw(ax, curve, run.unit, run.has_truth, budget)
        ax.set_xlim(0, MARGIN * axis_limit)
        figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()


def round_budgets(axis_limit: float, budget: float | None, whole: bool) -> list[float]:
    ticks = MaxNLocator(7, steps=[1, 2, 5, 10], integer=whole).tick_values(0, axis_limit)
    rounded = {float(f"{tick:.3g}") for tick in ticks if 0 < tick <= axis_limit}
    rounded = {size for size in rounded if size.is_integer() or not whole}
    return sorted({0.0, *rounded, budget or 0.0})


class Picture(NamedTuple):
    url: str
    width: int
    height: int


def layout(table: Table, is_patch: bool) -> Image | None:
    """Say how the rows are laid out, if they are pictures."""
    shape = table.data.shape[1:]
    if is_patch:
        return Image.of(shape)
    if table.width < len(table.all_columns) or len(shape) > 3:
        return None
    if len(shape) == 1:
        return _flat_layout(table)
    image = Image.of(shape)
    short, long = sorted([image.height, image.width])
    return image if short >= _LEAST_SIDE and long <= _MOST_STRETCH * short else None


def _flat_layout(table: Table) -> Image | None:
    """A table can have 100 columns too. In a picture, each line is like the one below it."""
    grey, colour = isqrt(table.width), isqrt(table.width // 3)
    shapes = [(grey, grey), (3, colour, colour), (colour, colour, 3)]
    images = [
        Image.of(shape)
        for shape in shapes
        if np.prod(shape) == table.width and shape[1] >= _LEAST_FLAT_SIDE
    ]
    if not images:
        return None
    rows = _finite(table.values(sampled(np.arange(len(table)), (1 << 18) // table.width)))

    def roughness(image: Image) -> float:
        pixels = rows[:, image.places]
        below, across = np.roll(pixels, 1, axis=2), np.roll(pixels, image.width // 2, axis=3)
        far = np.abs(pixels - across).sum()
        return np.abs(pixels - below).sum() / far if far else np.inf

    smoothest = min(images, key=roughness)
    return smoothest if roughness(smoothest) < _ROUGHEST else None


def before_and_after(before: np.ndarray, after: np.ndarray, image: Image) -> Iterator[Picture]:
    """Draw two rows on one scale: three or four channels as RGB, and any others as their mean."""
    rows = _finite(np.array([before, after]))
    black, white = float(rows.min()), float(rows.max())
    for levels in (rows[:, image.places] - black) / (white - black or 1):
        levels = levels[:3].transpose(1, 2, 0) if len(levels) in (3, 4) else levels.mean(axis=0)
        picture = PIL.Image.fromarray(np.rint(255 * levels).astype(np.uint8))
        picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        yield _encoded(picture)


def heat_map(values: np.ndarray, image: Image) -> Picture:
    """Draw rises in red and falls in blue, the greatest at full strength.

    A dot is as strong as the greatest value in it, so that a lone changed pixel is never lost.
    """
    step = -(-max(image.height, image.width) // _LONGEST_SIDE)
    pixels = _finite(values)[image.places]
    pixels = np.pad(pixels, [(0, 0), (0, -image.height % step), (0, -image.width % step)])
    blocks = pixels.reshape(len(pixels), pixels.shape[1] // step, step, -1, step)
    dots = np.copysign(np.abs(blocks).max(axis=(0, 2, 4)), blocks.sum(axis=(0, 2, 4)))
    levels = np.rint(127 + 127 * (dots / (np.abs(dots).max() or 1)))
    picture = PIL.Image.fromarray(levels.astype(np.uint8))
    colours = colormaps["RdBu_r"](np.linspace(0.12, 0.88, 255), bytes=True)
    picture.putpalette(colours[:, :3].tobytes())
    return _encoded(picture)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, posinf=0, neginf=0).clip(-1e100, 1e100)


def _encoded(picture: PIL.Image.Image) -> Picture:
    stream = io.BytesIO()
    picture.save(stream, "PNG")
    url = "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()
    return Picture(url, *picture.size)
