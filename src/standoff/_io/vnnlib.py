"""Properties in the VNN-LIB format of the VNN-COMP competitions.

A file declares inputs `X_i` and outputs `Y_j`, and asserts what a counterexample looks like. The
assertions are expanded to disjunctive normal form, and the disjuncts are grouped by input box.
Numbers are read as the fractions that they spell, and all arithmetic on them is exact.
"""

import re
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise, product
from math import inf, prod
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.box_property import BoxProperty, Constraint, Exact, Sum
from standoff._core.errors import StandoffError
from standoff._io.reading import FilePath, read_bytes, reading

_MOST_BYTES, _MOST_NESTING, _MOST_DISJUNCTS, _MOST_CELLS = 64 << 20, 64, 100_000, 1 << 26

# An assert of a plain bound, as most of a file is; a comment, a bracket, a string, a quoted symbol,
# any other word; or a quote that is never closed.
_BOUND = r"\(assert \(([<>])= (X_\d+) (-?\d{1,99}\.?\d{0,99}(?:e-\d\d?)?)\)\)"
_TOKEN = re.compile(_BOUND + r"""|;[^\r\n]*|[()]|"[^"]*"|\|[^|]*\||[^\s();"|]+|["|]""")
_VARIABLE = re.compile(r"([XY])_(0|[1-9]\d{0,8})")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_MOST_DIGITS = 1200  # a float64 has no more, written out in full

_Dnf = list[list[Constraint]]  # in disjunctive normal form
_Ends = dict[tuple[int, int], tuple[Exact, bool]]


