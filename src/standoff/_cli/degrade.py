"""`standoff degrade`."""

import json
from typing import Any

import click

from standoff._cli import study as shared
from standoff._cli.terminal import show, tell


@click.command()
@shared.model_and_train
@click.argument("valid_path", metavar="VALID")
@click.option(
    "--fraction",
    type=float,
    required=True,
    metavar="F",
    help="The rows to add, as a share of TRAIN: 0.03 for 3%.",
)
@shared.train_options
@shared.valid_labels_option
@shared.planting_options
@click.option("--target", metavar="LABEL", help="Seek only mistakes toward this label.")
@click.option("--refits", default=100, metavar="N", help="The most in the search (default 100).")
@shared.closing_options
@click.option("-o", "--output", metavar="FILE", help="Save the added rows, as CSV.")
def degrade(
    model_path: str,
    train_path: str,
    valid_path: str,
    valid_labels: str | None,
    threat_path: str | None,
    bounds: tuple[float, float] | None,
    plant: str | None,
    target: str | None,
    as_json: bool,
    output: str | None,
    **options: Any,
) -> None:
    """Add training rows that lower accuracy as far as possible.

    MODEL is a skops file, and TRAIN holds the labelled rows that it was fitted on. Accuracy is
    measured on VALID. Added rows stay within each column's range in TRAIN, unless bounds are given.
    """
    import standoff
    from standoff._files.added_rows import save_rows

    files = model_path, train_path, valid_path, options["labels"], valid_labels, threat_path
    shared.check_output(output, *files)
    settings = {name: options.pop(name) for name in ("fraction", "length", "refits", "seed")}
    study = shared.Study(model_path, train_path, **options)
    found = standoff.degrade(
        study.model,
        *study.train,
        *study.labelled(valid_path, valid_labels, "--valid-labels"),
        threat=study.threat(threat_path, bounds=bounds, target=target),
        label=study.spelled(plant),
        **settings,
    )
    if output is not None:
        name = options["label"] or ""
        save_rows(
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
