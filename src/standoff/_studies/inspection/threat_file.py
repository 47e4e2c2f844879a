"""A draft of a threat, and its spelling as TOML.

A remark starts with `##`, and a rule that is commented out with `#`. Every rule is one line, at the
top level or in an array, so any of them can be switched on alone. A user's text is only ever
written as a TOML string, also within a remark, so it cannot end its line.
"""

import re
import textwrap
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from standoff._core.threat import Threat
from standoff._io.layout import find_name

_WIDTH = 100


class At(NamedTuple):
    """The column at a position."""

    position: int


class Rule(NamedTuple):
    """`key = value`; with a `column`, `key.column = value`; or one item of the array `key`."""

    key: str
    value: Any
    column: int | None = None
    is_item: bool = False
    is_on: bool = False
    remark: str = ""


class Section(NamedTuple):
    remark: str
    rules: Sequence[Rule] = ()  # any items are all of one array


@dataclass(frozen=True)
class Draft:
    names: Sequence[Hashable]
    sections: list[Section]

    def threat(self) -> Threat:
        fields: dict[str, Any] = {}
        for rule in (rule for section in self.sections for rule in section.rules if rule.is_on):
            value = self.names[rule.value.position] if isinstance(rule.value, At) else rule.value
            if rule.is_item:
                fields.setdefault(rule.key, []).append(value)
            elif rule.column is not None:
                fields.setdefault(rule.key, {})[self.names[rule.column]] = value
            else:
                fields[rule.key] = value
        return Threat(**fields)

    @cached_property
    def text(self) -> str:
        return "\n\n".join("\n".join(self._lines(section)) for section in self.sections) + "\n"

    def _lines(self, section: Section) -> Iterator[str]:
        for line in textwrap.wrap(section.remark, _WIDTH - 3, break_on_hyphens=False):
            yield f"## {line}"
        is_array = any(rule.is_item for rule in section.rules)
        if is_array:
            yield f"{section.rules[0].key} = ["
        for rule in section.rules:
            key = rule.key if rule.column is None else f"{rule.key}.{self._key(rule.column)}"
            value = self._spelled(rule.value)
            line = f"    {value}," if is_array else f"{key} = {value}"
            line = line if rule.is_on else "# " + line.removeprefix("  ")
            yield f"{line}  ## {rule.remark}" if rule.remark else line
        if is_array:
            yield "]"

    def _key(self, position: int) -> str:
        if is_text(name := self.names[position]):
            return str(name) if re.fullmatch("[A-Za-z_][A-Za-z0-9_-]*", str(name)) else quoted(name)
        # A key is text, and is taken for a position only if it is no column's name.
        key = str(position)
        while find_name(key, self._text_names) is not None:
            key = f"0{key}"
        return key

    @cached_property
    def _text_names(self) -> list[str]:
        return [name for name in self.names if isinstance(name, str)]

    def _spelled(self, value: Any) -> str:
        if isinstance(value, At):
            name = self.names[value.position]
            return quoted(name) if is_text(name) else str(value.position)
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._spelled, value))}]"
        if isinstance(value, bool):
            return str(value).lower()
        return quoted(value) if isinstance(value, str) else number(value)


def is_text(value: Any) -> bool:
    """Say whether a TOML string can hold this. It cannot hold half a surrogate pair."""
    return isinstance(value, str) and not re.search("[\ud800-\udfff]", value)


def is_cell(value: Any) -> bool:
    """Say whether a value of a column comes back from TOML as it went in."""
    return is_text(value) or (isinstance(value, int | float) and abs(value) < 2**63)


def number(value: float) -> str:
    return str(int(value)) if abs(value) < 1e15 and value % 1 == 0 else repr(value)


def quoted(value: Any) -> str:
    """Return a TOML string, with an escape for each character that does not print as itself."""

    def escaped(c: str) -> str:
        if c in '"\\':
            return f"\\{c}"
        if c.isprintable():
            return c
        return f"\\u{ord(c):04X}" if ord(c) < 0x10000 else f"\\U{ord(c):08X}"

    return '"' + "".join(map(escaped, str(value))) + '"'
