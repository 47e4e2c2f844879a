"""`standoff check`."""

from typing import Any

import click

from standoff._cli import options
from standoff._cli.delivery import page_options
from standoff._cli.models import open_model, predicting, program_options
from standoff._cli.terminal import check_line, show, tell
from standoff._core.errors import StandoffError


@click.command()
@click.argument("run")
@click.argument("model_path", metavar="MODEL")
@click.argument("data_path", metavar="[DATA]", required=False)
@click.option("--data", "data_option", metavar="FILE", help="The same as DATA.")
@click.option(
    "--strict", is_flag=True, help="Fail unless every row has a bound with a certificate."
)
@options.loading_options
@program_options
@click.option("--train", metavar="FILE", help="For a result of poison: the training rows.")
@options.reading_options
@options.labels_option
@options.by_option
@click.option("--report", metavar="FILE", help="If the check passes, write a report that says so.")
@page_options
def check(
    run: str,
    model_path: str,
    data_path: str | None,
    data_option: str | None,
    strict: bool,
    loading: dict[str, Any],
    program: dict[str, Any],
    train: str | None,
    reading: dict[str, Any],
    labels: str | None,
    by: tuple[str, ...],
    report: str | None,
    page: dict[str, Any],
) -> None:
    """Prove a saved result again, without the solver.

    RUN is a file from `standoff measure -o`, and MODEL is the file or program that was measured.
    Exits 1 if a claim does not hold for that model or, given DATA, if the result is about other
    rows or labels. DATA is read by the run's own --label, --id, --by and --text, each unless you
    give it. For a file from `standoff verify -o`, DATA is the property.
    """
    import standoff
    from standoff._cli.inputs import Inputs, Study
    from standoff._cli.same_data import require_same_data
    from standoff._cli.verify import replay
    from standoff._io.verdicts import is_verdict
    from standoff._io.writing import check_output
    from standoff._result.poisoning import Poisoning

    if data_path is not None and data_option is not None:
        raise StandoffError("Give the data once: as DATA, or with --data.")
    data_path = data_path or data_option
    options.require("--report", report, **page)
    check_output(report, run, model_path, data_path, train, labels)
    if is_verdict(run):
        options.require("a result of measure or poison", False, report=report)
        return replay(run, model_path, data_path)
    options.require("DATA or --train", data_path or train, labels=labels, by=by or None, **reading)
    result = standoff.load(run)
    model = open_model(model_path, program, loading, regresses=result.tolerance is not None)
    if train is not None and not isinstance(result, Poisoning):
        raise StandoffError("--train is for a result of poison. Give the measured rows as DATA.")
    inputs: Inputs | None = None
    rows = data = None
    if train is not None:
        inputs = Study(model, train, labels, reading)
        rows = inputs.train
        if data_path is not None:
            data = inputs.read(data_path, by=by, **({"label": None} if result.y is None else {}))
    elif data_path is not None:
        as_measured, values = predicting(model, result.output, result.threshold, result.tolerance)
        own = {k: v for k, v in result._origin.source.columns.items() if k != "label" or not labels}
        own_groups = own.pop("by", ())
        by, reading = by or own_groups, own | reading | values
        inputs = Inputs(as_measured, data_path, labels, reading, norm=result.threat.norm, by=by)
        data = inputs.data
    if inputs is not None:
        inputs.finish()
    about = None if data is None else require_same_data(result, data, str(data_path), model)
    if result.smoothing is not None:
        settings = vars(result.smoothing)
        model = standoff.smooth(model, threshold=result.threshold, output=result.output, **settings)
    checked = standoff.check(result, model, strict=strict, train=rows)
    show(check_line(result, checked.proved))
    if about is not None:
        show(about)
    if report is not None:
        from standoff._report.page import write

        write({run: result}, report, checked=checked, **page)
        tell(f"Saved {report}")
