"""`standoff harden`."""

import json
import math
from typing import Any

import click

from standoff._cli import options
from standoff._cli.models import open_file
from standoff._cli.terminal import show, tell
from standoff._core.figures import counted


@click.command()
@options.training_options
@click.option(
    "--budget", type=float, required=True, metavar="B", help="The size of change to be safe from."
)
@options.threat_option
@options.norm_option
@options.bounds_option
@options.target_option
@click.option("--valid", metavar="FILE", help="Rows to choose by (default: a fifth of TRAIN).")
@options.valid_labels_option
@click.option("--test", metavar="FILE", help="Rows for the final figures, which choose nothing.")
@click.option("--test-labels", metavar="FILE", help="As --labels, for the test rows.")
@click.option(
    "--max-loss",
    default=0.02,
    metavar="F",
    help="The clean accuracy that may be spent (default 0.02, which is two points).",
)
@click.option(
    "--rounds", default=12, metavar="N", help="The most rounds of retraining (default 12)."
)
@click.option(
    "--timeout", default=0.05, metavar="S", help="Seconds to measure a row (default 0.05), or inf."
)
@options.jobs_option
@options.seed_option
@options.json_option
@options.output_option("Save the new model, as a skops file.")
def harden(
    model_path: str,
    train_path: str,
    loading: dict[str, Any],
    reading: dict[str, Any],
    labels: str | None,
    budget: float,
    threat_path: str | None,
    norm: str | None,
    valid: str | None,
    valid_labels: str | None,
    test: str | None,
    test_labels: str | None,
    max_loss: float,
    rounds: int,
    timeout: float,
    jobs: int,
    seed: int,
    as_json: bool,
    output: str | None,
    **rules: Any,
) -> None:
    """Make a model that is proven safe on more rows.

    MODEL is a model file, and TRAIN holds the labelled rows that it was fitted on. Prints clean,
    proven and attacked accuracy before and after.
    """
    from standoff._cli.study import Study
    from standoff._io.writing import check_output
    from standoff._run.refits.training import Training
    from standoff._studies.hardening.harden import Accuracy, accuracy_of, hardened

    options.require("--valid", valid, valid_labels=valid_labels)
    options.require("--test", test, test_labels=test_labels)
    files = model_path, train_path, labels, threat_path, valid, valid_labels, test, test_labels
    check_output(output, *files)
    model = open_file(model_path, **loading)
    study = Study(model, train_path, labels, reading, threat_path, norm)
    training = Training(model, *study.train, None, seed)
    checks = valid and study.labelled(valid, valid_labels, "--valid-labels")
    tests = test and training.held_out(*study.labelled(test, test_labels, "--test-labels"), "test")
    study.finish()
    work = {"timeout": None if timeout == math.inf else timeout, "n_jobs": jobs}
    threat, limits = study.threat(**rules), {"max_loss": max_loss, "rounds": rounds}
    found = hardened(training, threat, budget, checks, tell=tell, **limits, **work)
    study.save(found.model, output)
    before, after, rows = found.before, found.after, counted(found.rows, "validation row")
    if tests:
        before, after = (
            accuracy_of(version, tests, budget, threat=found.threat, seed=seed, **work)
            for version in (model, found.model)
        )
        rows = counted(len(tests), "test row")
    if as_json:
        figures = {"before": before._asdict(), "after": after._asdict(), "on": rows}
        how = {"method": found.method or None, "refits": found.refits, "note": found.seed_note}
        click.echo(json.dumps(figures | how))
        return
    lines = [
        f"Hardened by {found.method}."
        if found.method
        else "Nothing helped: this is a plain refit.",
        f"Accuracy at budget {budget:g}, on {rows}:",
        " " * 8 + "".join(f"{name:>10}" for name in Accuracy._fields),
        *(
            f"  {name:6}" + "".join(f"{share:10.1%}" for share in shares)
            for name, shares in (("before", before), ("after", after))
        ),
        f"{counted(found.refits, 'refit')}. {found.seed_note}".rstrip(),
    ]
    show("\n".join(lines))
