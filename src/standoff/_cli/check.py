"""`standoff check`."""

from typing import Any

import click

from standoff._cli.study import Study, train_options
from standoff._cli.terminal import check_line, show


@click.command()
@click.argument("run")
@click.argument("model")
@click.option("--strict", is_flag=True, help="Fail if any bound has no certificate.")
@click.option("--train", metavar="FILE", help="For a result of poison: the training rows.")
@train_options
def check(run: str, model: str, strict: bool, train: str | None, **columns: Any) -> None:
    """Prove a saved result again, without the solver.

    RUN is a file from `standoff measure -o`, and MODEL is the skops file that was measured.
    Exits 1 if a claim does not hold for that model.
    """
    import standoff
    from standoff._files.models import load_model

    result, study = standoff.load(run), None if train is None else Study(model, train, **columns)
    fitted, rows = (load_model(model), None) if study is None else (study.model, study.train)
    show(check_line(*standoff.check(result, fitted, strict=strict, train=rows)))
