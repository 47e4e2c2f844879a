"""`standoff warm`."""

import click

from standoff._cli import options
from standoff._cli.terminal import show, tell
from standoff._core.errors import StandoffError

# The slowest to compile go first, so that the processes end together.
FAMILIES = "networks", "neighbors", "trees", "compositions", "linear", "text"


@click.command()
@click.argument("families", metavar="[FAMILY]...", nargs=-1, type=click.Choice(FAMILIES))
@options.jobs_option
def warm(families: tuple[str, ...], jobs: int) -> None:
    """Compile the solvers and checkers now, as when building a container.

    A FAMILY is networks, neighbors, trees, compositions, linear or text. By default it is all.
    """
    from joblib import Parallel, delayed

    from standoff._core.compiling.cache import writable_folder
    from standoff._core.workers import Workers

    chosen = [family for family in FAMILIES if family in families or not families]
    processes = min(Workers(jobs).count, len(chosen))
    if (folder := writable_folder()) is None:
        raise StandoffError(
            "There is no folder to keep the compiled solvers in. Set NUMBA_CACHE_DIR to one that "
            "you may write to, and other users may not."
        )
    run = Parallel(processes, return_as="generator_unordered")
    for family in run(map(delayed(_compile), chosen)):
        tell(f"Ready: {family}")
    show(f"The compiled solvers are in {folder}.")


def _compile(family: str) -> str:
    from standoff._cli import sample_runs

    getattr(sample_runs, family)()
    return family
