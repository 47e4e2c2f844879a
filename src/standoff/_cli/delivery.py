"""Handing over a result: its file, and its summary or JSON."""

import json
import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

import standoff
from standoff._cli.gate import Outcome
from standoff._cli.terminal import show, tell, verdict_line
from standoff._core.errors import plain

if TYPE_CHECKING:
    from standoff._core.result import Result


def deliver(result: "Result", budget: float | None, as_json: bool, output: str | None) -> None:
    if output is not None:
        standoff.save(result, output)
        tell(f"Saved {output}")
    print_result(result, budget, as_json)


def print_result(
    result: "Result", budget: float | None, as_json: bool, gate: Outcome | None = None
) -> None:
    if as_json:
        click.echo(_json(result, budget, gate))
    else:
        show(repr(result) if budget is None else f"{result!r}\n{verdict_line(result, budget)}")
    if gate is not None:
        (tell if as_json else show)(gate.in_words())


def _json(result: "Result", budget: float | None, gate: Outcome | None) -> str:
    lines = result.to_frame().to_dict("records")
    report: dict[str, Any] = {"rows": [{k: _json_value(v) for k, v in r.items()} for r in lines]}
    if budget is not None:
        report["robust_accuracy"] = result.robust_accuracy(budget)
    if gate is not None:
        report["gate"] = {"passed": gate.passed, **asdict(gate)}
    return json.dumps(report, allow_nan=False, default=str)


def _json_value(value: Any) -> Any:
    value = plain(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
