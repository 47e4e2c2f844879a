"""Columns that seem to belong together: one-hot groups, links, comparisons and orders.

Each is a guess, and holds in every row. Groups are found in linear time. Pairs are tried among the
first `MOST_PAIRED` columns that could be in one, on a sample of the rows, then confirmed on all.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from keyword import iskeyword
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError
from standoff._core.formulas import parsed
from standoff._domains.table import Table, sampled
from standoff._studies.inspection.columns import FEW_VALUES, Category, Number
from standoff._studies.inspection.threat_file import is_text

MOST_PAIRED = 200
_SAMPLE = 2000
_EVIDENCE = 10  # rows that could have broken a pattern, and did not
_MOST_COMPARISONS, _MOST_CONFIRMED = 20, 400
_SCALES_OF_WORDS = (
    "none,very low,low,medium,moderate,high,very high",
    "tiny,very small,small,medium,large,big,very large,huge",
    "xxs,xs,s,m,l,xl,xxl",
    "very poor,very bad,poor,bad,fair,average,good,very good,excellent",
    "never,rarely,seldom,sometimes,often,usually,always",
    "strongly disagree,disagree,neutral,agree,strongly agree",
    "none,mild,moderate,severe",
    "a,b,c,d,e,f,g",
)


def one_hot_groups(table: Table, numbers: list[Number]) -> list[list[int]]:
    """Find columns with exactly one 1 in each row: by the start of their names, or side by side."""
    switches = [each for each in numbers if each.is_yes_or_no and not each.has_blanks]
    ones = {each.position: _bits(table.numbers(each.position) == 1) for each in switches}
    everyone, groups = _bits(np.ones(len(table), bool)), []

    def take(group: list[int]) -> None:
        covered = 0
        for k in group:
            if k not in ones or covered & ones[k]:
                return
            covered |= ones[k]
        if covered == everyone and sum(ones[k] > 0 for k in group) > 1:
            groups.append(group)
            for k in group:
                del ones[k]

    by_prefix = defaultdict[str, list[int]](list)
    for each in switches:
        for mark in re.finditer(r"[\W_]", each.name[:100] if isinstance(each.name, str) else ""):
            by_prefix[mark.string[: mark.end()]].append(each.position)
    for prefix in sorted(by_prefix, key=len):
        take(by_prefix[prefix])
    start, covered = 0, 0
    for end in list(ones) if len(table) >= 2 * _EVIDENCE else ():
        if end - 1 not in ones:
            start, covered = end, 0
        while covered & ones[end]:
            start, covered = start + 1, covered ^ ones[start]
        if (covered := covered | ones[end]) == everyone:
            take(list(range(start, end + 1)))
    return sorted(groups)


def _bits(marked: np.ndarray) -> int:
    return int.from_bytes(np.packbits(marked).tobytes())


def linkable(numbers: list[Number], categories: list[Category]) -> list[Number | Category]:
    few: list[Number | Category] = [*numbers, *categories]
    few = [each for each in few if 1 < len(each.values or ()) <= FEW_VALUES]
    return sorted(few, key=lambda each: each.position)


def links(table: Table, columns: list[Number | Category]) -> list[list[int]]:
    """Find groups in which the value of the first column fixes those of the others."""
    if len(columns := columns[:MOST_PAIRED]) < 2:
        return []
    codes = np.array([_codes(table, each) for each in columns])
    some = codes[:, sampled(np.arange(len(table)), _SAMPLE)]
    # A column that is nearly constant follows any other, so only its rarer values are evidence.
    is_rare = some != np.array([np.bincount(own).argmax() for own in some])[:, None]
    is_free, groups, tried = np.ones(len(columns), bool), [], 0
    for k in np.argsort(-codes.max(axis=1).astype(int), kind="stable").tolist():
        if not is_free[k] or tried >= _MOST_CONFIRMED:
            continue
        is_free[k], peers = False, _peers(some[k])
        repeats = (is_rare & (peers != np.arange(len(peers)))).sum(axis=1)
        seem = np.flatnonzero(
            is_free & (some[:, peers] == some).all(axis=1) & (repeats >= _EVIDENCE)
        )
        peers, tried = _peers(codes[k]) if len(seem) else peers, tried + len(seem)
        if follow := [j for j in seem.tolist() if np.array_equal(codes[j, peers], codes[j])]:
            is_free[follow] = False
            groups.append([columns[j].position for j in (k, *follow)])
    return sorted(groups)


def _codes(table: Table, column: Number | Category) -> np.ndarray:
    """Number a column's values from 0. A blank is one of them, as are all enormous numbers."""
    if isinstance(column, Category):
        return pd.factorize(column.codes)[0].astype(np.uint8)
    places = pd.Index(column.values).get_indexer(table.numbers(column.position))
    return pd.factorize(places)[0].astype(np.uint8)


