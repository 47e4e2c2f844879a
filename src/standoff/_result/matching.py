"""Whether two runs ask one question, and which row of one is which row of the other."""

from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._core.errors import StandoffError, listing, plain
from standoff._core.figures import counted
from standoff._core.labels import as_words
from standoff._core.threat import COLUMN_RULES, WORDS, Threat
from standoff._domains.columns import ColumnRules, renamed
from standoff._result.naming import is_named
from standoff._result.result import Result
from standoff._result.same_rows import as_table, has_names, same_rows

_NEEDS_IDS = "Name the rows of both with --id, or by a frame's index."
_BY_COLUMN = {"bounds": ("low", "high"), **{n: (n,) for n in ("scale", "step", "cost", "missing")}}


class Rows(NamedTuple):
    """What matching needs of a run. A data file has it too, before any work."""

    table: Any
    index: pd.Index
    y: np.ndarray | None

    @classmethod
    def of(cls, result: Result) -> "Rows":
        return cls(as_table(result._flat().X), result.index, result.y)


class Match(NamedTuple):
    """The positions of the rows that both runs have, in the order of the new one."""

    old: np.ndarray
    new: np.ndarray
    differ: np.ndarray  # by pair: in a value or in the true label


def matched(old: Rows, new: Rows) -> Match:
    """Match by ID. Rows that have none must hold the same values, or a match would be a guess."""
    are_named = is_named(old.index) and is_named(new.index)
    names = [pd.Index([*map(str, rows.index.tolist())], object) for rows in (old, new)]
    is_unique = names[0].is_unique and names[1].is_unique
    if len(old.index) == len(new.index) and not (are_named and is_unique):
        everyone = np.arange(len(new.index))
        if (match := _pairs(old, new, everyone, everyone, are_named=False)) is not None:
            return match
    for which, own in zip(("old", "new"), names, strict=True):
        if not own.is_unique:
            repeated = listing(own[own.duplicated()].unique(), 3)
            raise StandoffError(
                f"The {which} run has several rows named {repeated}, so they cannot be matched. "
                "Give each row an ID of its own."
            )
    places = names[0].get_indexer(names[1])
    if not (places >= 0).any():
        raise StandoffError(
            f"The runs have no row in common: the old one has {listing(old.index[:2])}, and the "
            f"new one {listing(new.index[:2])}. Measure the same rows. {_NEEDS_IDS}"
        )
    match = _pairs(old, new, places[places >= 0], np.flatnonzero(places >= 0), are_named)
    if match is None:
        raise StandoffError(
            f"The runs have other rows, or another order: the old one has "
            f"{counted(len(old.index), 'row')}, and the new one {len(new.index):,}. {_NEEDS_IDS}"
        )
    return match


def require_whole(match: Match, old: pd.Index) -> None:
    """A gate could be passed by dropping the rows that became weak, or by changing them."""
    if len(lacking := old.delete(match.old)):
        raise StandoffError(
            f"The new run lacks {counted(len(lacking), 'row')} of the baseline, such as "
            f"{listing(lacking[:3])}. Measure those too, or measure the old model on today's rows."
        )
    if len(altered := old[match.old[match.differ]]):
        raise StandoffError(
            f"The baseline has other values or true labels in {counted(len(altered), 'row')}, such "
            f"as {listing(altered[:3])}, so a drop need not come from the model. Measure the old "
            "model on today's rows."
        )


def _pairs(
    old: Rows, new: Rows, at_old: np.ndarray, at_new: np.ndarray, are_named: bool
) -> Match | None:
    first, second = _shared_columns(old.table, new.table)
    if first.shape[1] == second.shape[1] > 0:
        same = same_rows(_taken(first, at_old), _taken(second, at_new))
    else:  # There is nothing to compare, so only IDs can vouch for the match.
        same = np.full(len(at_new), are_named)
    if not (are_named or same.all()):
        return None
    if old.y is not None and new.y is not None:
        same &= as_words(old.y)[at_old].astype(object) == as_words(new.y)[at_new].astype(object)
    return Match(at_old, at_new, ~same)


def _shared_columns(old: Any, new: Any) -> tuple[Any, Any]:
    """A new model may use other columns."""
    if not (has_names(old) and has_names(new)):
        return old, new
    shared = old.columns.intersection(new.columns)
    return old[shared], new[shared]


def _taken(table: Any, rows: np.ndarray) -> Any:
    return table.tocsr()[rows] if sparse.issparse(table) else table.take(rows)


def differences(old: Result, new: Result) -> list[str]:
    """Name what the two runs ask differently. The way that a threat is spelled does not count."""
    if old._unit() != new._unit():
        return ["norm" if type(old) is type(new) else "kind of attack"]
    asked = ["planted_label", "length", "arithmetic"]
    asked += ["tolerance", "threshold"] if old._band() or new._band() else []
    differ = [name for name in asked if getattr(old, name, None) != getattr(new, name, None)]
    first, second = _stated(old, new)
    return [name for name in first if not _alike(first[name], second[name])] + differ


def _stated(*results: Result) -> list[dict[str, Any]]:
    """Return each threat's fields. Those that go by column are set out over the shared columns."""
    if results[0].threat.norm == WORDS:
        return [_fields(result.threat) for result in results]
    tables = [as_table(result._flat().X) for result in results]
    own = [list(getattr(table, "columns", range(table.shape[1]))) for table in tables]
    names = own if all(map(has_names, tables)) else [list(range(len(each))) for each in own]
    shared, stated = pd.Index(names[0], object), []
    shared = shared.intersection(pd.Index(names[1], object))
    for result, columns, called in zip(results, own, names, strict=True):
        rules = ColumnRules(result.threat, columns)
        at = pd.Index(called, object).get_indexer(shared)
        given = _fields(renamed(result.threat, columns, called)) | {"only": None}
        given |= {name: rules.listed[name][at] for name in COLUMN_RULES}
        given["integer"] = result.threat.integer is True or given["integer"]
        for name, parts in _BY_COLUMN.items():
            if not isinstance(getattr(result.threat, name), str):
                given[name] = np.array([getattr(rules, part)[at] for part in parts])
        stated.append(given)
    return stated


def _fields(threat: Threat) -> dict[str, Any]:
    given = {field.name: getattr(threat, field.name) for field in fields(threat)}
    for name in ("words", "protected", "rules"):
        given[name] = set(given[name] or ())
    return given | {"one_hot": set(map(frozenset, threat.one_hot))}


def _alike(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        # A spread that is worked out from the same rows in another order rounds differently.
        return bool(np.allclose(first, second, rtol=1e-9, atol=0))
    return np.ndarray not in (type(first), type(second)) and bool(plain(first) == plain(second))
