"""Adding to `Rules` what ties columns together: links, derived columns and linear rules."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from math import lcm
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.formulas import Derivation, Sum, parsed, rule_in_words
from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._core.threat import Threat
from standoff._domains.axes import category_numbers
from standoff._domains.columns import ColumnRules
from standoff._domains.followers import AGREEMENT, Affine, Formula, SpaceWithFollowers
from standoff._domains.groups import Group
from standoff._domains.links import links_of
from standoff._domains.relations import Relations
from standoff._domains.rules import Costs, Rules
from standoff._domains.space import Space
from standoff._domains.table import batches


def coupled(threat: Threat, space: Space, rules: Rules) -> tuple[Space, Rules]:
    """Return the space and the rules, with a group of coordinates for each link."""
    if not (threat.linked or threat.allowed or threat.ordered or threat.rules):
        return space, rules
    columns = ColumnRules(threat, space.table.all_columns)
    _refuse_rules_on_derived(columns, space)
    links = links_of(threat, space, columns)
    for _, group in links:
        rules = _with_group(rules, group)
    linked = SpaceWithFollowers(space, [link for link, _ in links], [])
    if threat.rules:
        relations = _Statement(threat, linked, rules, columns).relations()
        linked.formulas.extend(relations.formulas)
        rules = replace(rules, relations=relations)
    return linked if links or linked.formulas else space, rules


def _with_group(rules: Rules, group: Group) -> Rules:
    def longer(values: np.ndarray, value: Any) -> np.ndarray:
        return np.append(values, np.broadcast_to(value, len(group.members)))

    least, blank = np.inf, np.zeros(len(group.members), bool)
    for axis in group.axes:
        values = np.unique(axis.values[~np.isnan(axis.values)])
        steps = np.diff(values) / (
            np.maximum(abs(values[:-1]), abs(values[1:])) if axis.is_relative else 1
        )
        least = min(least, axis.cost * (steps.min(initial=1e50) if axis.by_distance else 1.0))
        least = min(least, axis.blank_cost) if np.isnan(axis.values).any() else least
        blank |= np.isnan(axis.values)
    moves = any(axis.is_open.any() for axis in group.axes)
    return replace(
        rules,
        low=longer(rules.low, 0.0),
        high=longer(rules.high, 1.0),
        scale=longer(rules.scale, 1.0),
        integer=longer(rules.integer, True),
        rises=longer(rules.rises, moves),
        falls=longer(rules.falls, moves),
        groups=(*rules.groups, group),
        costs=Costs(*map(longer, rules.costs, (least, np.inf, blank, 0.0))),
        zero=None if rules.zero is None else longer(rules.zero, np.nan),
    )


def _refuse_rules_on_derived(columns: ColumnRules, space: Space) -> None:
    everyone, derived = np.arange(len(columns.names)), columns.is_derived
    listed = np.isin(everyone, [*columns.allowed, *columns.ordered]) | (columns.uses > 0)
    columns.refuse(
        derived & (columns.stated_frozen | columns.listed["integer"] | columns.is_linked | listed),
        "is derived, so only its formula sets it. It takes bounds, increase_only, decrease_only "
        "and linear rules; put any other limit on its sources.",
    )
    is_number = np.isin(everyone, space.table.numeric) & ~space.table.is_bool
    columns.refuse(
        derived & ~is_number, "is derived, but the model takes it as a category. Use linked."
    )


class _Statement:
    """The threat's rules, stated over the coordinates of a space."""

    def __init__(
        self, threat: Threat, space: SpaceWithFollowers, rules: Rules, columns: ColumnRules
    ) -> None:
        self.threat, self.space, self.rules, self.columns = threat, space, rules, columns

    def relations(self) -> Relations:
        sides, formulas = list[tuple[Affine, int]](), []
        for place, text in enumerate(self.threat.rules):
            if isinstance(rule := parsed(place, text), Derivation):
                formulas.append(self._formula(rule, place))
                sides += self._limits_on_derived(rule.column, place)
                continue
            for terms, limit, is_equation in rule:
                # Whole coefficients are exact as floats, where 0.1 is not.
                factor = lcm(*(value.denominator for value in (*terms.values(), limit)))
                for sign in (1, -1)[: 1 + is_equation]:
                    sides.append((self._side(terms, -limit, place, sign * factor), place))
        shape = len(sides), self.space.width
        return Relations(
            matrix=np.reshape([side.slopes for side, _ in sides], shape),
            limit=np.array([-side.offset for side, _ in sides], float),
            error=np.array([self._error(side) for side, _ in sides], float),
            lifts=np.reshape([side.blanks for side, _ in sides], shape).astype(bool),
            places=np.array([place for _, place in sides], int),
            formulas=tuple(formulas),
        )

    def _side(self, terms: Sum, constant: Fraction, place: int, factor: int) -> Affine:
        """Return a sum that must be at most 0, less the rounding that went into its numbers.

        A member's slope may add several columns up, and the offset the origins of grids.
        """
        side, space = self._sum(terms, constant, place, factor), self.space
        parts = [self._sum({name: own}, Fraction(0), place, factor) for name, own in terms.items()]
        slopes = np.array([part.slopes for part in parts])
        is_rounded = self.rules.grouped & (slopes % 1 != 0).any(axis=0)
        share = 8 * SINGLE if space.table.has_single else (len(parts) + 4) * 4 * DOUBLE
        origins = (
            sum(abs(part.offset) for part in parts if part.offset % 1)
            * (len(parts) + 4)
            * 4
            * DOUBLE
        )
        return side._replace(
            slopes=side.slopes - share * is_rounded * abs(slopes).sum(axis=0),
            offset=side.offset - origins,
        )

    def _limits_on_derived(self, name: str, place: int) -> Iterator[tuple[Affine, int]]:
        columns, k = self.columns, self.columns.in_rule(name, place)
        for sign, end, way in (
            (1, columns.high[k], "decrease_only"),
            (-1, columns.low[k], "increase_only"),
        ):
            side = self._sum({name: Fraction(sign)}, Fraction(0), place)
            if np.isfinite(end):
                yield side._replace(offset=-sign * end), ~k
            if columns.listed[way][k]:
                yield side._replace(offset=np.inf), ~k

    def _error(self, side: Affine) -> float:
        """A plain comparison of two numbers needs no tolerance. Sums round, as do witnesses."""
        space, used = self.space, np.flatnonzero(side.slopes)
        is_derived = self.columns.is_derived[space.positions[used]].any()
        is_pair = len(used) == 2 and side.offset == 0 and len({*abs(side.slopes[used])}) == 1
        is_whole = self.rules.integer[used].all() and not (side.slopes[used] % 1).any()
        if is_pair and abs(side.slopes[used[0]]) == 1 and not is_derived:
            return 0.0
        error = (len(used) + 4) * 2 * DOUBLE
        return error + 2 * SINGLE * (space.dtype == np.float32 and not is_whole)

    def _formula(self, rule: Derivation, place: int) -> Formula:
        space, plain = self.space, self.space.plain
        own = np.flatnonzero(plain.positions == self.columns.in_rule(rule.column, place)).tolist()
        factors = tuple(self._sum(terms, constant, place) for terms, constant, _ in rule.factors)
        flag, divides = own[1] if len(own) > 1 else -1, tuple(f.divides for f in rule.factors)
        formula = Formula(own[0], flag, factors, divides, place)
        slack = 2 * SINGLE * (space.dtype == np.float32)
        for index in batches(np.arange(len(space)), space.width):
            points = space.values(index)
            with np.errstate(all="ignore"):
                off = abs(formula.stored(points) / formula.at(points) - 1)
            slack = max(slack, off[off <= 2 * AGREEMENT].max(initial=0.0))
        return formula._replace(slack=slack + 8 * DOUBLE * (slack > 0))

    def _sum(self, terms: Sum, constant: Fraction, place: int, factor: int = 1) -> Affine:
        space, grid = self.space, self.space.grid
        factor = factor if abs(factor) < 1 << 40 else int(np.sign(factor))
        slopes, blanks = np.zeros(space.plain.width), np.zeros(space.plain.width)
        offset = float(constant * factor)
        for name, weight in terms.items():
            k, weight = self.columns.in_rule(name, place), weight * factor
            own = np.flatnonzero(space.plain.positions == k)
            choice = next((c for c in space.choices if c.position == k), None)
            if k in space.table.numeric:
                step, origin = (grid.step[own[0]], grid.origin[own[0]]) if grid else (1.0, 0.0)
                slopes[own[0]] += float(weight) * step
                offset, blanks[own[1:]] = offset + float(weight) * origin, 1
            elif choice is not None and (numbers := category_numbers(choice)) is not None:
                slopes[own] += float(weight) * np.nan_to_num(numbers)
                blanks[own] = choice.missing
            else:
                raise StandoffError(
                    f"The {rule_in_words(place, self.threat.rules[place])}, names the column "
                    f"{name!r}, which holds no numbers. For categories, use linked or allowed."
                )
        return Affine(space.decoding @ slopes, offset, space.decoding @ blanks > 0)
