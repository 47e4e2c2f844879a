"""Properties in the VNN-LIB format of the VNN-COMP competitions.

A file declares inputs `X_i` and outputs `Y_j`, and asserts what an unsafe run looks like.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from math import inf, isfinite, prod
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import StandoffError
from standoff._core.unsafe import Unsafe
from standoff._io.reading import FilePath, read_bytes, reading

_MOST_BYTES, _MOST_NESTING, _MOST_CASES, _MOST_CELLS = 64 << 20, 64, 100_000, 1 << 26

# A comment, a bracket, a string, a quoted symbol, any other word; or a quote that is never closed.
_TOKEN = re.compile(r""";[^\r\n]*|[()]|"[^"]*"|\|[^|]*\||[^\s();"|]+|["|]""")
_VARIABLE = re.compile(r"([XY])_(0|[1-9]\d{0,8})")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")

_Sum = dict[str, float]  # by variable, with the constant under ""; as a condition, it is at most 0
_Cases = list[list[_Sum]]


class _Form(list[Any]):
    start = 0  # in the text


def read_property(path: FilePath, inputs: int, outputs: int) -> list[Unsafe]:
    """Return the boxes of a property for a network of this size, each with its unsafe outputs."""
    with reading(path, "a VNN-LIB property"):
        content = read_bytes(path)
        if len(content) > _MOST_BYTES:
            raise StandoffError(f"It holds more than {_MOST_BYTES >> 20} MiB. Split the property.")
        return _Parser(content.decode("utf-8-sig"), {"X": inputs, "Y": outputs}).boxes()


