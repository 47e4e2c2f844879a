"""A user's labels, columns and cells as the page spells them."""

from typing import Any

import pandas as pd

from standoff._core.errors import plain
from standoff._core.inert import inert


def name(value: Any, longest: int = 60) -> str:
    """Spell a label, a column or a cell on one line. A long one keeps both its ends."""
    if value is None or pd.isna(value) is True:
        return "(missing)"
    text = str(plain(value))
    if len(text) > longest:
        text = f"{text[: longest * 2 // 3]}…{text[-(longest // 3) :]}"
    return inert(text) if text.strip() else repr(text)
