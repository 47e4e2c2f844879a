"""Where the table is among a file's rows (titles, header, width), and which columns are meant."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, count, islice
from statistics import multimode

from standoff._core.errors import StandoffError, listing, suggestion
from standoff._core.identifiers import identifier
from standoff._io.cells import MISSING, Grid, Row, is_number, unescape_formula, ungrouped

SAMPLED_ROWS = 100
TITLE_ROWS = 10
_FEWEST_TYPICAL_ROWS = 4  # from which to tell what a table's rows look like
_INTEGER_WITH_COMMA = re.compile(r"^([-+]?\d+),0{1,2}$")

_Test = Callable[[str], bool]


@dataclass(frozen=True)
class Layout:
    separator: str | None  # as in the grid
    width: int
    names: list[str] | None  # None where there is no header
    first_line: int  # of the data
    titles: int = 0  # the filled lines above the table

    def line(self, number: int) -> str:
        return f"{'Row' if self.separator is None else 'Line'} {number:,}"

    def column(self, position: int) -> str:
        return f"{position + 1} ({self.names[position]!r})" if self.names else f"{position + 1}"

    def heading(self, position: int) -> str:
        return (self.names and self.names[position]) or f"column {position + 1}"

    def place(self, line: int, position: int) -> str:
        return f"{self.line(line)}, column {self.column(position)}"

    def position(self, label: str) -> int:
        """Find a column by its name, or by its position from 1 or back from -1."""
        if self.names and (position := find_name(label, self.names)) is not None:
            return position
        if re.fullmatch(r"-?\d{1,9}", label) and 1 <= abs(int(label)) <= self.width:
            return int(label) - 1 if int(label) > 0 else self.width + int(label)
        advice = f"With no header, give its position: 1 to {self.width}, or -1 for the last."
        advice = suggestion(label, self.names) if self.names else advice
        raise StandoffError(f"It has no column {label!r}. {advice}")

    def label_in(self, row: Row, position: int) -> str:
        line, cells = row
        if position >= len(cells) or (label := cells[position].strip()) in ("", "?"):
            raise StandoffError(
                f"{self.place(line, position)} has no label. Fill it in, or remove the row."
            )
        return _INTEGER_WITH_COMMA.sub(r"\1", label)

    def length_error(self, line: int, cells: list[str]) -> StandoffError:
        advice = ", and quote any cell that holds the separator" if self.separator else ""
        return StandoffError(
            f"{self.line(line)} has {len(cells):,} cells, but the table has {self.width:,} "
            f"columns. Mend or remove it{advice}."
        )


def find_layout(grid: Grid, names: Sequence[str], is_category: _Test, is_class: _Test) -> Layout:
    """Work out the layout from the first rows.

    Known names mark a header. The model's categories and classes mark data.
    """
    separator = grid.separator
    if grid.names is not None:
        return Layout(separator, len(grid.names), grid.names, 1)
    sample = list(islice(grid.rows(()), SAMPLED_ROWS))
    if not sample:
        raise StandoffError("It is empty. Give a file with at least one row.")
    usual = usual_length(sample)
    typical = [cells for _, cells in sample if len(cells) == usual]
    width = max(k for cells in typical for k, cell in enumerate(cells, 1) if cell.strip())
    sample = [(line, [ungrouped(cell.strip()) for cell in cells]) for line, cells in sample]
    full = [
        k for k, (_, cells) in enumerate(sample) if fits(cells, width) and _is_full(cells, width)
    ]
    # A title can fill most of a narrow table's cells, but it does not hold the names.
    naming = (k for k in full[:TITLE_ROWS] if _holds_all(sample[k][1], names))
    top = next(naming, full[0] if full else 0)
    line, cells = sample[top]
    header = Layout(separator, width, cells[:width], line + 1, top)
    body = [row for _, row in sample[top + 1 :]]
    if _is_header(header, cells[:width], body, names, is_category, is_class):
        _require_titles(header, [sample[k] for k in full if k < top], body)
        return header
    if _may_be_names(cells, body):
        warnings.warn(
            f"{header.line(line)} is read as a row, though it alone holds only whole numbers. If "
            "it is a header, give it names that are not numbers.",
            stacklevel=2,
        )
    # With no header to end the title, any line that may be data is read as data.
    may_be_data = (
        _is_full(cells, width)
        or any(is_number(cell) or is_category(cell) or is_class(cell) for cell in cells if cell)
        or (fits(cells, width) and any(cells[1:]))
        for _, cells in sample
    )
    first = next(compress(count(), may_be_data), top)
    return Layout(separator, width, None, sample[first][0], first)


def guessed_header(line: str) -> str:
    return (
        f"{line} is read as a header. To confirm that, give one of its names to --label or --text."
    )


def fits(cells: list[str], width: int) -> bool:
    """Say whether a row has this many cells, and nothing but separators after them."""
    return len(cells) >= width and not any(map(str.strip, cells[width:]))


def usual_length(sample: list[Row]) -> int:
    """Return the commonest number of cells among rows that hold a number, unless few do."""
    data = [cells for _, cells in sample if any(map(is_number, cells))]
    return commonest(map(len, data if 10 * len(data) >= len(sample) else [c for _, c in sample]))


def commonest(lengths: Iterable[int]) -> int:
    """Return the mode. The greatest wins a tie."""
    return max(multimode(lengths), default=0)


def _is_full(cells: list[str], width: int) -> bool:
    """Tell a row of the table from a title, which a spreadsheet pads with empty cells."""
    return 2 * sum(map(bool, cells)) > width


def _may_be_names(cells: list[str], body: list[list[str]]) -> bool:
    """Say whether distinct integers, such as years, stand above rows that are unlike them."""
    is_integer = [all(map(str.isdigit, row)) for row in (cells, *body)]
    is_alone = is_integer[0] and not any(is_integer[1:]) and len(body) >= _FEWEST_TYPICAL_ROWS
    return is_alone and len(set(cells)) == len(cells) > 1


def _require_titles(layout: Layout, above: list[Row], body: list[list[str]]) -> None:
    """Refuse to skip a line that has numbers just where the rows do, as after a sort."""

    def shape(cells: list[str]) -> list[bool]:
        return [is_number(cell) for cell in cells[: layout.width]]

    for line, cells in above:
        if any(own := shape(cells)) and own in map(shape, body):
            raise StandoffError(
                f"{layout.line(line)} looks like a row of data, but stands above the header. Move "
                "the header to the top, or remove that line."
            )


def _holds_all(cells: list[str], names: Sequence[str]) -> bool:
    wanted = {name.strip().casefold() for name in names if not is_number(name)}
    return bool(wanted) and wanted <= {*map(str.casefold, cells)} and not any(map(is_number, cells))


def _is_header(
    layout: Layout,
    cells: list[str],
    body: list[list[str]],
    names: Sequence[str],
    is_category: _Test,
    is_class: _Test,
) -> bool:
    spelled = {cell.casefold() for cell in cells}
    found = [name for name in names if name.strip().casefold() in spelled]
    if any(not is_number(name) for name in found) or len(found) == len(names) > 1:
        return True
    if "?" in cells:  # It may stand where the row's only number would.
        return False
    numbers = [cell for cell in cells if is_number(cell)]
    if not numbers:
        named = {k for k, cell in enumerate(cells) if cell.lower() not in MISSING}
        numeric = {k for row in body for k, cell in enumerate(row) if is_number(cell)}
        if any(map(is_class, cells)) and not named & numeric:  # a row whose numbers are all blank
            return False
        # A category comes again further down its column. A name does not.
        below = {place for row in body if row[: len(cells)] != cells for place in enumerate(row)}
        new = [k for k in named if (k, cells[k]) not in below and not is_category(cells[k])]
        return bool(new) and 2 * len(new) >= len(named)
    if len(numbers) < 2 or numbers != [str(k) for k in range(len(numbers))]:
        return False
    # pandas names columns 0, 1, 2 when it has no better names. Above fractions, they are names.
    if any(is_number(cell) and re.search("[.,]", cell) for row in body for cell in row):
        return True
    raise StandoffError(
        f"{layout.line(layout.first_line - 1)} counts 0, 1 and so on, so it may be a header or a "
        "row of data. Give the file a header of names that are not numbers."
    )


def find_name(name: str, names: list[str]) -> int | None:
    """Find a column by its exact name, or else whatever its letter case and spacing."""
    if name in names:
        return names.index(name)
    # LightGBM keeps its names with `_` for each space.
    words = [unescape_formula(text).lower().replace("_", " ").split() for text in (*names, name)]
    near = [k for k in range(len(names)) if words[k] == words[-1]]
    # skl2onnx does so for every mark.
    near = near or [
        k for k, own in enumerate(names) if name == identifier(own) or own == identifier(name)
    ]
    return near[0] if len(near) == 1 else None


def feature_columns(
    layout: Layout,
    label_at: int | None,
    id_at: int | None,
    by_at: Sequence[int],
    wanted: Sequence[str] | None,
    width: int | None,
) -> tuple[list[int], list[str] | None]:
    """Return the positions and names of the columns for a model of these names and width.

    The columns of IDs and of groups are left out, unless the model's names or width call for them.
    """
    header = layout.names
    # A column with no name is a margin, or the row numbers that pandas and R write.
    positions = [k for k in range(layout.width) if k != label_at and (not header or header[k])]
    if wanted is None or header is None:
        choices = [[k for k in positions if k not in aside] for aside in ({id_at}, {id_at, *by_at})]
        positions = next((c for c in (*choices, positions) if len(c) == width), choices[0])
    if not positions:
        raise StandoffError("It has no column but the labels. Check the separator between cells.")
    if header is None:
        return positions, list(wanted) if wanted and len(wanted) == len(positions) else None
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise StandoffError(f"It has more than one column named {listing(repeated)}. Rename them.")
    if unnamed := [k + 1 for k, name in enumerate(header) if k and not name and k != label_at]:
        warnings.warn(f"Column {listing(unnamed)} has no name, so it is left out.", stacklevel=2)
    names = [header[k] for k in positions]
    if wanted is None:
        # An export calls columns that have no names x0, x1 and so on, and puts them last.
        if width and names[-width - 1 :] == ["changes", *(f"x{k}" for k in range(width))]:
            return positions[-width:], None
        return positions, names
    found = [find_name(name, names) for name in wanted]
    # One column cannot stand for two, such as `t` and `T`. Only its exact name keeps it.
    claims = Counter(found)
    found = [
        k if k is None or claims[k] == 1 or names[k] == name else None
        for name, k in zip(wanted, found, strict=True)
    ]
    spare = sorted(set(range(len(names))).difference(found))
    unused = [names[k] for k in spare if positions[k] not in (id_at, *by_at)]
    if absent := [name for name, k in zip(wanted, found, strict=True) if k is None]:
        others = f" Its other columns are {listing(unused)}." if unused else ""
        raise StandoffError(
            f"The model needs the column {listing(absent)}. Add or rename it, and do not give it "
            f"as the label.{others}"
        )
    if unused:
        advice = " If one holds the labels, name it with --label." if label_at is None else ""
        warnings.warn(f"The model does not use the column {listing(unused)}.{advice}", stacklevel=2)
    return [positions[k] for k in found if k is not None], list(wanted)
