"""Refusing the parts of a threat that would do nothing.

Whoever gives such an option believes in a threat other than the one that would be measured.
"""

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.threat import COSTS, Threat
from standoff._domains.axes import category_numbers
from standoff._domains.columns import ColumnRules
from standoff._domains.space import Space


def require_effect(threat: Threat, space: Space) -> None:
    """Raise unless each option, as the caller gave it, bears on some column of this table."""
    table, columns = space.table, ColumnRules(threat, space.table.all_columns)
    everyone, moves = np.arange(len(table.all_columns)), ~columns.listed["frozen"]
    choices = np.isin(everyone, [choice.position for choice in space.choices])
    numbers = np.isin(everyone, table.numeric) & (columns.uses == 0)
    worded = ~np.isin(everyone, table.numeric)
    blanks = np.isin(everyone, table.numeric[space.nullable]) & numbers
    for choice in space.choices:
        worded[choice.position] = category_numbers(choice) is None
        blanks[choice.position] = choice.missing.any()
    named = {
        rule: np.isin(everyone, columns.named(getattr(threat, rule), rule))
        for rule in ("bounds", "step", *COSTS)
    }
    columns.refuse(
        named["bounds"] & worded & np.isfinite([columns.low, columns.high]).any(axis=0),
        "holds text, so bounds would do nothing. To keep it from changing, list it in frozen.",
    )
    _require_scale_on_numbers(threat, columns, numbers, table.is_bool)
    stepping = numbers & ~table.is_bool & moves & ~columns.listed["integer"]
    stepping &= ~columns.follows(table.numeric)
    columns.refuse(
        named["step"] & ~stepping,
        "is frozen, integer, set by another rule or no number, so step would do nothing.",
    )
    if (threat.integer is True or threat.step is not None) and not stepping.any():
        raise StandoffError(
            f"{'integer' if threat.step is None else 'step'} would do nothing, since every column "
            "is frozen, a category, or whole already. Drop it."
        )
    swaps = choices | (columns.uses > 0) | (numbers & table.is_bool) | columns.is_category
    columns.refuse(
        named["cost"] & numbers & ~swaps,
        "holds numbers, and cost is for categories. To weigh its changes, use scale.",
    )
    missing = named["missing"] & (columns.missing < np.inf)
    frozen = columns.stated_frozen
    columns.refuse((named["cost"] | missing) & frozen, "is frozen, so a cost would do nothing.")
    listed = np.isin(everyone, [*columns.allowed, *columns.ordered])
    columns.refuse(listed & frozen, "is frozen, so a list of its values would do nothing.")
    columns.refuse(missing & (columns.uses > 0), "is in a one_hot group, which holds no blank.")
    columns.refuse(
        (named["cost"] | missing) & ~(swaps | numbers),
        "cannot change, since standoff does not know its categories. Give it no cost.",
    )
    if isinstance(threat.cost, float) and threat.cost != 1 and not (swaps & moves).any():
        raise StandoffError(
            "cost would do nothing, since no categorical column can change. Drop it. For numbers "
            "use scale, and list columns of 0 and 1 that form one category in one_hot."
        )
    if isinstance(threat.missing, float) and 1 != threat.missing < np.inf:  # noqa: SIM102
        if not (blanks & moves).any():
            raise StandoffError(
                "missing would do nothing, since no column that can change has a blank in X. Drop "
                "it, or name the columns that may be blanked, as in missing={'income': 2}."
            )
    _require_only_moves(columns, space)
    if threat.norm == "l0":
        _require_counts(columns, table.is_bool & numbers & moves)


def _require_only_moves(columns: ColumnRules, space: Space) -> None:
    """A column of `only` that has nowhere to go would make every row safe."""
    everyone = np.arange(len(columns.names))
    named = np.isin(everyone, columns.only)
    has_one_value = np.isin(everyone, [c.position for c in space.choices if len(c.values) == 1])
    columns.refuse(
        named & has_one_value & ~columns.is_linked,
        "is in only, but no other value is known for it. List its values in allowed.",
    )
    for group in columns.groups:
        columns.refuse(
            named & np.isin(everyone, group) & (named[group].sum() == 1),
            "cannot change without another column of its one_hot group. List them all in only.",
        )


def _require_scale_on_numbers(
    threat: Threat, columns: ColumnRules, numbers: np.ndarray, is_bool: np.ndarray
) -> None:
    if threat.scale is None:
        return
    if threat.norm == "l0":
        raise StandoffError(
            'scale would do nothing, since the norm "l0" counts the columns that change, by any '
            "amount. Drop it, or choose another norm."
        )
    if isinstance(threat.scale, dict | tuple):
        scaled = columns.scale != 1
        columns.refuse(
            scaled & ~numbers,
            "holds categories, so scale would do nothing. To weigh a change of category, give "
            "cost, as in cost={'job': 4}.",
        )
        columns.refuse(
            scaled & is_bool & (columns.cost != 1), "has both a scale and a cost. Keep the cost."
        )
    elif threat.scale != 1 and not (numbers & ~is_bool).any():
        raise StandoffError(
            "scale would do nothing, since every column is a category or a bool. Use cost."
        )


def _require_counts(columns: ColumnRules, is_bool: np.ndarray) -> None:
    for name, costs in (("cost", columns.cost), ("missing", columns.missing)):
        if (costs != np.floor(costs)).any():
            raise StandoffError(
                f'{name} must be whole under the norm "l0", where it counts as so many columns.'
            )
    columns.refuse(
        is_bool & (columns.cost != 1),
        'is a bool, which the norm "l0" counts as one column. Give cost for the others, by name.',
    )
