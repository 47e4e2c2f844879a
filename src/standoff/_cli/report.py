"""`standoff report`."""

from pathlib import Path

import click

from standoff._cli.terminal import tell


@click.command()
@click.argument("run")
@click.option("-o", "--output", required=True, metavar="FILE", help="The HTML page to write.")
@click.option("--compare", metavar="OTHER", help="A second saved result, to set beside the first.")
@click.option(
    "--budget",
    type=float,
    metavar="B",
    help="The size of change that the finding is about (default: the run's own, if it had one).",
)
def report(run: str, output: str, compare: str | None, budget: float | None) -> None:
    """Write a saved result as one HTML page.

    RUN is a file from `standoff measure -o`. The page needs no other file and no network. It shows
    some of the rows, so share it as you would share the data.
    """
    import standoff
    from standoff._io.writing import check_output
    from standoff._report.page import write
    from standoff._report.run import Run

    check_output(output, run, compare)
    paths = [run] if compare is None else [run, compare]
    names = [Path(path).name for path in paths]
    titles = names if len(set(names)) == len(names) else paths
    runs = [Run(standoff.load(path), title) for path, title in zip(paths, titles, strict=True)]
    write(runs, output, budget)
    tell(f"Saved {output}")
