"""The former path of `search.py`, which `_run/table_attack.py` imports."""

from standoff._families.blackbox.search import Found, cells_per_row, search

__all__ = ["Found", "cells_per_row", "search"]