def _peers(codes: np.ndarray) -> np.ndarray:
    """Return for each row one that has its code: the same one for all of them."""
    holders = np.zeros(int(codes.max()) + 1, int)
    holders[codes] = np.arange(len(codes))
    return holders[codes]


def comparable(numbers: list[Number]) -> list[Number]:
    return [each for each in numbers if each.low < each.high and not each.is_yes_or_no]


def comparisons(table: Table, columns: list[Number]) -> list[str]:
    """Find rules `a <= b` and `a == b` that would often be broken if one column were shuffled.

    One that follows from two others is left out.
    """
    names = {each: name for each in columns[:MOST_PAIRED] if (name := _in_rule(each.name))}
    if len(columns := list(names)) < 2:
        return []
    rows = sampled(np.arange(len(table)), _SAMPLE)
    some = np.array([table.numbers(each.position, rows) for each in columns])
    shuffled = some[:, np.random.default_rng(0).permutation(len(rows))]
    enough = max(_EVIDENCE, len(rows) // 20)
    seems = np.array([~(own > some).any(axis=1) for own in some]) & ~np.eye(len(some), dtype=bool)
    for a in np.flatnonzero(seems.any(axis=1)):
        seems[a] &= (some[a] > shuffled).sum(axis=1) >= enough
    strict = 1.0 * (seems & ~seems.T)
    pairs = np.argwhere(seems & (strict @ strict == 0) & ~np.tril(seems.T))

    def confirmed() -> Iterator[str]:
        for a, b in pairs[:_MOST_CONFIRMED].tolist():
            left, right = (table.numbers(columns[k].position) for k in (a, b))
            if not (left > right).any():
                sign = "<=" if (left < right).any() else "=="
                yield f"{names[columns[a]]} {sign} {names[columns[b]]}"

    return list(islice(confirmed(), _MOST_COMPARISONS))


def _in_rule(name: Any) -> str:
    """Spell a column as a rule does, or return "" if none can."""
    if type(name) is int and name >= 0:
        return f"x{name}"
    if not (is_text(name) and name.isprintable() and 0 < len(name) < 1000):
        return ""
    is_bare = name.isascii() and name.isidentifier() and not iskeyword(name)
    spelled = str(name) if is_bare else f"`{name}`"
    with suppress(StandoffError):
        rule = parsed(0, f"{spelled} <= 0")
        return spelled if isinstance(rule, list) and [*rule[0].terms] == [name] else ""
    return ""


def order_of(
    table: Table, column: Category, partners: list[Number]
) -> tuple[list[Any], str] | None:
    """Return all of a column's values from the lowest up, and what suggests that order.

    `partners` are the numbers that it is linked to.
    """
    values = column.values
    if not 2 < len(values) <= FEW_VALUES:
        return None
    for ranks, source in _rankings(table, column, partners):
        if None not in ranks and len(set(ranks)) == len(values):
            return [values[k] for k in sorted(range(len(values)), key=ranks.__getitem__)], source
    return None


def _rankings(
    table: Table, column: Category, partners: list[Number]
) -> Iterator[tuple[list[Any], str]]:
    """Yield ways to rank the values, with None for one that has no rank."""

    def places(values: list[Any], order: list[Any]) -> list[Any]:
        return list(map({value: k for k, value in enumerate(order)}.get, values))

    if column.dtype_order is not None:
        yield places(column.values, column.dtype_order), "by its dtype"
    for partner in partners:
        cells = pd.Series(table.numbers(partner.position)).groupby(column.codes).first().dropna()
        yield list(map(cells.to_dict().get, range(len(column.values)))), "by a linked number"
    if all(isinstance(value, str) for value in column.values):
        words = [" ".join(re.split(r"[\s_-]+", value.strip().lower())) for value in column.values]
        for scale in _SCALES_OF_WORDS:
            yield places(words, scale.split(",")), "by its words"
        yield list(map(_band, column.values)), "by its numbers"


def _band(text: str) -> tuple[float, int] | None:
    """Rank a band such as "<18", "18-25" or "65+" by its first number, and then by its side."""
    start = r"\s*(?P<below><|\u2264|under|less than|up to)?(?P<above>>|\u2265|over|more than)?"
    if not (found := re.match(start + r"[=\s$€£(\[]*(?P<first>-?\d[\d,]*\.?\d*)", text.lower())):
        return None
    return float(found["first"].replace(",", "")), bool(found["above"]) - bool(found["below"])
