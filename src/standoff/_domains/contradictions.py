"""Telling rules that no row could obey from rows that happen to break them."""

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.formulas import rule_in_words
from standoff._core.threat import Threat
from standoff._domains.rules import Rules
from standoff._domains.space import Space
from standoff._domains.table import sampled

_ROWS_TRIED = 256


def require_consistent(threat: Threat, space: Space, rules: Rules) -> None:
    """Raise if the linear rules, with the bounds, leave no point. Name a minimal set of them."""
    if (relations := rules.relations) is None:
        return
    relations = relations.only(np.isfinite(relations.limit))
    rows = space.values(sampled(np.arange(len(space)), _ROWS_TRIED))
    obey = ~(relations.excess(rows, relations.limit) != 0).any(axis=1) & ~relations.sums(rows)[
        2
    ].any(axis=1)
    if (obey & ((rows >= rules.low) & (rows <= rules.high)).all(axis=1)).any():
        return
    from scipy.optimize import milp

    used = relations.matrix.any(axis=0)

    def contradict(places: list[int], is_bounded: bool = True) -> bool:
        own = relations.only(
            np.isin(relations.places, places) | ((relations.places < 0) & is_bounded)
        )
        answer = milp(
            np.zeros(used.sum()),
            integrality=rules.integer[used] * is_bounded,
            bounds=(rules.low[used], rules.high[used]) if is_bounded else (-np.inf, np.inf),
            constraints=(own.matrix[:, used], -np.inf, own.limit),
            options={"time_limit": 1},
        )
        return bool(answer.status == 2)

    places = np.unique(relations.places[relations.places >= 0]).tolist()
    if not (places and contradict(places)):
        return
    for place in places.copy():  # the deletion filter of Chinneck and Dravnieks (1991)
        if len(rest := [other for other in places if other != place]) and contradict(rest):
            places = rest
    named = "; and ".join(rule_in_words(place, threat.rules[place]) for place in places)
    others = "each other" if contradict(places, False) else "the bounds or the whole numbers"
    raise StandoffError(
        f"These rules contradict {others}, so no row can obey them: {named}. Mend one."
    )