class _Expression(list[Any]):
    start = 0  # in the text
    bound: tuple[str, ...] = ()  # the groups of `_BOUND`, if it is one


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
        self.ends: _Ends = {}  # of the plain bounds

    def boxes(self) -> list[BoxProperty]:
        common: list[Constraint] = []
        choices: _Dnf = [[]]
        is_asked = False
        for form in self._expressions():
            command = form[0] if form else None
            if command == "exit":
                break
            if command == "assert" and is_asked:
                raise self._fault(form, "an assert after (check-sat) starts a second query")
            is_asked |= command == "check-sat"
            if form.bound:
                sign, name, number = form.bound
                end = Decimal(number) if sign == "<" else Decimal(number).copy_negate()
                _tighten(self.ends, (int(sign == "<"), int(name[2:])), (Fraction(end), True))
            elif command == "declare-const":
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
            if match[1]:
                if unclosed:
                    raise self._fault(unclosed[0], "this bracket is never closed")
                form = _Expression(["assert"])
                form.start, form.bound = match.start(), match.groups()
                if match[2] not in self.declared:
                    self._sum(match[2], form)  # refuses it
                yield form
            elif token == "(":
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

    def _condition(self, form: Any, within: _Expression, is_negated: bool = False) -> _Dnf:
        operator = form[0] if isinstance(form, _Expression) and len(form) > 1 else None
        if operator == "not" and len(form) == 2:
            return self._condition(form[1], form, not is_negated)
        if operator in ("and", "or"):
            parts = [self._condition(part, form, is_negated) for part in form[1:]]
        elif operator in ("<=", ">=", "<", ">", "=") and len(form) > 2:
            sides = [self._sum(term, form) for term in form[1:]]
            pairs = list(pairwise(sides[::-1] if (operator[0] == ">") != is_negated else sides))
            pairs += [pair[::-1] for pair in pairs if operator == "="]
            relation = operator.replace(">", "<")
            relation = relation if not is_negated else "<=" if relation == "<" else "<"
            parts = [self._compared(*pair, relation, form) for pair in pairs]
        else:
            place = form if isinstance(form, _Expression) else within
            raise self._fault(place, "expected and, or, not, or a comparison such as (<= A B)")
        if len(parts) == 1 or (operator == "or") != is_negated:
            return [disjunct for part in parts for disjunct in part]
        return self._all_of(parts, form)

    def _compared(self, lesser: Sum, greater: Sum, relation: str, form: _Expression) -> _Dnf:
        terms = self._added([lesser, {name: -value for name, value in greater.items()}], form)
        if not any(terms):
            constant = terms.get("", 0)
            return [[]] if constant < 0 or (constant == 0 and relation != "<") else []
        if len(terms) - ("" in terms) == 1 and (name := max(terms))[0] == "X":
            if (size := max(terms[name], -terms[name])) != 1:
                terms = self._scaled(terms, Fraction(1, size), form)
        elif any(-1e-300 < value < 1e-300 for value in terms.values()):
            raise self._fault(form, "a number is too small")  # to round with a relative error
        return [[Constraint(terms, relation)]]

    def _sum(self, term: Any, within: _Expression) -> Sum:
        if isinstance(term, str):
            if term in self.declared:
                return {term: 1}
            if not (number := _NUMBER.fullmatch(term)):
                raise self._fault(within, f"{term[:20]!r} is neither a number nor a declared name")
            if len(term) > _MOST_DIGITS or (number[2] and abs(int(number[2][1:])) > _MOST_DIGITS):
                raise self._fault(within, "a number is too large or too long")
            return {"": Fraction(Decimal(term))}
        parts = [self._sum(part, term) for part in term[1:]]
        if parts and term[0] in ("+", "-"):
            kept = len(parts) if term[0] == "+" else int(len(parts) > 1)
            return self._added(
                parts[:kept] + [self._scaled(p, -1, term) for p in parts[kept:]], term
            )
        if term[:1] == ["*"]:
            parts.sort(key=any, reverse=True)  # any factor with a variable comes first
        if term[:1] in (["*"], ["/"]) and len(parts) > (term[0] == "/"):
            total = parts[0]
            for part in parts[1:]:
                if any(part):
                    break
                if not (factor := part.get("", 0)) and term[0] == "/":
                    raise self._fault(term, "a division by 0")
                total = self._scaled(total, factor if term[0] == "*" else Fraction(1, factor), term)
            else:
                return total
        raise self._fault(term, "expected a number, a name, or a linear sum of them")

    def _scaled(self, part: Sum, factor: Exact, form: _Expression) -> Sum:
        return self._added([{name: factor * value for name, value in part.items()}], form)

    def _added(self, parts: list[Sum], form: _Expression) -> Sum:
        total: Sum = {}
        for part in parts:
            for name, value in part.items():
                total[name] = value = total[name] + value if name in total else value
                above, below = value.numerator.bit_length(), value.denominator.bit_length()
                if above - below > 1022 or below > 8 * _MOST_DIGITS:
                    raise self._fault(form, "a number is too large or too long")
                if not above:
                    del total[name]
        return total

    def _all_of(self, parts: list[_Dnf], form: _Expression) -> _Dnf:
        count = prod(map(len, parts))
        longest = sum(max(map(len, part), default=0) for part in parts)
        if count > _MOST_DISJUNCTS or count * longest > _MOST_CELLS // 8:
            raise self._fault(
                form, f"this expands to too many disjuncts (at most {_MOST_DISJUNCTS:,})"
            )
        return [[total for disjunct in dnf for total in disjunct] for dnf in product(*parts)]

    def _grouped(self, common: list[Constraint], choices: _Dnf) -> list[BoxProperty]:
        shared, shared_constraints = _separated(common, self.ends)
        shared = self.ends | shared
        groups: dict[frozenset[Any], list[Constraint]] = defaultdict(list)
        sizes: dict[frozenset[Any], list[int]] = defaultdict(list)
        for disjunct in choices:
            ends, constraints = _separated(disjunct, shared)
            constraints = shared_constraints + constraints or [Constraint({}, "<=")]
            groups[key := frozenset(ends.items())] += constraints
            sizes[key].append(len(constraints))
            cells = len(groups) * self.counts["X"] + len(choices) * len(shared_constraints)
            if cells > _MOST_CELLS // 8:
                raise StandoffError("It has too many boxes and disjuncts. Split the property.")
        inputs, outputs = self.counts["X"], self.counts["Y"]
        letters = {name[:1] for group in groups.values() for c in group for name in c.terms}
        boxes, shared_box = [], _rounded(shared, np.full((2, inputs), inf))
        for key, written in groups.items():
            box, exact = _rounded(dict(key), shared_box.copy()), ChainMap(dict(key), shared)
            if not np.isfinite(box).all():
                side, k = np.argwhere(np.isinf(box))[0]
                raise StandoffError(f"X_{k} has no {('lower', 'upper')[side]} bound. Assert one.")
            # Rounding keeps the order of two ends, so only those that it joins are in doubt.
            doubted = (
                (exact[0, k], exact[1, k]) for k in np.flatnonzero(-box[0] >= box[1]).tolist()
            )
            if any((-low[0], True) > (high[0], low[1] and high[1]) for low, high in doubted):
                continue
            matrix = sparse.dok_array((len(written), outputs + inputs * ("X" in letters)))
            for row, (terms, _) in enumerate(written):
                for name in filter(None, terms):
                    matrix[row, int(name[2:]) + outputs * (name[0] == "X")] = float(terms[name])
            constants = np.array([float(terms.get("", 0)) for terms, _ in written])
            arrays = -box[0], box[1], matrix.tocsr(), constants
            boxes.append(BoxProperty(*arrays, sizes[key], outputs, exact, written))
        return boxes

    def _fault(self, where: _Expression | int, what: str) -> StandoffError:
        start = where if isinstance(where, int) else where.start
        line = len((self.text[:start] + ".").splitlines())
        return StandoffError(f"Line {line:,}: {what}. Mend it, or export the property again.")


def _separated(disjunct: list[Constraint], known: _Ends) -> tuple[_Ends, list[Constraint]]:
    """Return a disjunct's bounds on single inputs that are tighter than known, and the rest."""
    ends: _Ends = {}
    constraints = []
    for constraint in disjunct:
        terms, relation = constraint
        if len(terms) - ("" in terms) == 1 and (name := max(terms))[0] == "X":
            place, end = (int(terms[name] > 0), int(name[2:])), (-terms.get("", 0), relation != "<")
            if place not in known or end < known[place]:
                _tighten(ends, place, end)
        else:
            constraints.append(constraint)
    return ends, constraints


def _tighten(ends: _Ends, place: tuple[int, int], end: tuple[Exact, bool]) -> None:
    ends[place] = min(ends[place], end) if place in ends else end


def _rounded(ends: _Ends, box: np.ndarray) -> np.ndarray:
    """Write ends into a box of floats, which holds minus the low ends, and the high ends."""
    for place, (end, _) in ends.items():
        box[place] = float(end)
    return box
