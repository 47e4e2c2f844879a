"""`standoff poison`."""

from typing import Any

import click

from standoff._cli import study as shared
from standoff._cli.delivery import deliver
from standoff._core.errors import StandoffError


@click.command()
@shared.model_and_train
@click.argument("data_path", metavar="DATA")
@shared.train_options
@shared.planting_options
@click.option("--target", metavar="LABEL", help="Count only flips to this label.")
@click.option("--budget", type=int, metavar="N", help="Add at most N rows, and count the verdicts.")
@click.option("--refits", default=40, metavar="N", help="The most for each row (default 40).")
@shared.closing_options
@click.option("-o", "--output", metavar="FILE", help="Save the result, for `standoff check`.")
def poison(
    model_path: str,
    train_path: str,
    data_path: str,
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
    **columns: Any,
) -> None:
    """Find the fewest added training rows that flip each row.

    MODEL is a skops file, and TRAIN holds the labelled rows that it was fitted on. DATA holds the
    rows to flip; it needs no labels.
    """
    import standoff

    shared.check_output(output, model_path, train_path, data_path, columns["labels"], threat_path)
    study = shared.Study(model_path, train_path, **columns)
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
        threat=study.threat(threat_path, bounds=bounds, target=target),
        label=study.spelled(plant),
        length=length,
        budget=budget,
        refits=refits,
        seed=seed,
    )
    deliver(result, budget, as_json, output)
