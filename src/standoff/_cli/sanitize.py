"""`standoff sanitize`."""

import json
from typing import Any

import click

from standoff._cli import study as shared
from standoff._cli.terminal import show
from standoff._core.errors import listing


@click.command()
@shared.model_and_train
@click.argument("valid_path", metavar="VALID")
@shared.train_options
@shared.valid_labels_option
@click.option(
    "--max-fraction",
    default=0.25,
    metavar="F",
    help="The greatest share of TRAIN that may be flagged (default 0.25).",
)
@shared.closing_options
@click.option("-o", "--output", metavar="FILE", help="Save the refitted model, as a skops file.")
def sanitize(
    model_path: str,
    train_path: str,
    valid_path: str,
    valid_labels: str | None,
    max_fraction: float,
    seed: int,
    as_json: bool,
    output: str | None,
    **columns: Any,
) -> None:
    """Flag the training rows that hurt, and refit without them.

    MODEL is a skops file, TRAIN holds the labelled rows under suspicion, and VALID holds rows whose
    labels are trusted. Rows are counted from 0.
    """
    import standoff

    shared.check_output(output, model_path, train_path, valid_path, columns["labels"], valid_labels)
    study = shared.Study(model_path, train_path, **columns)
    trusted = study.labelled(valid_path, valid_labels, "--valid-labels")
    found = standoff.sanitize(
        study.model, *study.train, *trusted, max_fraction=max_fraction, seed=seed
    )
    study.save(found.model, output)
    suspects = found.suspect.nonzero()[0].tolist()
    if as_json:
        names = ("accuracy_before", "accuracy_after", "refits", "note")
        click.echo(json.dumps({"suspect": suspects} | {n: getattr(found, n) for n in names}))
    else:
        show(repr(found) + f"\nSuspect rows: {listing(suspects, 40)}" * bool(suspects))
