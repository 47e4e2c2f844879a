"""`standoff verify`: a VNN-LIB property of an ONNX network, answered in VNN-COMP's format."""

import math
from typing import Any

import click

from standoff._cli import options
from standoff._core.errors import StandoffError


@click.command()
@click.argument("network_path", metavar="NET.onnx")
@click.argument("property_path", metavar="PROPERTY.vnnlib")
@options.option("--timeout", "S", "Seconds before giving up (default 60), or inf.", default=60.0)
@options.arithmetic_option
@options.jobs_option
@click.option("-o", "path", metavar="FILE", help="Save the proof or the counterexample, for check.")
def verify(
    network_path: str,
    property_path: str,
    timeout: float,
    arithmetic: str,
    jobs: int,
    path: str | None,
) -> None:
    """Decide a VNN-LIB property of an ONNX network. Either file may be gzipped.

    The first line is unsat (the property holds), sat (it does not), timeout, or unknown (the
    network could only be attacked). After sat comes a counterexample, with the outputs that
    onnxruntime gives for it. All four exit 0.
    """
    if not timeout >= 0:
        raise StandoffError(f"--timeout is {timeout:g}, but must be a number of seconds, or inf.")
    from standoff._core.clock import clock
    from standoff._core.extras import extra
    from standoff._io.verdicts import save_verdict
    from standoff._io.writing import check_output
    from standoff._run.verify import verify

    check_output(path, network_path, property_path)
    # Reading the files is part of the property's time. Importing is not.
    extra("onnx", "onnx"), extra("onnxruntime", "onnx")
    started = clock()
    model, boxes = _opened(network_path, property_path)
    verdict = verify(model, boxes, timeout - (clock() - started), jobs, arithmetic, bool(path))
    if verdict.unproven:
        note = f"standoff cannot reason about {verdict.unproven}, so it only attacked the network."
        click.echo(note, err=True)
    click.echo(verdict.word)
    if verdict.inputs is not None and verdict.outputs is not None:
        lines = [f"(X_{k} {value:f})" for k, value in enumerate(verdict.inputs)]
        lines += [f"(Y_{k} {value!r})" for k, value in enumerate(verdict.outputs.tolist())]
        click.echo("(" + "\n ".join(lines) + ")")
    if path and (
        verdict.inputs is not None or (verdict.proofs is not None and all(verdict.proofs))
    ):
        save_verdict(verdict, path)
    elif path and verdict.word == "unsat":
        raise StandoffError(
            f"{path} was not written, since the proof took too much time or room to write out. "
            "A longer --timeout may help."
        )
    elif path:
        click.echo(f"{path} was not written, since nothing was decided.", err=True)


def replay(path: str, network_path: str, property_path: str | None) -> None:
    """`standoff check`, for a file that `verify` wrote."""
    from standoff._io.verdicts import load_verdict
    from standoff._run.verify import check_verdict

    if property_path is None:
        raise StandoffError(f"{path} is about a property. Give its .vnnlib file after the network.")
    verdict = load_verdict(path)
    check_verdict(verdict, *_opened(network_path, property_path))
    is_real = verdict.arithmetic == "real" and verdict.word == "unsat"
    click.echo(f"Check passed: {verdict.word}{', in real arithmetic' * is_real}.")


def _opened(network_path: str, property_path: str) -> tuple[Any, Any]:
    """Return the model, and the property's boxes."""
    from standoff._io.onnx_files import load_onnx
    from standoff._io.vnnlib import read_property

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
    return model, boxes
