"""The text of a threat's `rules`, parsed into sums and products of columns. Nothing is evaluated.

A rule compares linear expressions, as in `paid + fee <= 0.9 * limit`, or sets one column to a
product or a quotient of them, as in `ratio == (debt + rent) / income`. Numbers are kept as the
exact decimals that were written.
"""

import ast
import re
import warnings
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from keyword import iskeyword
from typing import Any, NamedTuple, NoReturn

from standoff._core.errors import StandoffError

MOST_RULES, _MOST_CHARACTERS = 100, 5000
_QUOTED = re.compile(r"`[^`]*`")
_ONE = ""  # in place of a column's name: the constant term

Sum = dict[str, Fraction]  # the coefficient of each column


class Factor(NamedTuple):
    terms: Sum
    constant: Fraction
    divides: bool = False


class Comparison(NamedTuple):
    """`terms @ x <= limit`, or `==`."""

    terms: Sum
    limit: Fraction
    is_equation: bool


class Derivation(NamedTuple):
    """`column` is the product of the factors, taken from the left."""

    column: str
    factors: list[Factor]


def rule_in_words(place: int, text: str) -> str:
    return f"rule {place + 1}, {text[:80] + '...' * (len(text) > 80)!r}"


@lru_cache(4 * MOST_RULES)
def parsed(place: int, text: str) -> list[Comparison] | Derivation:
    """Parse the rule at this place in the list. A chain such as `0 <= a <= b` gives several."""
    return _Parser(place, text).rule()


def respelled(place: int, text: str, spelled: Callable[[str], str]) -> str:
    """Return a rule with each column's name replaced."""
    (parser := _Parser(place, text)).rule()
    code = text.encode()
    for start, end, name in sorted(parser.names, reverse=True):
        if (new := spelled(name)) != name:
            quoted = new if new.isidentifier() and not iskeyword(new) else f"`{new}`"
            code = code[:start] + quoted.encode() + code[end:]
    return code.decode()


