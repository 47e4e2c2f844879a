"""The curve as a picture, and the budgets at which a table reads it off."""

import base64
import io

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from standoff._report.run import Run
from standoff._result.curve import draw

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


def chart(run: Run, reach: float, budget: float | None, inches: tuple[float, float]) -> str:
    """Return the address of an SVG picture that holds its own data."""
    stream = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(inches, layout="constrained")
        draw(figure.add_subplot(), run.margins.curve(reach), run.unit, run.has_truth, budget)
        figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()


def round_budgets(reach: float, budget: float | None, whole: bool) -> list[float]:
    ticks = MaxNLocator(7, steps=[1, 2, 5, 10], integer=whole).tick_values(0, reach)
    rounded = {float(f"{tick:.3g}") for tick in ticks if 0 < tick <= reach}
    rounded = {size for size in rounded if size.is_integer() or not whole}
    return sorted({0.0, *rounded, budget or 0.0})
