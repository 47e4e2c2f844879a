"""`standoff degrade`."""

import json
from typing import Any

import click

from standoff._cli import options
from standoff._cli.models import open_file
from standoff._cli.terminal import show, tell


@click.command()
@options.training_options
@click.argument("valid_path", metavar="VALID")
@click.option(
    "--fraction",
    type=float,
    required=True,
    metavar="F",
    help="The rows to add, as a share of TRAIN: 0.03 for 3%.",
)
@options.valid_labels_option
@options.planting_options
@click.option("--refits", default=100, metavar="N", help="The most in the search (default 100).")
@options.seed_option
@options.json_option
@options.output_option("Save the added rows: .csv, .tsv, .xlsx or .parquet.")
def degrade(
    model_path: str,
    train_path: str,
    valid_path: str,
    loading: dict[str, Any],
    reading: dict[str, Any],
    labels: str | None,
    valid_labels: str | None,
    threat_path: str | None,
    bounds: tuple[float, float] | None,
    plant: str | None,
    target: str | None,
    as_json: bool,
    output: str | None,
    **settings: Any,
) -> None:
    """Add training rows that lower accuracy as far as possible.

    MODEL is a model file, and TRAIN holds the labelled rows that it was fitted on. Accuracy is
    measured on VALID. Added rows stay within each column's range in TRAIN, unless bounds are given.
    """
    import standoff
    from standoff._cli.study import Study
    from standoff._io.export import export_rows
    from standoff._io.writing import check_output

    check_output(output, model_path, train_path, valid_path, labels, valid_labels, threat_path)
    study = Study(open_file(model_path, **loading), train_path, labels, reading, threat_path)
    valid = study.labelled(valid_path, valid_labels, "--valid-labels")
    study.finish()
    found = standoff.degrade(
        study.model,
        *study.train,
        *valid,
        threat=study.threat(bounds=bounds, target=target),
        label=study.spelled(plant),
        **settings,
    )
    if output is not None:
        name = reading.get("label", "")
        export_rows(
            found.X_added, found.y_added, name if name.strip("-0123456789") else "label", output
        )
        tell(f"Saved {output}")
    if as_json:
        names = ("accuracy_before", "accuracy_after", "method", "refits", "note")
        click.echo(
            json.dumps({"added": len(found.y_added)} | {n: getattr(found, n) for n in names})
        )
    else:
        show(repr(found))
