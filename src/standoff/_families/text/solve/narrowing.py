"""The former path of `radius_search.py`, which `_run/text_attack.py` imports."""

from standoff._families.text.solve.radius_search import GRACE

__all__ = ["GRACE"]
