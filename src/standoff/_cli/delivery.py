"""Handing over a result: its summary or JSON, its files, and `standoff report` and `export`."""

import json
import math
import os
from dataclasses import asdict, astuple, dataclass
from typing import TYPE_CHECKING, Any

import click

import standoff
from standoff._cli.gate import Outcome
from standoff._cli.options import Number, gathered, option, output_option
from standoff._cli.terminal import show, tell, verdict_line
from standoff._core.errors import StandoffError, plain

if TYPE_CHECKING:
    from standoff._io.data import Data
    from standoff._result.result import Result

_TABLES = ".csv, .tsv, .xlsx or .parquet"

file_options = gathered(
    "files",
    option("--report", "FILE", "Write the findings as one HTML page."),
    option("--export", "FILE", f"Write the rows and witnesses as a table: {_TABLES}."),
)


@click.command()
@click.argument("run")
@output_option("The HTML page to write.", required=True)
@option("--compare", "OTHER", "A second saved result, to set beside the first.")
@option(
    "--budget",
    "B",
    "The size of change that the finding is about (default: the run's own, if it had one).",
    type=Number(),
)
def report(run: str, output: str, compare: str | None, budget: float | None) -> None:
    """Write a saved result as one HTML page.

    RUN is a file from `standoff measure -o`. The page needs no other file and no network. It shows
    some of the rows, so share it as you would share the data.
    """
    from standoff._io.writing import check_output
    from standoff._report.page import write

    check_output(output, run, compare)
    paths = [run] if compare is None else [run, compare]
    names = [os.path.basename(path) for path in paths]
    titles = names if len(set(names)) == len(names) else paths
    write([standoff.load(path) for path in paths], titles, output, budget)
    tell(f"Saved {output}")


@click.command()
@click.argument("run")
@output_option(f"The table to write: {_TABLES}.", required=True)
def export(run: str, output: str) -> None:
    """Write the rows and witnesses of a result as a table.

    RUN is a file from `standoff measure -o` or `standoff poison -o`.
    """
    outputs = Outputs(None, export=output)
    outputs.check(run)
    outputs.write(standoff.load(run), None)


@dataclass(frozen=True)
class Outputs:
    """The files that a command is to write."""

    result: str | None
    report: str | None = None
    export: str | None = None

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
        check_output(self.report, *inputs)
        check_export(self.export, *inputs)

    def check_room(self, data: "Data", plans: int | None = None) -> None:
        from standoff._io.export import check_room

        check_room(self.export, data.X, data.y is not None, plans)

    def write(self, result: "Result", budget: float | None, saved: bool = False) -> None:
        """Write them all. A run with a checkpoint has `saved` its result already."""
        if self.result is not None:
            if not saved:
                standoff.save(result, self.result)
            tell(f"Saved {self.result}")
        if self.report is not None:
            standoff.report(result, self.report, budget=budget)
            tell(f"Saved {self.report}")
        if self.export is not None:
            standoff.save(result, self.export)
            tell(f"Saved {self.export}")


def deliver(
    result: "Result",
    budget: float | None,
    as_json: bool,
    outputs: Outputs,
    gate: Outcome | None = None,
    saved: bool = False,
) -> None:
    """Print first, so that a file that cannot be written does not cost the answer."""
    try:
        if as_json:
            click.echo(_json(result, budget, gate))
        else:
            show(repr(result) if budget is None else f"{result!r}\n{verdict_line(result, budget)}")
            if result.alternatives is not None:
                show(repr(result.alternatives))
        if gate is not None:
            (tell if as_json else show)(gate.in_words())
    finally:  # The reader of the output may have left.
        outputs.write(result, budget, saved)


def _json(result: "Result", budget: float | None, gate: Outcome | None) -> str:
    lines = result.to_frame().to_dict("records")
    report: dict[str, Any] = {"rows": [{k: _json_value(v) for k, v in r.items()} for r in lines]}
    if (plans := result.alternatives) is not None:
        for row, status in zip(report["rows"], plans.status, strict=True):
            row |= {"alternatives": [], "alternatives_status": status}
        listed = plans._lines().query("plan > 0").drop(columns=["plan", "status"])
        for k, plan in zip(listed.index, listed.to_dict("records"), strict=True):
            report["rows"][k]["alternatives"].append({n: _json_value(v) for n, v in plan.items()})
    if result.arithmetic != "model":
        report["arithmetic"] = result.arithmetic
    if result.smoothing is not None:
        report["smoothing"] = asdict(result.smoothing)
    if budget is not None:
        # A script that reads the usual key takes its first share for a proof.
        kind = "" if result.smoothing is None else "statistical_"
        report[f"{kind}robust_accuracy"] = result.robust_accuracy(budget)
    if gate is not None:
        counts = {name: value for name, value in asdict(gate).items() if value is not None}
        report["gate"] = {"passed": gate.passed, **counts}
    return json.dumps(report, allow_nan=False, default=str)


def _json_value(value: Any) -> Any:
    value = plain(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
