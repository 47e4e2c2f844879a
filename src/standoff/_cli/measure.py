"""`standoff measure`."""

import math
from typing import Any

import click

from standoff._cli import options
from standoff._cli.delivery import Outputs, deliver, file_options
from standoff._cli.gate import gate_options, gating_of
from standoff._cli.long_runs import connected, resumable
from standoff._cli.models import open_model, predicting, program_options
from standoff._core.errors import StandoffError
from standoff._core.figures import counted


@click.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("data_path", metavar="DATA")
@options.loading_options
@options.reading_options
@options.labels_option
@options.by_option
@options.question_options
@click.option(
    "--budget",
    type=options.Number(),
    metavar="B",
    help="Only decide whether a change of this size flips each row, and count the verdicts.",
)
@click.option(
    "--alternatives",
    type=int,
    metavar="N",
    help="List up to N plans for each row: its cheapest changes that differ in their columns.",
)
@gate_options
@options.smooth_option
@options.gathered(
    "smoothing",
    options.option(
        "--failure-probability",
        "P",
        "With --smooth: the greatest chance that a row's bound is wrong (default 0.001).",
        type=float,
    ),
    options.option(
        "--samples", "N", "With --smooth: the votes that choose a label (default 100).", type=int
    ),
    options.option(
        "--batch-size",
        "N",
        "With --smooth: the most noisy rows in one call of the model.",
        type=int,
    ),
)
@click.option(
    "--timeout",
    type=float,
    default=1.0,
    metavar="S",
    help="Seconds of search per row (default 1), or inf.",
)
@click.option(
    "--queries",
    default=10_000,
    metavar="N",
    help="In a search by queries, the most rows that the model is given per input (default 10000).",
)
@click.option("--starts", metavar="FILE", help="More rows for that search to start from.")
@program_options
@options.jobs_option
@click.option("--scheduler", metavar="ADDRESS", help="Share the rows out on this Dask cluster.")
@options.seed_option
@options.json_option
@click.option(
    "-o",
    "run",
    metavar="FILE",
    help="Save the result as it grows. The same command goes on from that file.",
)
@file_options
def measure(
    model_path: str,
    data_path: str,
    loading: dict[str, Any],
    reading: dict[str, Any],
    labels: str | None,
    by: tuple[str, ...],
    threat_path: str | None,
    norm: str | None,
    bounds: tuple[float, float] | None,
    scale: float | str | None,
    grid: dict[str, Any],
    edits: dict[str, Any],
    target: str | None,
    threshold: float | None,
    tolerance: float | str | None,
    arithmetic: str,
    output: str | None,
    budget: float | None,
    alternatives: int | None,
    gating: dict[str, Any],
    sigma: float | None,
    smoothing: dict[str, Any],
    timeout: float,
    queries: int,
    starts: str | None,
    program: dict[str, Any],
    jobs: int,
    scheduler: str | None,
    seed: int,
    as_json: bool,
    run: str | None,
    files: dict[str, str],
) -> None:
    """Find the smallest change that flips each row.

    MODEL is a skops, ONNX, XGBoost, LightGBM or CatBoost file or, with --program, a command. DATA
    is a table (CSV, TSV, Excel or Parquet), a folder of images, or LIBSVM, IDX, .npy or .npz, in
    the units that the model was fitted on; or, for a model of texts, a table of them, an mbox file
    or a folder of mail. True labels mark misclassified rows as broken. Only the gate needs them.
    """
    import standoff
    from standoff._cli.inputs import Inputs
    from standoff._cli.spreads import require_scale
    from standoff._core.band import checked_tolerance
    from standoff._io.sources import source_of

    # In the other commands --output is the long form of -o, and a result's name tells it apart.
    if run is None and output is not None and output.endswith(".standoff"):
        run, output = output, None
    statistical = gating["statistical"] or None
    options.require("--smooth", sigma is not None, statistical=statistical, **smoothing)
    gate, outputs = gating_of(budget, gating), Outputs(run, **files)
    allowed = checked_tolerance(tolerance)
    others = labels, threat_path, starts, edits.get("substitute"), gating.get("baseline")
    outputs.check(model_path, data_path, *others)
    model = open_model(
        model_path, program, loading, for_gate=gate is not None, regresses=allowed is not None
    )
    as_measured, values = predicting(model, output, threshold, allowed)
    inputs = Inputs(as_measured, data_path, labels, reading | values, threat_path, norm, edits, by)
    data = inputs.data
    threat = inputs.threat_on_grid(**grid, bounds=bounds, target=target, scale=scale)
    more_rows = None if starts is None else inputs.read(starts).X
    inputs.finish()
    outputs.check_room(data, alternatives)
    if gate is not None:
        gate.admit(data, data_path, "pixels" in reading, has_classes=allowed is None)
        require_scale(data, threat, as_measured)
    if sigma is not None:
        model = standoff.smooth(model, sigma, threshold=threshold, output=output, **smoothing)
        threshold = output = None
    source = None
    if as_json or files or run:  # Only these show the files' digests.
        source = source_of(None if program["program"] else model_path, data_path, reading, by)
    with connected(scheduler) as client, resumable(run):
        result = standoff.measure(
            model,
            data.X,
            data.y,
            threat=threat,
            ids=data.ids,
            by=data.groups or None,
            budget=budget,
            alternatives=alternatives,
            timeout=None if timeout == math.inf else timeout,
            queries=queries,
            starts=more_rows,
            n_jobs=jobs,
            seed=seed,
            threshold=threshold,
            tolerance=allowed,
            output=output,
            arithmetic=arithmetic,
            checkpoint=run,
            client=client,
            _source=source,
        )
    if gate is not None:
        result = gate.judged(result, model, data.account.unread)
    deliver(result, as_json, outputs, saved=gate is None)
    if len(rows := result.cut_short):
        raise StandoffError(f"{result.note[rows[0]]} {counted(len(rows), 'row')} did not finish.")
    if (verdict := result._verdict()) is not None and not verdict.passed:
        click.get_current_context().exit(1)
