"""`standoff inspect`."""

import json
from typing import Any

import click

from standoff._cli import options
from standoff._cli.models import open_model, predicting, program_options
from standoff._cli.terminal import show, tell


@click.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("data_path", metavar="DATA")
@options.loading_options
@options.reading_options
@options.by_option
@options.question_options
@options.smooth_option
@program_options
@options.json_option
@options.option("-o draft_path", "FILE", "Write a draft of a threat file for DATA, in TOML.")
@options.flag("--force", "With -o, replace a file that exists.")
def inspect(
    model_path: str,
    data_path: str,
    loading: dict[str, Any],
    reading: dict[str, Any],
    by: tuple[str, ...],
    threat_path: str | None,
    norm: str | None,
    bounds: tuple[float, float] | None,
    scale: float | str | None,
    grid: dict[str, Any],
    edits: dict[str, Any],
    target: str | None,
    threshold: float | None,
    tolerance: float | str | None,
    arithmetic: str,
    output: str | None,
    sigma: float | None,
    program: dict[str, Any],
    as_json: bool,
    draft_path: str | None,
    force: bool,
) -> None:
    """Say what can be proven, and draft a threat.

    With no search, it lists each step of MODEL as exact, bounded or only attacked, and why. MODEL,
    DATA and the options are those of `standoff measure`.
    """
    import standoff
    from standoff._cli.inputs import Inputs
    from standoff._core.band import checked_tolerance
    from standoff._io.writing import check_output
    from standoff._studies.inspection.inspect import Inspection, read_job, require_new

    # In the other commands --output is the long form of -o, and a file's name tells it apart.
    if draft_path is None and output is not None and output.endswith(".toml"):
        draft_path, output = output, None
    options.require("-o", draft_path, force=force or None)
    check_output(draft_path, model_path, data_path, threat_path, edits.get("substitute"))
    if draft_path is not None and not force:
        require_new(draft_path, "--force")
    allowed = checked_tolerance(tolerance)
    model = open_model(model_path, program, loading, regresses=allowed is not None)
    as_measured, values = predicting(model, output, threshold, allowed)
    inputs = Inputs(as_measured, data_path, None, reading | values, threat_path, norm, edits, by)
    threat = inputs.threat_on_grid(**grid, bounds=bounds, target=target, scale=scale)
    inputs.finish()
    if sigma is not None:
        model = standoff.smooth(model, sigma, threshold=threshold, output=output)
        threshold = output = None
    flip = {"threshold": threshold, "tolerance": allowed, "output": output}
    job = read_job(model, inputs.data.X, threat, arithmetic, **flip)
    found = Inspection(job, are_images=len(inputs.data.shape or ()) > 1)
    if draft_path is not None:
        found.save_draft(draft_path, overwrite=force)
    if as_json:
        click.echo(json.dumps(found.to_dict()))
    else:
        show(repr(found))
    if draft_path is not None:
        tell(f"Saved {draft_path}. Read it, and then give it to measure as --threat.")
