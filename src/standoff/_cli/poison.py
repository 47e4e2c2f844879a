"""`standoff poison`."""

from typing import Any

import click

from standoff._cli import options
from standoff._cli.delivery import Outputs, deliver, file_options
from standoff._cli.models import open_file
from standoff._core.errors import StandoffError


@click.command()
@options.training_options
@click.argument("data_path", metavar="DATA")
@options.planting_options
@click.option("--budget", type=int, metavar="N", help="Add at most N rows, and count the verdicts.")
@click.option("--refits", default=40, metavar="N", help="The most for each row (default 40).")
@options.seed_option
@options.json_option
@options.output_option("Save the result, for `standoff check`.")
@file_options
def poison(
    model_path: str,
    train_path: str,
    data_path: str,
    loading: dict[str, Any],
    reading: dict[str, Any],
    labels: str | None,
    threat_path: str | None,
    bounds: tuple[float, float] | None,
    plant: str | None,
    length: float | None,
    target: str | None,
    budget: int | None,
    refits: int,
    seed: int,
    as_json: bool,
    output: str | None,
    files: dict[str, str],
) -> None:
    """Find the fewest added training rows that flip each row.

    MODEL is a model file, and TRAIN holds the labelled rows that it was fitted on. DATA holds the
    rows to flip; it needs no labels.
    """
    import standoff
    from standoff._cli.study import Study

    outputs = Outputs(output, **files)
    outputs.check(model_path, train_path, data_path, labels, threat_path)
    study = Study(open_file(model_path, **loading), train_path, labels, reading, threat_path)
    try:
        data = study.read(data_path)
    except StandoffError as error:
        try:
            data = study.read(data_path, label=None)
        except StandoffError:
            raise error from None
    study.finish()
    outputs.check_room(data)
    result = standoff.poison(
        study.model,
        *study.train,
        data.X,
        data.y,
        threat=study.threat(bounds=bounds, target=target),
        label=study.spelled(plant),
        length=length,
        budget=budget,
        refits=refits,
        seed=seed,
    )
    deliver(result, budget, as_json, outputs)
