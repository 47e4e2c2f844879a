"""`standoff measure`."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import click

from standoff._cli.black_box import open_model, program_options
from standoff._cli.delivery import print_result
from standoff._cli.gate import gate_of
from standoff._cli.long_runs import connected, resumable
from standoff._cli.options import encoding_option, label_option, labels_option, text_option
from standoff._cli.terminal import counted, tell
from standoff._core.errors import StandoffError, plain


@click.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("data_path", metavar="DATA")
@label_option
@labels_option
@text_option
@encoding_option
@click.option(
    "--threat",
    "threat_path",
    metavar="FILE",
    help="A TOML file of the changes allowed. The next three options replace its keys.",
)
@click.option("--norm", metavar="NORM", help="l2 (the default), l1, linf, l0, patch or words.")
@click.option("--bounds", type=(float, float), metavar="LOW HIGH", help="Keep every column inside.")
@click.option("--target", metavar="LABEL", help="Count only flips to this label.")
@click.option(
    "--threshold",
    type=float,
    metavar="T",
    help="Two classes: predict the second where its probability (else its score) is at least T.",
)
@click.option(
    "--budget",
    type=float,
    metavar="B",
    help="Only decide whether a change of this size flips each row, and count the verdicts.",
)
@click.option(
    "--min-safe",
    metavar="SHARE",
    help="Exit 1 unless this share of the rows is proven safe at the budget, such as 0.95.",
)
@click.option(
    "--strict", is_flag=True, help="For --min-safe, count only rows whose proof is checked again."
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
@click.option("--jobs", default=-1, metavar="N", help="Threads (default: one per core).")
@click.option("--scheduler", metavar="ADDRESS", help="Share the rows out on this Dask cluster.")
@click.option("--seed", default=0, metavar="N", help="The seed of random searches (default 0).")
@click.option("--json", "as_json", is_flag=True, help="Print every row, as JSON.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Save the result as it grows. The same command goes on from that file.",
)
def measure(
    model_path: str,
    data_path: str,
    label: str | None,
    labels: str | None,
    text: tuple[str, ...],
    encoding: str | None,
    threat_path: str | None,
    norm: str | None,
    bounds: tuple[float, float] | None,
    target: str | None,
    threshold: float | None,
    budget: float | None,
    min_safe: str | None,
    strict: bool,
    timeout: float,
    queries: int,
    starts: str | None,
    program: dict[str, Any] | None,
    jobs: int,
    scheduler: str | None,
    seed: int,
    as_json: bool,
    output: str | None,
) -> None:
    """Find the smallest change that flips each row.

    MODEL is a skops, ONNX, XGBoost or LightGBM file or, with --program, a command. DATA is CSV,
    TSV, LIBSVM, IDX, .npy or .npz, in the units that the model was fitted on; or, for a model of
    texts, a table of them, an mbox file or a folder of mail. True labels are optional: they mark
    misclassified rows as broken.
    """
    import standoff
    from standoff._cli.texts import takes_texts, text_threat
    from standoff._files.data import read_data
    from standoff._files.labels import matched_label
    from standoff._files.texts import read_texts
    from standoff._files.threats import read_threat
    from standoff._files.writing import check_output
    from standoff._run.searching import CUT_SHORT

    gate = gate_of(budget, min_safe, strict)
    if output is not None:
        check_output(output, model_path, data_path, labels, threat_path, starts)
    model = open_model(model_path, program)
    worded = takes_texts(model, data_path, norm, threat_path)
    read: Any = partial(read_texts, encoding=encoding) if worded else read_data
    data = read(data_path, label=label, labels=labels, text=text, model=model)
    if worded:
        threat = text_threat(model, data, threat_path)
    else:
        columns = list(data.X.columns) if hasattr(data.X, "columns") else range(data.X.shape[1])
        threat = standoff.Threat() if threat_path is None else read_threat(threat_path, columns)
    threat = replace(threat, **_given(norm=norm, bounds=bounds, target=target))
    if threat.target is not None:
        classes = [plain(name) for name in getattr(model, "classes_", ())]
        threat = replace(threat, target=matched_label(threat.target, classes))
    more_rows = None if starts is None else read(starts, label=label, text=text, model=model).X
    with connected(scheduler) as client, resumable(output):
        result = standoff.measure(
            model,
            data.X,
            data.y,
            threat=threat,
            budget=budget,
            timeout=None if timeout == math.inf else timeout,
            queries=queries,
            starts=more_rows,
            n_jobs=jobs,
            seed=seed,
            threshold=threshold,
            checkpoint=output,
            client=client,
        )
    if output is not None:
        tell(f"Saved {output}")
    outcome = None if gate is None else gate.judge(result, model)
    print_result(result, budget, as_json, outcome)
    if cut_short := [note for note in result.note if note.startswith(CUT_SHORT)]:
        raise StandoffError(f"{cut_short[0]} {counted(len(cut_short), 'row')} did not finish.")
    if outcome is not None and not outcome.passed:
        click.get_current_context().exit(1)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
