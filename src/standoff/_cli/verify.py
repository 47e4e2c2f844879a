"""`standoff verify`: a VNN-LIB property of an ONNX network, answered in VNN-COMP's format."""

import math

import click

from standoff._cli import options
from standoff._core.errors import StandoffError


@click.command()
@click.argument("network_path", metavar="NET.onnx")
@click.argument("property_path", metavar="PROPERTY.vnnlib")
@options.option("--timeout", "S", "Seconds before giving up (default 60), or inf.", default=60.0)
@options.jobs_option
def verify(network_path: str, property_path: str, timeout: float, jobs: int) -> None:
    """Decide a VNN-LIB property of an ONNX network. Either file may be gzipped.

    The first line is unsat (the property holds), sat (it does not), timeout, or unknown (the
    network could only be attacked). After sat comes a counterexample, with the outputs that
    onnxruntime gives for it. All four exit 0.
    """
    if not timeout >= 0:
        raise StandoffError(f"--timeout is {timeout:g}, but must be a number of seconds, or inf.")
    from standoff._core.clock import clock
    from standoff._core.extras import extra
    from standoff._io.onnx_files import load_onnx
    from standoff._io.vnnlib import read_property
    from standoff._run.verify import verify

    # Reading the files is part of the property's time. Importing is not.
    extra("onnx", "onnx"), extra("onnxruntime", "onnx")
    started = clock()
    model = load_onnx(network_path)
    if not model.is_sized:
        raise StandoffError(f"{network_path}: Its input has no fixed shape. Export it with one.")
    if len(model.score_names) != 1:
        raise StandoffError(
            f"{network_path}: It has {len(model.score_names)} outputs that hold floats, so the "
            "property's Y_j could mean several things. Export it with one."
        )
    model = model.predicting(None, by_scores=True).for_rows(model.shape)
    boxes = read_property(property_path, math.prod(model.shape), model.output_count)
    verdict = verify(model, boxes, timeout - (clock() - started), jobs)
    if verdict.unproven:
        note = f"standoff cannot reason about {verdict.unproven}, so it only attacked the network."
        click.echo(note, err=True)
    click.echo(verdict.word)
    if verdict.inputs is not None and verdict.outputs is not None:
        lines = [f"(X_{k} {value:f})" for k, value in enumerate(verdict.inputs)]
        lines += [f"(Y_{k} {value!r})" for k, value in enumerate(verdict.outputs.tolist())]
        click.echo("(" + "\n ".join(lines) + ")")
