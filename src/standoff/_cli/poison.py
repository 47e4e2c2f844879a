"""`standoff poison`."""

from typing import Any

import click

from standoff._cli import options
from standoff._cli.delivery import Outputs, file_options, print_result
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
    trust_pickle: bool,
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
    from standoff._files.models import load_model

    outputs = Outputs(output, **files)
    outputs.check(model_path, train_path, data_path, labels, threat_path)
    study = Study(load_model(model_path, trust_pickle), train_path, labels, reading, threat_path)
    try:
        data = study.read(data_path)
    except StandoffError as error:
        try:
            data = study.read(data_path, label=None)
        except StandoffError:
            raise error from None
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
    outputs.write(result, budget)
    print_result(result, budget, as_json)
