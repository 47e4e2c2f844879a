"""Properties in the VNN-LIB format of the VNN-COMP competitions.

A file declares inputs `X_i` and outputs `Y_j`, and asserts what a counterexample looks like. The
assertions are expanded to disjunctive normal form, and the disjuncts are grouped by input box.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from math import inf, isfinite, prod
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.box_property import BoxProperty
from standoff._core.errors import StandoffError
from standoff._io.reading import FilePath, read_bytes, reading

_MOST_BYTES, _MOST_NESTING, _MOST_DISJUNCTS, _MOST_CELLS = 64 << 20, 64, 100_000, 1 << 26

# A comment, a bracket, a string, a quoted symbol, any other word; or a quote that is never closed.
_TOKEN = re.compile(r""";[^\r\n]*|[()]|"[^"]*"|\|[^|]*\||[^\s();"|]+|["|]""")
_VARIABLE = re.compile(r"([XY])_(0|[1-9]\d{0,8})")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")

_Sum = dict[str, float]  # by variable, with the constant under ""; as a condition, it is at most 0
_Dnf = list[list[_Sum]]  # in disjunctive normal form


class _Expression(list[Any]):
    start = 0  # in the text


def read_property(path: FilePath, inputs: int, outputs: int) -> list[BoxProperty]:
    """Return the boxes of a property for a network of this size, each with its unsafe outputs."""
    with reading(path, "a VNN-LIB property"):
        content = read_bytes(path)
        if len(content) > _MOST_BYTES:
            raise StandoffError(f"It holds more than {_MOST_BYTES >> 20} MiB. Split the property.")
        return _Parser(content.decode("utf-8-sig"), {"X": inputs, "Y": outputs}).boxes()


