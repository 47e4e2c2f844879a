"""`standoff export`."""

import click

from standoff._cli import options
from standoff._cli.terminal import tell


@click.command()
@click.argument("run")
@options.output_option("The table to write: .csv, .tsv, .xlsx or .parquet.", required=True)
def export(run: str, output: str) -> None:
    """Write the rows and witnesses of a result as a table.

    RUN is a file from `standoff measure -o` or `standoff poison -o`.
    """
    import standoff
    from standoff._io import export as exports

    exports.check_export(output, run)
    exports.export(standoff.load(run), output)
    tell(f"Saved {output}")
