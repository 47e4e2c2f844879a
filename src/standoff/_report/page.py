"""`report`: one HTML file that says what a run found."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from standoff._core import figures
from standoff._core.errors import StandoffError
from standoff._core.inert import inert
from standoff._core.options import checked_size
from standoff._core.threat import step_in_words
from standoff._io.reading import FilePath
from standoff._io.writing import check_output, write_text
from standoff._report import pictures
from standoff._report.class_names import ClassNames
from standoff._report.classes import Classes
from standoff._report.columns import Columns
from standoff._report.messages import Messages
from standoff._report.other_runs import comparison, findings
from standoff._report.plans import plans_of
from standoff._report.run import Run, name
from standoff._result.result import Result
from standoff._run.check import Checked, check

_SPELLINGS = ("about", "at_least", "at_most", "counted", "in_full", "share_down", "share_up")


def report(
    result: Result,
    path: FilePath,
    *,
    compare: Result | None = None,
    budget: float | None = None,
    title: str | None = None,
    class_names: Any = None,
    also: Any = (),
    model: Any = None,
    train: Any = None,
) -> None:
    """Write one HTML page that needs no other file and no network. It shows some of the rows.

    compare: a second run under the same norm, to set beside the first.
    budget: the size of change that the finding is about. By default the run's own, if it had one.
    class_names: a dict from label to name, or a list of the names of the labels 0, 1, and so on.
    also: more results of `measure`, `poison` or `extract` on the same model. Each gets a line
        among the kinds of attack that were tested.
    model, train: as for `check`, which then runs first. The page says whether it did.
    """
    if not isinstance(result, Result):
        raise StandoffError(
            f"report takes a Result and then a path, but was first given a {type(result).__name__}."
        )
    if not isinstance(compare, Result | None):
        raise StandoffError(
            f"compare must be a Result, not a {type(compare).__name__}. "
            "To read one from a file, use standoff.load."
        )
    if model is None and train is not None:
        raise StandoffError("train is for checking a result of poison. Pass the model too.")
    check_output(path)
    write(
        {"This run": result} | ({} if compare is None else {"Other run": compare}),
        path,
        budget=budget,
        title=title,
        class_names=class_names,
        also=also if isinstance(also, list | tuple) else [also],
        checked=None if model is None else check(result, model, train=train),
    )


def write(
    results: dict[str, Result],
    path: FilePath,
    *,
    budget: float | None = None,
    title: str | None = None,
    class_names: Any = None,
    also: Sequence[Any] = (),
    checked: Checked | None = None,
) -> None:
    """Report on the first run, and set a second beside it. `results` has them by their names."""
    names = ClassNames(class_names, list(results.values()))
    runs = [Run(result, called, names) for called, result in results.items()]
    budget = runs[0].stopped_at if budget is None else checked_size("budget", budget)
    given = {"title": title, "checked": checked, "findings": [*findings(runs[0].result, [*also])]}
    page = _templates().get_template("page.html").render(_contents(runs, budget) | given)
    write_text(page, path)


def _contents(runs: list[Run], budget: float | None) -> dict[str, Any]:
    run = runs[0]
    compared = comparison(*runs) if len(runs) > 1 else None
    sources = [Messages(each) if each.is_text else Columns(each) for each in runs]
    data, axis_limit = sources[0], max(each.axis_limit(budget) for each in runs)
    classes = Classes(run, budget)
    # The size that the profile sets against each column's spread.
    typical = float(np.median(run.result.upper[run.flipped])) if len(run.flipped) else None
    reference_size = None if run.unit.whole else budget or typical
    sizes = [pictures.HALF] if compared else [pictures.WIDE, pictures.NARROW]
    return {
        "run": run,
        "runs": runs,
        "budget": budget,
        "compared": compared,
        "data": data,
        "sources": sources,
        "charts": [
            [pictures.chart(each, axis_limit, budget, size) for size in sizes] for each in runs
        ],
        "axis_limit": axis_limit,
        "budgets": pictures.round_budgets(axis_limit, budget, run.unit.whole),
        "weakest": run.weakest(data.cards),
        "plans": plans_of(run),
        "flips": classes.flips(),
        "confusion": classes.confusion() if run.has_truth else None,
        "classes": classes.each(),
        "importance": data.importance(),
        "reference_size": reference_size,
        "profile": data.profile(reference_size),
        "version": version("standoff"),
    }


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("standoff._report"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {"name": name} | {how: getattr(figures, how) for how in _SPELLINGS}
    templates.filters["step_in_words"] = step_in_words
    templates.globals["inf"] = np.inf
    return templates


def _shown(value: Any) -> Any:
    """Every value passes here on its way into the page, and is escaped afterwards."""
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return value if isinstance(value, Markup) else inert(value)
