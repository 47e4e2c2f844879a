"""Handing over a result: its summary or JSON, its files, and `standoff report` and `export`."""

import csv
import os
import re
from dataclasses import astuple, dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

import standoff
from standoff._cli.options import Number, gathered, markdown_option, option, output_option
from standoff._cli.terminal import show, tell
from standoff._core.errors import StandoffError
from standoff._core.inert import inert

if TYPE_CHECKING:
    from standoff._io.data import Data
    from standoff._result.result import Result

_TABLES = ".csv, .tsv, .xlsx or .parquet"

file_options = gathered(
    "files",
    option("--report", "FILE", "Write the findings as one HTML page."),
    option("--export", "FILE", f"Write the rows and witnesses as a table: {_TABLES}."),
    markdown_option,
)


class _ClassNames(click.ParamType):
    """A line of CSV: the names of the labels 0, 1 and so on, or else `label=name` for each."""

    name = "names"

    def convert(self, value: Any, param: Any, ctx: Any) -> list[str] | dict[str, str]:
        names = next(csv.reader([" ".join(value.split())], skipinitialspace=True))
        pairs = [re.fullmatch("(.+?) ?= ?(.+)", name.strip()) for name in names]
        return {pair[1]: pair[2] for pair in pairs if pair} if all(pairs) else names


page_options = gathered(
    "page",
    option("--title", "TEXT", "A title for the report."),
    option(
        "--class-names",
        "NAMES",
        "What the report calls the labels, as in 0=refused,1=approved.",
        type=_ClassNames(),
    ),
)


@click.command()
@click.argument("run")
@output_option("The HTML page to write.", required=True)
@option("--compare", "OTHER", "A second saved result, to set beside the first.")
@option(
    "--also",
    "RUN",
    "A result of measure or poison on the same model, to list among the attacks that were tested. "
    "May be repeated.",
    multiple=True,
)
@option(
    "--budget",
    "B",
    "The size of change that the finding is about (default: the run's own, if it had one).",
    type=Number(),
)
@page_options
def report(
    run: str,
    output: str,
    compare: str | None,
    also: tuple[str, ...],
    budget: float | None,
    page: dict[str, Any],
) -> None:
    """Write a saved result as one HTML page.

    RUN is a file from `standoff measure -o` or `standoff poison -o`. The page needs no other file
    and no network. It shows some of the rows, so share it as you would share the data.
    """
    from standoff._io.writing import check_output
    from standoff._report.page import write

    check_output(output, run, compare, *also)
    paths = [run] if compare is None else [run, compare]
    names = [os.path.basename(path) for path in paths]
    titles = names if len(set(names)) == len(names) else paths
    results = dict(zip(titles, map(standoff.load, paths), strict=True))
    write(results, output, budget=budget, also=[*map(standoff.load, also)], **page)
    tell(f"Saved {output}")


@click.command()
@click.argument("run")
@output_option(f"The file to write: {_TABLES}; or .json or .md.", required=True)
def export(run: str, output: str) -> None:
    """Write the rows and witnesses of a result as a table.

    RUN is a file from `standoff measure -o` or `standoff poison -o`. A name that ends in .json gets
    what --json prints, and one in .md the summary as Markdown.
    """
    kind = {".json": "json", ".md": "markdown"}.get(os.path.splitext(output)[1].lower(), "export")
    outputs = Outputs(None, **{kind: output})
    outputs.check(run)
    outputs.write(standoff.load(run))


@dataclass(frozen=True)
class Outputs:
    """The files that a command is to write."""

    result: str | None
    report: str | None = None
    export: str | None = None
    markdown: str | None = None
    json: str | None = None

    def check(self, *inputs: str | None) -> None:
        """Refuse, before any work, a file that cannot be written or that would replace another."""
        from standoff._io.export import check_export, is_export
        from standoff._io.writing import check_output

        check_output(self.result, *inputs)
        if self.result is not None and is_export(self.result):
            raise StandoffError(
                f"-o saves a result file, but {self.result} is named as a table. For a table, use "
                "--export. Otherwise choose a name such as run.standoff."
            )
        paths = [os.path.realpath(path) for path in astuple(self) if path is not None]
        if len(set(paths)) < len(paths):
            raise StandoffError("Two outputs have the same name. Give each a file of its own.")
        for path in (self.report, self.markdown, self.json):
            check_output(path, *inputs)
        check_export(self.export, *inputs)

    def check_room(self, data: "Data", plans: int | None = None) -> None:
        from standoff._io.export import check_room

        check_room(self.export, data.X, (data.y is not None) + len(data.groups), plans)

    def write(self, result: "Result", saved: bool = False) -> None:
        """Write them all. A run with a checkpoint may have `saved` its result already."""
        from standoff._io.writing import write_text

        if self.result is not None:
            if not saved:
                standoff.save(result, self.result)
            tell(f"Saved {self.result}")
        if self.report is not None:
            standoff.report(result, self.report)
            tell(f"Saved {self.report}")
        if self.export is not None:
            standoff.save(result, self.export)
            tell(f"Saved {self.export}")
        for path, text in ((self.markdown, result.to_markdown), (self.json, result.to_json)):
            if path is not None:
                write_text(text(), path)
                tell(f"Saved {path}")


def deliver(result: "Result", as_json: bool, outputs: Outputs, saved: bool = False) -> None:
    """Print first, so that a file that cannot be written does not cost the answer."""
    from standoff._result.as_json import result_json

    try:
        if as_json:
            for piece in chain(result_json(result), "\n"):
                click.echo(piece, nl=False)
        else:
            show(repr(result))
            if result.alternatives is not None:
                show(repr(result.alternatives))
        if (verdict := result._verdict()) is not None:
            (tell if as_json else show)("\n  ".join(map(inert, verdict.lines())))
    finally:  # The reader of the output may have left.
        outputs.write(result, saved)
