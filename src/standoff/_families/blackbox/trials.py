"""The former path of `queries.py`, which `_run/oracle.py` imports."""

from standoff._families.blackbox.queries import ranks

__all__ = ["ranks"]
