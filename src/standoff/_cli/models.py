"""MODEL as a file to load or, with --program, a command to run."""

import shlex
from typing import Any

import click

from standoff._cli.options import flag, gathered, option, spelled
from standoff._cli.terminal import tell
from standoff._core.errors import StandoffError

program_options = gathered(
    "program",
    flag(
        "--program",
        "MODEL is a command that reads inputs and prints a label for each. No shell is used.",
    ),
    click.option(
        "--feed",
        type=click.Choice(["lines", "mbox", "each"]),
        help="What the program reads: CSV rows or messages, one to a line (the default); a "
        "mailbox; or one input per run.",
    ),
    click.option(
        "--prints",
        type=click.Choice(["label", "first-word", "scores"]),
        help="What each printed line is: a label (the default); a label and then more; or a "
        "score for each class, or a regressor's prediction.",
    ),
    option("--exit-codes", "N,N", "The program's statuses that are no error (default 0)."),
    option(
        "--time-limit",
        "S",
        "Seconds that one run of the program may take (default 60).",
        type=click.FloatRange(0, min_open=True),
    ),
)


def open_file(
    path: str,
    trust_pickle: bool,
    missing: float | None = None,
    encoder: str | None = None,
    for_gate: bool = False,
) -> Any:
    """Return the model in a file, behind any encoder."""
    model = _in_file(path, trust_pickle, missing, for_gate)
    if encoder is None:
        return model
    from sklearn.pipeline import make_pipeline

    from standoff._families.hugging_face.encoders import SentenceEncoder
    from standoff._io.model_folders import load_encoder

    if not hasattr(model, "n_features_in_"):
        raise StandoffError(f"--encoder is for a model of embeddings, and {path} is none. Drop it.")
    step = SentenceEncoder(load_encoder(encoder))
    if (width := step.transform(["a"]).shape[1]) != model.n_features_in_:
        raise StandoffError(
            f"{encoder} gives {width:,} numbers, but {path} was fitted on "
            f"{model.n_features_in_:,}. Give the encoder that it was fitted with."
        )
    return make_pipeline(step, model)


def _in_file(path: str, trust_pickle: bool, missing: float | None, for_gate: bool) -> Any:
    """A gate rests on no assumption about a model's missing values."""
    from standoff._io.model_boosters import lacks_missing, with_missing
    from standoff._io.models import load_model

    model = load_model(path, trust_pickle)
    if not lacks_missing(model):
        if missing is not None:
            raise StandoffError(
                f"--missing is for XGBoost's own file, which does not record it. {path} is "
                "another kind of model. Drop it."
            )
        return model
    if missing is not None:
        return with_missing(model, missing)
    problem = f"{path} does not record the missing= that XGBoost was fitted with"
    if for_gate:
        raise StandoffError(f"{problem}. Give it as --missing VALUE; XGBoost's default is nan.")
    tell(f"{problem}, so NaN is assumed. For another value, give --missing.")
    return model


def open_model(
    model: str,
    program: dict[str, Any],
    loading: dict[str, Any],
    for_gate: bool = False,
    regresses: bool = False,
) -> Any:
    """Return the model in a file, or the function that runs a command."""
    from standoff._io.program import Program

    settings = dict(program)
    if not settings.pop("program"):
        for name in settings:
            raise StandoffError(f"{spelled(name)} is for a program. Add --program, or drop it.")
        return open_file(model, **loading, for_gate=for_gate)
    if loading["trust_pickle"] or loading.keys() & {"missing", "encoder"}:
        raise StandoffError(
            "--trust-pickle, --missing and --encoder are for a model file, not a program."
        )
    if regresses:
        settings.setdefault("prints", "scores")
    if "time_limit" in settings:
        settings["seconds"] = settings.pop("time_limit")
    try:
        settings["exit_codes"] = [int(code) for code in settings.get("exit_codes", "0").split(",")]
    except ValueError:
        raise StandoffError("--exit-codes takes whole numbers, such as 0,1,2.") from None
    try:
        return Program(shlex.split(model), **settings)
    except ValueError as error:
        raise StandoffError(f"Cannot split the command into words: {error}. Mend it.") from None


def predicting(
    model: Any, output: str | int | None, threshold: float | None, tolerance: float | str | None
) -> tuple[Any, dict[str, Any]]:
    """Return the model with the classes of the chosen output, to match a file's labels to.

    Also return the options for reading those labels, which for a regressor are its true values.
    """
    from standoff._families.hugging_face.answers import Classifier
    from standoff._families.networks.read.onnx_model import OnnxModel
    from standoff._families.onnx_ml.model import OnnxTable
    from standoff._families.trees.read.boosters import is_regressor

    if isinstance(model, Classifier):
        model = model.predicting(output, threshold, tolerance)
        return model, {} if hasattr(model, "classes_") else {"are_values": bool(tolerance) or None}
    is_graph = isinstance(model, OnnxModel | OnnxTable)
    is_single = is_graph and len(getattr(model, "session", model).proto.graph.output) == 1
    is_column = is_single and str(output).lstrip("-").isdecimal()
    if tolerance is not None or is_regressor(model) or (is_column and threshold is not None):
        return model, {"are_values": True}
    if is_graph and (output, threshold) != (None, None):
        model = model.predicting(output, threshold is not None)
        is_sized = isinstance(model, OnnxModel) and model.is_sized
        model = model.for_rows(model.shape) if is_sized else model
        return model, {} if threshold is None else {"are_values": None}
    if (
        output is not None
        and not hasattr(model, "forward")
        and (threshold is None or hasattr(model, "classes_"))
    ):
        raise StandoffError(
            "--output chooses among the outputs of a network or a regressor, and this model is "
            "neither. To save the result, give -o."
        )
    return model, {}
