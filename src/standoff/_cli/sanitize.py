"""`standoff sanitize`."""

import json
from typing import Any

import click

from standoff._cli import options
from standoff._cli.models import open_file
from standoff._cli.terminal import show
from standoff._core.errors import listing


@click.command()
@options.training_options
@click.argument("valid_path", metavar="VALID")
@options.valid_labels_option
@click.option(
    "--max-fraction",
    default=0.25,
    metavar="F",
    help="The greatest share of TRAIN that may be flagged (default 0.25).",
)
@options.seed_option
@options.json_option
@options.output_option("Save the refitted model, as a skops file.")
def sanitize(
    model_path: str,
    train_path: str,
    valid_path: str,
    loading: dict[str, Any],
    reading: dict[str, Any],
    labels: str | None,
    valid_labels: str | None,
    max_fraction: float,
    seed: int,
    as_json: bool,
    output: str | None,
) -> None:
    """Flag the training rows that hurt, and refit without them.

    MODEL is a model file, TRAIN holds the labelled rows under suspicion, and VALID holds rows whose
    labels are trusted. Rows are counted from 0.
    """
    import standoff
    from standoff._cli.study import Study
    from standoff._io.writing import check_output

    check_output(output, model_path, train_path, valid_path, labels, valid_labels)
    study = Study(open_file(model_path, **loading), train_path, labels, reading)
    trusted = study.labelled(valid_path, valid_labels, "--valid-labels")
    study.finish()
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
