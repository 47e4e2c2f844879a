"""Ranking words by their pull on a black box, with the queries of many texts.

In each round a few texts judge the leading words, and the field shrinks. With scores, a judge
appends each word and reads its gain. With labels alone, it appends other words until one more would
flip it, and sees which words do. A word's rating rises by how far it beats the judge's mean.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from standoff._families.text.solve.attack import Attack, Plan, Question

_JUDGES = 16  # in a round, unless they have too few queries for the field
_SHRINK = 0.75
_FINALISTS = 12
_SHARE = 0.6  # of a text's queries that may go on the ranking
_OVERHEAD = 16  # queries that a judge spends on finding its brink
_LONGEST_FILLER = 1024


def ranked(
    words: list[str],
    most: int,
    attacks: dict[int, Attack],
    run: Callable[[dict[int, Any]], dict[int, Any]],
    scored: bool,
    random: np.random.Generator,
) -> list[str]:
    """Return the words from the strongest down, having tried at most `most` of them."""
    reserve = {row: attack.left * (1 - _SHARE) for row, attack in attacks.items()}
    purse = sum(attack.left for attack in attacks.values()) * _SHARE
    field = int(min(len(words), most * (4 if scored else 1), purse * (1 - _SHRINK) / 2))
    # The order given is a prior, which any evidence outweighs.
    ratings = -0.2 * np.arange(len(words)) / max(field, 1)
    short_first = sorted(attacks, key=lambda row: len(attacks[row].body))
    while field >= 2:
        order = np.argsort(-ratings, kind="stable")
        spare = {row: int(attacks[row].left - reserve[row]) - _OVERHEAD for row in short_first}
        able = [row for row in short_first if spare[row] >= 8 and not attacks[row].done]
        able = [*random.permutation(able[: 2 * _JUDGES]).tolist(), *able[2 * _JUDGES :]]
        waiting, plans, groups = random.permutation(order[:field]), {}, {}
        for row in able:
            size = min(spare[row], max(field // _JUDGES + 1, 24 if len(able) > 1 else field))
            size = max(size, min(spare[row], field // len(able) + 1))
            dealt, waiting = waiting[:size], waiting[size:]
            group = [k for k in dealt.tolist() if words[k] not in attacks[row].present]
            if len(group) > 1:
                tried, judged = [words[k] for k in group], set(group)
                fillers = [words[k] for k in order[: field + _LONGEST_FILLER] if k not in judged]
                plans[row] = _judge(attacks[row], tried, fillers, scored, random)
                groups[row] = group
            if len(waiting) == 0:
                break
        for row, marks in run(plans).items():
            ratings[groups[row]] += marks - marks.mean()
        field = int(field * _SHRINK) if field > _FINALISTS else 0
    return [words[k] for k in np.argsort(-ratings, kind="stable")]


def _judge(
    attack: Attack, words: list[str], fillers: list[str], scored: bool, random: np.random.Generator
) -> Plan[np.ndarray]:
    """Return a mark from 0 to 1 for each word."""
    if scored:
        leads = yield Question([[word] for word in words], scored=True)
        # A word that got no answer, for lack of time, counts as an average one.
        answered = np.isfinite(leads)
        leads = np.where(answered, leads, leads[answered].mean() if answered.any() else 0.0)
        if np.ptp(leads) > 0:
            return (leads - leads.min()) / np.ptp(leads)
    fillers = [word for word in fillers if word not in attack.present]
    if attack.rules.repeat and len(fillers) < _LONGEST_FILLER:
        fillers = (fillers * _LONGEST_FILLER)[:_LONGEST_FILLER]
    # The pivot sets the bar, as in quickselect.
    count = yield from attack.shortest(fillers, [words[random.integers(len(words))]])
    if count is None:
        copies = 64 if attack.rules.repeat else 1
        return (yield from attack.ask([[word] * copies for word in words])).astype(float)
    marks, standing = np.zeros(len(words)), np.arange(len(words))
    # Those that pass face a higher bar, for as long as that thins them out.
    for lowered in range(count, max(count - 4, -1), -1):
        flips = yield from attack.ask([[*fillers[:lowered], words[k]] for k in standing])
        standing = standing[flips]
        marks[standing] += 1
        if len(standing) <= len(words) // 4:
            break
    return marks / max(np.ptp(marks), 1)
