"""What the points, commas and spaces in a file's numbers mean. 1,234 alone has two meanings."""

import re
from dataclasses import dataclass

from standoff._core.errors import StandoffError
from standoff._io.cells import StoredNumber

_SIGN = r"\s*[-+\u2212]?[1-9]\d{0,2}"
_MAYBE_THOUSANDS = re.compile(_SIGN + r"[.,]\d{3}\s*")


@dataclass(frozen=True)
class Grouping:
    """One way to set thousands apart."""

    separator: str  # as a pattern
    decimal: str  # the marks that may follow

    def removed(self, cell: str) -> str:
        """Return a number that is grouped this way without its separators, and any other as is."""
        grouped = rf"{_SIGN}({self.separator}\d{{3}})+([{self.decimal}]\d*)?\s*"
        if type(cell) is StoredNumber or not re.fullmatch(grouped, cell):
            return cell
        return re.sub(self.separator, "", cell)


_GROUPINGS = (
    Grouping(",", "."),
    Grouping(r"\.", ","),
    Grouping("[ \xa0\u2009\u202f'\u2019]", ".,"),
)


def grouping_of(cell: str) -> Grouping | None:
    """Return the grouping that a cell shows beyond doubt, as 1,234.5 and 1.234.567 do."""
    if _MAYBE_THOUSANDS.fullmatch(cell):
        return None
    return next((way for way in _GROUPINGS if way.removed(cell) != cell), None)


def ungrouped(cell: str) -> str:
    return cell if (way := grouping_of(cell)) is None else way.removed(cell)


class DecimalMarks:
    """Watches a whole file, which must use one decimal mark and show that it is one."""

    def __init__(self, separator: str | None) -> None:
        self._separator = separator  # between cells; None unless the file is text
        self._examples: dict[str, str] = {}
        self._surely_decimal: set[str] = set()

    def settle(self, way: Grouping, cell: str, place: str) -> None:
        """Take the decimal mark that goes with a grouping."""
        if len(way.decimal) == 1:
            self._examples[way.decimal] = f"{cell!r} on {place.lower()}"
            self._surely_decimal.add(way.decimal)

    def note(self, cells: list[str], joined: str, line: int) -> None:
        for mark in ".,":
            if mark in joined and mark not in self._surely_decimal:
                marked = [c for c in cells if mark in c and type(c) is not StoredNumber]
                if marked and mark not in self._examples:
                    place = "row" if self._separator is None else "line"
                    self._examples[mark] = f"{marked[0]!r} on {place} {line:,}"
                if not all(map(_MAYBE_THOUSANDS.fullmatch, marked)):
                    self._surely_decimal.add(mark)

    def check(self) -> None:
        advice = "Save it with commas between cells, decimal points and no thousands separators."
        if self._separator is None:
            advice = "Store those cells as numbers, not as text."
        if len(self._examples) == 2:
            raise StandoffError(f"It has both {' and '.join(self._examples.values())}. {advice}")
        for mark, example in self._examples.items():
            # Semicolons come from the countries where a point groups thousands. So may the text in
            # a workbook, where a number that its spreadsheet understood would be stored as one.
            if mark not in self._surely_decimal and (mark == "," or self._separator in (";", None)):
                raise StandoffError(f"The mark in {example} may be decimal or thousands. {advice}")
