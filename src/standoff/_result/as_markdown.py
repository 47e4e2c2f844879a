"""A result or a comparison as Markdown, for a pull request.

A user's text stands only inside code spans and code blocks. There no markup, link or mention of a
person is read.
"""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from standoff._core.figures import about
from standoff._core.inert import inert
from standoff._result import summary
from standoff._result.gate import Baseline, Verdict
from standoff._result.result import Result

if TYPE_CHECKING:
    from standoff._result.comparison import Comparison

_LONGEST_NAME, _LONGEST_LINE, _MOST_SCALES = 80, 2000, 30  # so that it fits a comment


def result_markdown(result: Result) -> str:
    budget, verdict = result._origin.budget, result._verdict()
    answer = summary.answer(result, budget)
    parts = [_heading("Robustness", verdict)]
    # With `only=`, the answer names columns.
    parts.append(_block([answer]) if budget is None and result.threat.only else f"**{answer}**")
    if verdict is not None:
        parts.append(_block(verdict.lines()))
    parts += map(_table, summary.grids(result, budget))
    parts += [_block(summary.facts(result)), "\n".join(_provenance(result))]
    return "\n\n".join(parts) + "\n"


def comparison_markdown(comparison: "Comparison", gate: Baseline | None = None) -> str:
    parts = [_heading("Robustness, before and after", gate), f"**{comparison._answer()}**"]
    if gate is not None:
        parts.append(_block([gate.in_words()]))
    parts += [*map(_table, comparison._grids()), _block(comparison._facts())]
    return "\n\n".join(parts) + "\n"


def _heading(title: str, gate: Verdict | Baseline | None) -> str:
    return f"### {title}" + (
        "" if gate is None else f": gate {'passed' if gate.passed else 'failed'}"
    )


def _provenance(result: Result) -> Iterator[str]:
    origin, digests = result._origin, result._digests()
    checked = "were checked" if result._gate else "were not checked in this run"
    yield (
        f"- Certificates {checked}." if result._certified().any() else "- No row has a certificate."
    )
    if isinstance(scale := result.threat.scale, dict):
        units = [f"{_code(str(column))} {about(size)}" for column, size in scale.items()]
        more = f", and {len(units) - _MOST_SCALES:,} more" * (len(units) > _MOST_SCALES)
        yield f"- The change that costs 1: {', '.join(units[:_MOST_SCALES])}{more}."
    if origin.date:
        yield f"- Measured on {_code(origin.date)}."
    names = {"model_file": origin.source.model, "data_file": origin.source.data}
    for kind, digest in digests.items():
        if digest:
            name = f" {_code(names[kind])}" if kind in names else ""
            yield f"- Digest of the {kind.replace('_', ' ')}{name}: {_code(digest)}"


def _table(grid: summary.Grid) -> str:
    heads = [_cell(grid.heads[0]), *grid.heads[1:]]
    lines = [heads, [":--", *["--:"] * (len(heads) - 1)]]
    lines += [[_cell(name), *figures] for name, *figures in grid.lines]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{table}\n\n{grid.footnote}" if grid.footnote else table


def _cell(text: str) -> str:
    """A bar ends a cell even in a code span, and renderers differ on one after a backslash."""
    return _code(re.sub(r"(?<=\\)\|", r"\\x7c", text)).replace("|", r"\|")


def _code(text: str) -> str:
    text = _cut(inert(text), _LONGEST_NAME)
    fence, gap = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{gap}{text or ' '}{gap}{fence}"


def _block(lines: Iterable[str]) -> str:
    text = "\n".join(_cut(inert(line), _LONGEST_LINE) for line in lines)
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