class _Parser:
    def __init__(self, place: int, text: str) -> None:
        self.place, self.text = place, text
        self.names: list[tuple[int, Any, str]] = []  # each after its start and end, in bytes
        # A quoted name becomes an identifier of its length, so that places in the text stay true.
        self.source = _QUOTED.sub(lambda name: "_" * len(name[0].encode()), text)
        self.source = re.sub(r"[\t\r\n]", " ", self.source)

    def rule(self) -> list[Comparison] | Derivation:
        if len(self.text) > _MOST_CHARACTERS:
            self._refuse(f"is over {_MOST_CHARACTERS:,} characters long. Split it")
        if "#" in self.source:
            self._refuse("holds a #. Put a name that has one in `backticks`")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self.source, mode="eval").body
            if not isinstance(tree, ast.Compare):
                self._refuse("is not one comparison. Join two sides with <=, >= or ==")
            sides = [self._product(side) for side in (tree.left, *tree.comparators)]
        except (SyntaxError, ValueError) as error:
            at = f" at character {offset}" if (offset := getattr(error, "offset", 0)) else ""
            self._refuse(
                f"cannot be read{at}. Write <=, >= or ==, write * for a product, and put a name "
                "with spaces or signs in `backticks`"
            )
        except (RecursionError, MemoryError):
            self._refuse("has too many terms or brackets. Split it")
        if not all(isinstance(sign, ast.LtE | ast.GtE | ast.Eq) for sign in tree.ops):
            self._refuse("may compare only by <=, >= or ==. For whole numbers, a < b is a + 1 <= b")
        if any(len(side) > 1 for side in sides):
            return self._derivation(tree, sides)
        pairs = zip(sides, tree.ops, sides[1:], strict=False)
        return [self._comparison(left[0][0], sign, right[0][0]) for left, sign, right in pairs]

    def _comparison(self, left: Sum, sign: ast.cmpop, right: Sum) -> Comparison:
        left, right = (right, left) if isinstance(sign, ast.GtE) else (left, right)
        terms, constant, _ = self._factor(_added(left, right, -1), False)
        if not terms:
            self._refuse("says nothing about any column. Drop it")
        return Comparison(terms, -constant, isinstance(sign, ast.Eq))

    def _derivation(self, tree: ast.Compare, sides: list[list[tuple[Sum, bool]]]) -> Derivation:
        lone, formula = min(sides, key=len), max(sides, key=len)
        is_column = len(lone) == 1 and [*lone[0][0].values()] == [1] and _ONE not in lone[0][0]
        if not (is_column and len(sides) == 2 and isinstance(tree.ops[0], ast.Eq)):
            self._refuse(
                "is not linear. Multiply it out, as in debt <= 0.4 * income, or set one column to "
                "the formula, as in ratio == debt / income"
            )
        return Derivation(next(iter(lone[0][0])), [self._factor(*each) for each in formula])

    def _factor(self, terms: Sum, divides: bool) -> Factor:
        if not all(value == 0 or 1e-50 < abs(value) < 1e50 for value in terms.values()):
            self._refuse("holds a number outside 1e-50 to 1e50. Change its units")
        columns = {name: value for name, value in terms.items() if name != _ONE and value}
        return Factor(columns, terms.get(_ONE, Fraction(0)), divides)

    def _product(self, node: ast.expr) -> list[tuple[Sum, bool]]:
        """Return sums to multiply, each with whether it divides instead. The first never does."""
        match node:
            case ast.Name():
                if not (name := self._spelled(node).strip("`")):
                    self._refuse("has a pair of backticks with no name between them")
                self.names.append((node.col_offset, node.end_col_offset, name))
                return [({name: Fraction(1)}, False)]
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e50:  # True is 1
                return [({_ONE: Fraction(repr(+value))}, False)]
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                sign = -1 if isinstance(node.op, ast.USub) else 1
                return _scaled(self._product(node.operand), Fraction(sign))
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                left, right = self._product(node.left), self._product(node.right)
                if len(left) == len(right) == 1:
                    sign = -1 if isinstance(node.op, ast.Sub) else 1
                    return [(_added(left[0][0], right[0][0], sign), False)]
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                left, right = self._product(node.left), self._product(node.right)
                return self._multiplied(left, right, isinstance(node.op, ast.Div))
        self._refuse(
            f"has {self._spelled(node)[:40]!r}, which is not supported. A rule takes columns, "
            "numbers, +, -, * and /, and no sum of products. Put an odd name in `backticks`"
        )

    def _multiplied(
        self, left: list[tuple[Sum, bool]], right: list[tuple[Sum, bool]], divides: bool
    ) -> list[tuple[Sum, bool]]:
        if (number := _number(right)) is not None:
            if divides and number == 0:
                self._refuse("divides by 0")
            return _scaled(left, 1 / number if divides else number)
        if (number := _number(left)) is not None and not divides:
            return _scaled(right, number)
        return [*left, *((terms, own != divides) for terms, own in right)]

    def _spelled(self, node: ast.expr) -> str:
        return self.text.encode()[node.col_offset : node.end_col_offset].decode()

    def _refuse(self, cause: str) -> NoReturn:
        raise StandoffError(f"The {rule_in_words(self.place, self.text)}, {cause}.") from None


def _added(left: Sum, right: Sum, sign: int) -> Sum:
    return left | {name: left.get(name, 0) + sign * value for name, value in right.items()}


def _number(product: list[tuple[Sum, bool]]) -> Fraction | None:
    return product[0][0][_ONE] if len(product) == 1 and [*product[0][0]] == [_ONE] else None


def _scaled(product: list[tuple[Sum, bool]], factor: Fraction) -> list[tuple[Sum, bool]]:
    return [({name: value * factor for name, value in product[0][0].items()}, False), *product[1:]]
