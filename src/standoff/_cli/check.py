"""`standoff check`."""

import click

from standoff._cli.terminal import check_line, show


@click.command()
@click.argument("run")
@click.argument("model")
@click.option("--strict", is_flag=True, help="Fail if any bound has no certificate.")
def check(run: str, model: str, strict: bool) -> None:
    """Prove a saved result again, without the solver.

    RUN is a file from `standoff measure -o`, and MODEL is the skops file that was measured.
    Exits 1 if a claim does not hold for that model.
    """
    import standoff
    from standoff._files.models import load_model

    show(check_line(*standoff.check(standoff.load(run), load_model(model), strict=strict)))