class _Parser:
    def __init__(self, text: str, counts: dict[str, int]) -> None:
        self.text, self.counts, self.declared = text, counts, set[str]()

    def boxes(self) -> list[Unsafe]:
        common: list[_Sum] = []
        choices: _Cases = [[]]
        is_asked = False
        for form in self._forms():
            command = form[0] if form else None
            if command == "exit":
                break
            if command == "assert" and is_asked:
                raise self._fault(form, "an assert after (check-sat) starts a second query")
            is_asked |= command == "check-sat"
            if command == "declare-const":
                self._declare(form)
            elif command == "assert" and len(form) == 2:
                cases = self._condition(form[1], form)
                if len(cases) == 1:
                    common += cases[0]
                else:
                    choices = self._all_of([choices, cases], form)
            elif command not in ("check-sat", "set-logic", "set-info", "get-model"):
                raise self._fault(form, "expected (declare-const NAME Real) or (assert CONDITION)")
        for letter, noun in (("X", "inputs"), ("Y", "outputs")):
            count = sum(name[0] == letter for name in self.declared)
            if count != self.counts[letter]:
                raise StandoffError(
                    f"It declares {count:,} {noun}, but the network has {self.counts[letter]:,}. "
                    "Give the property that belongs to this network."
                )
        return self._grouped(common, choices)

    def _forms(self) -> Iterator[_Form]:
        open_forms: list[_Form] = []
        for match in _TOKEN.finditer(self.text):
            token = match[0]
            if token == "(":
                open_forms.append(_Form())
                open_forms[-1].start = match.start()
                if len(open_forms) > _MOST_NESTING:
                    raise self._fault(
                        open_forms[-1], f"more than {_MOST_NESTING} levels of brackets"
                    )
            elif token[0] == ";":
                continue
            elif not open_forms:
                raise self._fault(match.start(), f"{token[:20]!r} stands outside any brackets")
            elif token in ('"', "|"):
                raise self._fault(match.start(), f"this {token} is never closed")
            elif token != ")":
                is_name = token[0] == "|" and _VARIABLE.fullmatch(token[1:-1])
                open_forms[-1].append(token[1:-1] if is_name else token)
            elif len(open_forms) == 1:
                yield open_forms.pop()
            else:
                closed = open_forms.pop()
                open_forms[-1].append(closed)
        if open_forms:
            raise self._fault(open_forms[0], "this bracket is never closed")

    def _declare(self, form: _Form) -> None:
        named = len(form) == 3 and isinstance(form[1], str) and _VARIABLE.fullmatch(form[1])
        if not named or form[2] != "Real":
            raise self._fault(form, "expected (declare-const X_0 Real), or the same with Y")
        if int(named[2]) >= (count := self.counts[named[1]]):
            noun = "inputs" if named[1] == "X" else "outputs"
            raise self._fault(form, f"{form[1]} is declared, but the network has {count:,} {noun}")
        self.declared.add(form[1])

    def _condition(self, form: Any, within: _Form) -> _Cases:
        operator = form[0] if isinstance(form, _Form) and len(form) > 1 else None
        if operator in ("and", "or"):
            parts = [self._condition(part, form) for part in form[1:]]
            return self._all_of(parts, form) if operator == "and" else [c for p in parts for c in p]
        if operator not in ("<=", ">=") or len(form) < 3:
            place = form if isinstance(form, _Form) else within
            raise self._fault(place, "expected (and ...), (or ...), (<= A B) or (>= A B)")
        sides = [self._sum(term, form) for term in form[1:]]
        ascending = sides if operator == "<=" else sides[::-1]
        return [[self._at_most(lesser, greater, form) for lesser, greater in pairwise(ascending)]]

    def _at_most(self, lesser: _Sum, greater: _Sum, form: _Form) -> _Sum:
        total = _added([(lesser, 1.0), (greater, -1.0)])
        names = [name for name in total if name]
        if not all(map(isfinite, total.values())):
            raise self._fault(form, "a number is too large")
        if any(name[0] == "X" for name in names) and (len(names) > 1 or abs(total[names[0]]) != 1):
            raise self._fault(form, "an input can only be compared with a number")
        return total

    def _sum(self, term: Any, within: _Form) -> _Sum:
        if isinstance(term, str):
            if term in self.declared:
                return {term: 1.0}
            if _NUMBER.fullmatch(term):
                return {"": float(term)}
            raise self._fault(within, f"{term[:20]!r} is neither a number nor a declared name")
        parts = [self._sum(part, term) for part in term[1:]]
        if parts and term[0] in ("+", "-"):
            rest = 1.0 if term[0] == "+" else -1.0
            return _added([(p, rest if k or len(parts) == 1 else 1.0) for k, p in enumerate(parts)])
        varying = [part for part in parts if any(part)]
        if parts and term[0] == "*" and len(varying) <= 1:
            factor = prod(part.get("", 0.0) for part in parts if not any(part))
            return _added([(varying[0] if varying else {"": 1.0}, factor)])
        if len(parts) > 1 and term[0] == "/" and not any(map(any, parts[1:])):
            if not (divisor := prod(part[""] for part in parts[1:])):
                raise self._fault(term, "a division by 0")
            return {name: value / divisor for name, value in parts[0].items()}
        raise self._fault(term, "expected a number, a name, or a linear sum of them")

    def _all_of(self, parts: list[_Cases], form: _Form) -> _Cases:
        count = prod(map(len, parts))
        longest = sum(max(map(len, part)) for part in parts)
        if count > _MOST_CASES or count * longest > _MOST_CELLS // 8:
            raise self._fault(form, f"this expands to too many cases (at most {_MOST_CASES:,})")
        return [[total for case in cases for total in case] for cases in product(*parts)]

    def _grouped(self, common: list[_Sum], choices: _Cases) -> list[Unsafe]:
        shared, shared_walls = self._parted(common)
        groups: dict[Any, _Cases] = defaultdict(list)
        for case in choices:
            ends, walls = self._parted(case)
            groups[frozenset(ends.items())].append(shared_walls + walls or [{}])
            if len(groups) * self.counts["X"] + len(choices) * len(shared_walls) > _MOST_CELLS // 8:
                raise StandoffError("It has too many boxes and cases. Split the property.")
        boxes = []
        for own, cases in groups.items():
            box = np.full((2, self.counts["X"]), inf)  # minus the low end, and the high end
            for place, end in (*shared.items(), *own):
                box[place] = min(box[place], end)
            if not np.isfinite(box).all():
                side, k = np.argwhere(np.isinf(box))[0]
                raise StandoffError(f"X_{k} has no {('lower', 'upper')[side]} bound. Assert one.")
            walls = [wall for case in cases for wall in case]
            matrix = sparse.dok_array((len(walls), self.counts["Y"]))
            for row, wall in enumerate(walls):
                for name in filter(None, wall):
                    matrix[row, int(name[2:])] = wall[name]
            constants = np.array([wall.get("", 0.0) for wall in walls])
            if (-box[0] <= box[1]).all():
                boxes.append(Unsafe(-box[0], box[1], matrix.tocsr(), constants, [*map(len, cases)]))
        return boxes

    def _parted(self, case: list[_Sum]) -> tuple[dict[tuple[int, int], float], list[_Sum]]:
        """Return the ends that a case puts on the inputs, and its conditions on the outputs."""
        ends: dict[tuple[int, int], float] = {}
        walls = []
        for total in case:
            name = next(filter(None, total), "")
            if name.startswith("X"):
                place = int(total[name] > 0), int(name[2:])
                ends[place] = min(ends.get(place, inf), -total.get("", 0.0))
            else:
                walls.append(total)
        return ends, walls

    def _fault(self, where: _Form | int, what: str) -> StandoffError:
        start = where if isinstance(where, int) else where.start
        line = len((self.text[:start] + ".").splitlines())
        return StandoffError(f"Line {line:,}: {what}. Mend it, or export the property again.")


def _added(terms: list[tuple[_Sum, float]]) -> _Sum:
    total: _Sum = {}
    for part, factor in terms:
        for name, value in part.items():
            total[name] = total.get(name, 0.0) + factor * value
    return total
