"""`standoff check`."""

from typing import Any

import click

from standoff._cli import options
from standoff._cli.black_box import open_model, program_options
from standoff._cli.terminal import check_line, show


@click.command()
@click.argument("run")
@click.argument("model_path", metavar="MODEL")
@click.option("--strict", is_flag=True, help="Fail if any bound has no certificate.")
@options.trust_option
@program_options
@click.option("--train", metavar="FILE", help="For a result of poison: the training rows.")
@options.reading_options
@options.labels_option
def check(
    run: str,
    model_path: str,
    strict: bool,
    trust_pickle: bool,
    program: dict[str, Any],
    train: str | None,
    reading: dict[str, Any],
    labels: str | None,
) -> None:
    """Prove a saved result again, without the solver.

    RUN is a file from `standoff measure -o`, and MODEL is the file or program that was measured.
    Exits 1 if a claim does not hold for that model.
    """
    import standoff
    from standoff._cli.study import Study

    result, model = standoff.load(run), open_model(model_path, program, trust_pickle)
    rows = None if train is None else Study(model, train, labels, reading).train
    show(check_line(*standoff.check(result, model, strict=strict, train=rows)))
