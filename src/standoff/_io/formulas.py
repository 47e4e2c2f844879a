"""Text that a spreadsheet would run as a formula, if it found it in a CSV file."""

import re
from typing import Any

# A plain number is safe.
_FORMULA = re.compile(r"(?![+-]?\d*\.?\d+\Z)(\s*[=+\-@]|[\t\r])")


def guarded(cell: Any) -> Any:
    """Put an apostrophe before such text."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text