class _Parser:
    def __init__(self, text: str, counts: dict[str, int]) -> None:
        self.text, self.counts, self.declared = text, counts, set[str]()

    def boxes(self) -> list[BoxProperty]:
        common: list[_Sum] = []
        choices: _Dnf = [[]]
        is_asked = False
        for form in self._expressions():
            command = form[0] if form else None
            if command == "exit":
                break
            if command == "assert" and is_asked:
                raise self._fault(form, "an assert after (check-sat) starts a second query")
            is_asked |= command == "check-sat"
            if command == "declare-const":
                self._declare(form)
            elif command == "assert" and len(form) == 2:
                dnf = self._condition(form[1], form)
                if len(dnf) == 1:
                    common += dnf[0]
                else:
                    choices = self._all_of([choices, dnf], form)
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

    def _expressions(self) -> Iterator[_Expression]:
        unclosed: list[_Expression] = []
        for match in _TOKEN.finditer(self.text):
            token = match[0]
            if token == "(":
                unclosed.append(_Expression())
                unclosed[-1].start = match.start()
                if len(unclosed) > _MOST_NESTING:
                    raise self._fault(unclosed[-1], f"more than {_MOST_NESTING} levels of brackets")
            elif token[0] == ";":
                continue
            elif not unclosed:
                raise self._fault(match.start(), f"{token[:20]!r} stands outside any brackets")
            elif token in ('"', "|"):
                raise self._fault(match.start(), f"this {token} is never closed")
            elif token != ")":
                is_name = token[0] == "|" and _VARIABLE.fullmatch(token[1:-1])
                unclosed[-1].append(token[1:-1] if is_name else token)
            elif len(unclosed) == 1:
                yield unclosed.pop()
            else:
                closed = unclosed.pop()
                unclosed[-1].append(closed)
        if unclosed:
            raise self._fault(unclosed[0], "this bracket is never closed")

    def _declare(self, form: _Expression) -> None:
        named = len(form) == 3 and isinstance(form[1], str) and _VARIABLE.fullmatch(form[1])
        if not named or form[2] != "Real":
            raise self._fault(form, "expected (declare-const X_0 Real), or the same with Y")
        if int(named[2]) >= (count := self.counts[named[1]]):
            noun = "inputs" if named[1] == "X" else "outputs"
            raise self._fault(form, f"{form[1]} is declared, but the network has {count:,} {noun}")
        self.declared.add(form[1])

    def _condition(self, form: Any, within: _Expression) -> _Dnf:
        operator = form[0] if isinstance(form, _Expression) and len(form) > 1 else None
        if operator in ("and", "or"):
            parts = [self._condition(part, form) for part in form[1:]]
            return self._all_of(parts, form) if operator == "and" else [c for p in parts for c in p]
        if operator not in ("<=", ">=") or len(form) < 3:
            place = form if isinstance(form, _Expression) else within
            raise self._fault(place, "expected (and ...), (or ...), (<= A B) or (>= A B)")
        sides = [self._sum(term, form) for term in form[1:]]
        ascending = sides if operator == "<=" else sides[::-1]
        return [[self._at_most(lesser, greater, form) for lesser, greater in pairwise(ascending)]]

    def _at_most(self, lesser: _Sum, greater: _Sum, form: _Expression) -> _Sum:
        total = _added([(lesser, 1.0), (greater, -1.0)])
        names = [name for name in total if name]
        if not all(map(isfinite, total.values())):
            raise self._fault(form, "a number is too large")
        if any(name[0] == "X" for name in names) and (len(names) > 1 or abs(total[names[0]]) != 1):
            raise self._fault(form, "an input can only be compared with a number")
        return total

    def _sum(self, term: Any, within: _Expression) -> _Sum:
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

    def _all_of(self, parts: list[_Dnf], form: _Expression) -> _Dnf:
        count = prod(map(len, parts))
        longest = sum(max(map(len, part)) for part in parts)
        if count > _MOST_DISJUNCTS or count * longest > _MOST_CELLS // 8:
            raise self._fault(
                form, f"this expands to too many disjuncts (at most {_MOST_DISJUNCTS:,})"
            )
        return [[total for disjunct in dnf for total in disjunct] for dnf in product(*parts)]

    def _grouped(self, common: list[_Sum], choices: _Dnf) -> list[BoxProperty]:
        shared, shared_constraints = self._separated(common)
        groups: dict[frozenset[tuple[tuple[int, int], float]], _Dnf] = defaultdict(list)
        for disjunct in choices:
            ends, constraints = self._separated(disjunct)
            groups[frozenset(ends.items())].append(shared_constraints + constraints or [{}])
            cells = len(groups) * self.counts["X"] + len(choices) * len(shared_constraints)
            if cells > _MOST_CELLS // 8:
                raise StandoffError("It has too many boxes and disjuncts. Split the property.")
        boxes = []
        for own, dnf in groups.items():
            box = np.full((2, self.counts["X"]), inf)  # minus the low end, and the high end
            for place, end in (*shared.items(), *own):
                box[place] = min(box[place], end)
            if not np.isfinite(box).all():
                side, k = np.argwhere(np.isinf(box))[0]
                raise StandoffError(f"X_{k} has no {('lower', 'upper')[side]} bound. Assert one.")
            constraints = [constraint for disjunct in dnf for constraint in disjunct]
            matrix = sparse.dok_array((len(constraints), self.counts["Y"]))
            for row, constraint in enumerate(constraints):
                for name in filter(None, constraint):
                    matrix[row, int(name[2:])] = constraint[name]
            constants = np.array([constraint.get("", 0.0) for constraint in constraints])
            if (-box[0] <= box[1]).all():
                sizes = [*map(len, dnf)]
                boxes.append(BoxProperty(-box[0], box[1], matrix.tocsr(), constants, sizes))
        return boxes

    def _separated(self, disjunct: list[_Sum]) -> tuple[dict[tuple[int, int], float], list[_Sum]]:
        """Return a disjunct's bounds on the inputs, and its constraints on the outputs."""
        ends: dict[tuple[int, int], float] = {}
        constraints = []
        for total in disjunct:
            name = next(filter(None, total), "")
            if name.startswith("X"):
                place = int(total[name] > 0), int(name[2:])
                ends[place] = min(ends.get(place, inf), -total.get("", 0.0))
            else:
                constraints.append(total)
        return ends, constraints

    def _fault(self, where: _Expression | int, what: str) -> StandoffError:
        start = where if isinstance(where, int) else where.start
        line = len((self.text[:start] + ".").splitlines())
        return StandoffError(f"Line {line:,}: {what}. Mend it, or export the property again.")


def _added(terms: list[tuple[_Sum, float]]) -> _Sum:
    total: _Sum = {}
    for part, factor in terms:
        for name, value in part.items():
            total[name] = total.get(name, 0.0) + factor * value
    return total
