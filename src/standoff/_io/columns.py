"""Which columns of a table are meant."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence

from standoff._core.errors import StandoffError, listing, suggestion
from standoff._io.cells import Row
from standoff._io.formulas import unguarded
from standoff._io.layout import Layout

_WHOLE_WITH_COMMA = re.compile(r"^([-+]?\d+),0{1,2}$")


def column_position(label: str, layout: Layout) -> int:
    """Find a column by its name, or by its position from 1 or back from -1."""
    if layout.names and (position := named(label, layout.names)) is not None:
        return position
    if re.fullmatch(r"-?\d{1,9}", label) and 1 <= abs(int(label)) <= layout.width:
        return int(label) - 1 if int(label) > 0 else layout.width + int(label)
    advice = f"With no header, give its position: 1 to {layout.width}, or -1 for the last."
    raise StandoffError(
        f"It has no column {label!r}. {suggestion(label, layout.names) if layout.names else advice}"
    )


def named(name: str, names: list[str]) -> int | None:
    """Find a column by its exact name, or else whatever its letter case and spacing."""
    if name in names:
        return names.index(name)
    # LightGBM keeps its names with `_` for each space.
    words = [unguarded(text).lower().replace("_", " ").split() for text in (*names, name)]
    near = [k for k in range(len(names)) if words[k] == words[-1]]
    return near[0] if len(near) == 1 else None


def label_in(row: Row, position: int, layout: Layout) -> str:
    line, cells = row
    if position >= len(cells) or (label := cells[position].strip()) in ("", "?"):
        raise StandoffError(
            f"{layout.place(line, position)} has no label. Fill it in, or remove the row."
        )
    return _WHOLE_WITH_COMMA.sub(r"\1", label)


def feature_columns(
    layout: Layout, label_at: int | None, wanted: Sequence[str] | None, width: int | None
) -> tuple[list[int], list[str] | None]:
    """Return the positions and names of the columns for a model with these names and width."""
    header = layout.names
    # A column with no name is a margin, or the row numbers that pandas and R write.
    positions = [k for k in range(layout.width) if k != label_at and (not header or header[k])]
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
    found = [named(name, names) for name in wanted]
    # One column cannot stand for two, such as `t` and `T`. Only its exact name keeps it.
    claims = Counter(found)
    found = [
        k if k is None or claims[k] == 1 or names[k] == name else None
        for name, k in zip(wanted, found, strict=True)
    ]
    spare = [names[k] for k in sorted(set(range(len(names))).difference(found))]
    if absent := [name for name, k in zip(wanted, found, strict=True) if k is None]:
        others = f" Its other columns are {listing(spare)}." if spare else ""
        raise StandoffError(
            f"The model needs the column {listing(absent)}. Add or rename it, and do not give it "
            f"as the label.{others}"
        )
    if spare:
        advice = " If one holds the labels, name it with --label." if label_at is None else ""
        warnings.warn(f"The model does not use the column {listing(spare)}.{advice}", stacklevel=2)
    return [positions[k] for k in found if k is not None], list(wanted)
