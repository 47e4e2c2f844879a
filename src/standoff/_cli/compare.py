"""`standoff compare` and `standoff schema`."""

import os
from importlib import resources

import click

import standoff
from standoff._cli import options
from standoff._cli.gate import max_drop_option, share_of
from standoff._cli.terminal import show, tell
from standoff._core.errors import StandoffError


@click.command()
@click.argument("old_path", metavar="OLD")
@click.argument("new_path", metavar="NEW")
@options.option(
    "--budget",
    "B",
    "The size of change at which verdicts are compared (default: the runs' own).",
    type=options.Number(),
)
@max_drop_option
@options.json_option
@options.markdown_option
@options.option("--export", "FILE", "Write every shared row, before and after, as a table.")
def compare(
    old_path: str,
    new_path: str,
    budget: float | None,
    max_drop: str | None,
    as_json: bool,
    markdown: str | None,
    export: str | None,
) -> None:
    """List the rows that became weaker between two saved results.

    OLD and NEW are files from `standoff measure -o`, under one threat. Rows are matched by their
    IDs. This checks no certificate.
    """
    from standoff._cli.delivery import Outputs
    from standoff._io.table_writers import write_table
    from standoff._io.writing import write_text
    from standoff._result.as_json import comparison_json
    from standoff._result.as_markdown import comparison_markdown
    from standoff._result.matching import require_whole

    most, gate = None if max_drop is None else share_of("max_drop", max_drop), None
    Outputs(None, export=export, markdown=markdown).check(old_path, new_path)
    found = standoff.compare(standoff.load(old_path), standoff.load(new_path), budget=budget)
    if most is not None:
        if found.budget is None:
            raise StandoffError(
                "--max-drop needs the size of change to be safe from. Add --budget."
            )
        require_whole(found._match, found.old.index)
        gate = found._shares(found._gate, os.path.basename(old_path), most)
    if as_json:
        click.echo(comparison_json(found, gate))
    else:
        show(repr(found))
    if gate is not None:
        verdict = f"Gate {'passed' if gate.passed else 'failed'}: {gate.in_words()}"
        (tell if as_json else show)(verdict)
    if markdown is not None:
        write_text(comparison_markdown(found, gate), markdown)
        tell(f"Saved {markdown}")
    if export is not None:
        lines = found.to_frame()
        lines.insert(0, "row", lines.index.to_flat_index())
        write_table(lines.reset_index(drop=True), export)
        tell(f"Saved {export}")
    if gate is not None and not gate.passed:
        click.get_current_context().exit(1)


@click.command()
@click.argument("kind", type=click.Choice(["result", "comparison"]), default="result")
def schema(kind: str) -> None:
    """Print the JSON Schema of --json, for measure and poison or for compare."""
    folder = resources.files("standoff") / "schemas"
    click.echo((folder / f"{kind}.schema.json").read_text("utf-8"), nl=False)
