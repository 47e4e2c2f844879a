"""Threat files: TOML whose keys are the fields of `Threat`."""

import re
import tomllib
from collections.abc import Hashable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from standoff._core.errors import StandoffError, suggestion
from standoff._core.formulas import respelled
from standoff._core.options import parsed_number
from standoff._core.threat import (
    COLUMN_RULES,
    COSTS,
    TEXT_FIELDS,
    VALUE_LISTS,
    WORD_RULES,
    WORDS,
    Threat,
)
from standoff._domains.columns import ColumnRules
from standoff._io.layout import find_name
from standoff._io.reading import FilePath, reading
from standoff._io.synonyms import load_synonyms

MOST_CHARACTERS = 1 << 20
_EXAMPLE = 'Write lines such as frozen = ["age", "sex"], with plain quotation marks and spaces.'
_KEYS = [field.name for field in fields(Threat)]
_WITH_WORD_RULES: dict[str, Any] = {"norm": WORDS, "typos": True, "append": True}  # any suits these


def read_threat(path: FilePath, columns: Sequence[Hashable] | None, **edits: Any) -> Threat:
    """Read a threat to a table with these columns, and spell their names as the table does.

    With no columns it is a threat to texts, whose norm is "words" unless the file gives another.
    `edits` take the place of the file's keys for edits in place.
    """
    with reading(path, "a TOML threat"):
        text, given = _parsed(path)
        settings: dict[str, Any] = {"norm": WORDS} if columns is None else {}
        for key, value in given.items():
            try:
                if columns is None and key in _KEYS and key not in TEXT_FIELDS:
                    raise StandoffError(f"{key} is for columns, but the data are texts. Drop it.")
                if key == "substitute" and isinstance(value, str):
                    value = load_synonyms(Path(path).parent / value)
                settings[key] = _setting(key, value, columns or ())
                Threat(**(_WITH_WORD_RULES if key in WORD_RULES else {}) | {key: settings[key]})
            except StandoffError as error:
                raise StandoffError(f"{_place(key, text)}{error}") from None
        return Threat(**settings | edits)


def names_words(path: FilePath) -> bool:
    """Say whether a threat file is about texts."""
    with reading(path, "a TOML threat"):
        given = _parsed(path)[1]
    return str(given.get("norm", WORDS if given.keys() & WORD_RULES else "")).lower() == WORDS


def _parsed(path: FilePath) -> tuple[str, dict[str, Any]]:
    with open(path, encoding="utf-8-sig") as stream:
        text = stream.read(MOST_CHARACTERS + 1)
    if len(text) > MOST_CHARACTERS:
        raise StandoffError("It is larger than 1 MiB, the limit for a threat. Check the path.")
    try:
        given = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise StandoffError(f"It is not TOML: {error}. {_EXAMPLE}") from None
    if not given:
        raise StandoffError(f"It states no rule. {_EXAMPLE}")
    return text, given


def _place(key: str, text: str) -> str:
    """Find where a key starts, which tomllib does not keep."""
    start = re.search(rf"""^[ \t\["']*{re.escape(key)}[ \t"']*[=.\]]""", text, re.MULTILINE)
    return "" if start is None else "Line {:,}: ".format(text.count("\n", 0, start.start()) + 1)


def _setting(key: str, value: Any, columns: Sequence[Hashable]) -> Any:
    if key not in _KEYS:
        raise StandoffError(f"A threat has no key {key!r}. {suggestion(key, _KEYS)}")
    if key in WORD_RULES:
        return value
    if key == "integer" and isinstance(value, bool):
        return value
    if key == "rules":
        return _rules(value, columns)
    if key == "linked":
        return (
            [_link(link, columns) for link in value]
            if isinstance(value, list)
            else [_link(value, columns)]
        )
    if key in VALUE_LISTS and isinstance(value, dict):
        return _per_column(key, value, columns)
    if key in (*COLUMN_RULES, "only"):
        listed = value if isinstance(value, list) else [value]
        return [_column(name, key, columns) for name in listed]
    if key == "one_hot":
        if not (isinstance(value, list) and all(isinstance(group, list) for group in value)):
            raise StandoffError('one_hot must be a list of groups, such as [["red", "blue"]].')
        return [[_column(name, key, columns) for name in group] for group in value]
    if key in ("bounds", "scale", "step", *COSTS):
        if isinstance(value, dict):
            return _per_column(key, value, columns)
        return value if key == "scale" and isinstance(value, str) else _numbers(value, key)
    if not isinstance(value, str | int | float):
        raise StandoffError(f"{key} must be one word or number, not {value!r}.")
    return value


def _link(link: Any, columns: Sequence[Hashable]) -> Any:
    if isinstance(link, dict):
        return _per_column("linked", link, columns)
    return [_column(name, "linked", columns) for name in link] if isinstance(link, list) else link


def _rules(rules: Any, columns: Sequence[Hashable]) -> list[str]:
    """Spell the names in each rule as the table does, as for any other key."""
    names = [column for column in columns if isinstance(column, str)]

    def spelled(name: str) -> str:
        position = find_name(name, names)
        return name if position is None or name in names else names[position]

    texts = [
        respelled(place, text, spelled) for place, text in enumerate(Threat(rules=rules).rules)
    ]
    ColumnRules(Threat(rules=texts), columns)  # here, an unknown name is refused with its line
    return texts


def _per_column(key: str, table: dict[str, Any], columns: Sequence[Hashable]) -> dict[Any, Any]:
    found = {}
    for name, value in table.items():
        if name in _KEYS and name not in columns:
            raise StandoffError(f"{name} comes after [{key}], so it is part of it. Move it above.")
        if isinstance(value, dict):
            raise StandoffError(
                f"{key} of {name!r} is a table. Write [low, high] for bounds or else one "
                "number, and put a name that holds a dot in quotation marks."
            )
        if (column := _column(name, key, columns)) in found:
            raise StandoffError(f"{key} names the column {column!r} twice. Remove one.")
        is_list = key in (*VALUE_LISTS, "linked")
        found[column] = value if is_list else _numbers(value, f"{key} of {name!r}")
    return found


def _numbers(value: Any, name: str) -> Any:
    """Refuse the text and truth values that NumPy would turn into numbers."""
    if isinstance(value, list):
        return [_numbers(part, name) for part in value]
    # TOML has no fractions, so a step may be text.
    is_fraction = name.startswith("step") and isinstance(value, str) and "/" in value
    if is_fraction and (number := parsed_number(value)) is not None:
        return number
    if type(value) not in (int, float):
        raise StandoffError(
            f"{name} holds {value!r}. Write numbers with no quotation marks, and inf for no limit."
        )
    return value


def _column(name: Any, key: str, columns: Sequence[Hashable]) -> Hashable:
    if type(name) not in (str, int):
        raise StandoffError(f"{key} must list columns by name or position, but holds {name!r}.")
    names = [column for column in columns if isinstance(column, str)]
    if isinstance(name, str) and (position := find_name(name, names)) is not None:
        return names[position]
    # The keys of a TOML table are text, even when they are positions.
    is_position = re.fullmatch(r"-?[0-9]{1,9}", str(name))
    if is_position and 0 <= int(name) < len(columns):
        return columns[int(name)]
    advice = f"Give a position from 0 to {len(columns) - 1}, not counting the label."
    raise StandoffError(
        f"{key} names the column {name!r}, which the data does not have. "
        + (suggestion(name, names) if names and not is_position else advice)
    )
