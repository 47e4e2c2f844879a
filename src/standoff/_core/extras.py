"""Optional libraries, imported on use."""

from importlib import import_module
from typing import Any

from standoff._core.errors import StandoffError


def extra(library: str, name: str) -> Any:
    """Import a library, or say which of the package's extras brings it."""
    try:
        return import_module(library)
    except ImportError:
        raise StandoffError(
            f'This needs {library}. In standoff\'s folder, run: pip install ".[{name}]"'
        ) from None
