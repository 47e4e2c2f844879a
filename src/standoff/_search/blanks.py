"""Blank numbers, for the forms whose solvers cannot fill or blank one.

A change that fills or blanks a number costs at least `Rules.least_fill_cost`. So a bound that is
proven with every blank fixed holds up to that cost. Its proof ends with one more weight: the bound
as it was proven.
"""

from typing import Any

import numpy as np


def fills_blanks(form: Any) -> bool:
    """Say whether the form's solver, or that of each of its members, fills and blanks numbers."""
    members = getattr(form, "members", {0: form}).values()
    return all(member.method in ("linear", "trees") for member in members)


def keeps_blanks_fixed(form: Any, rules: Any) -> bool:
    return bool(rules.least_fill_cost < np.inf) and not fills_blanks(form)
