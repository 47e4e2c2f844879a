"""The messages at which the bound for naive Bayes is greatest."""

from itertools import count, islice
from typing import Any

import numpy as np

from standoff._run.refits.examples import Examples
from standoff._run.refits.planted_counts import Contest
from standoff._run.refits.planting import Plot

_SPLITS = 17


def by_counts(plot: Plot, place: int, contest: Contest, terms: Any, rows: int) -> Examples:
    """Return this many rows against the one at `place`, whose terms have these names."""
    most, most_others = contest.limits
    splits = np.unique(np.linspace(max(rows - most_others, 0), min(rows, most), _SPLITS).round())
    plans = {n: contest.plan((n, n), (rows - n, rows - n)) for n in map(int, splits)}
    for_rival = max(plans, key=lambda n: plans[n].lead)
    plan = plans[for_rival]
    others = [code for code in contest.allowed.tolist() if code != contest.rival]
    other = contest.holder if contest.holder in others or not others else others[0]
    codes = np.where(np.arange(rows) < for_rival, contest.rival, other)
    amounts = _amounts(contest, for_rival, min(plan.spent, for_rival * plot.length))
    if plot.training.is_text:
        words = [w for t, n in zip(terms, amounts, strict=True) for w in [t] * int(n)]
        messages = [" ".join(words[k::for_rival]).split() for k in range(for_rival)]
        _fill(plot, contest, set(terms), messages, rows, plan.pads)
        return plot.texts(messages, codes, place)
    points = np.zeros((rows, plot.space.width))
    points[:for_rival, terms] = _shared_out(amounts, contest.message.whole, for_rival)
    room = np.minimum(plot.rules.high, plot.length).clip(0)
    room[terms] = 0
    points[for_rival:] = np.diff(room.cumsum().clip(max=plot.length), prepend=0)
    return plot.rows(points, codes, place)


def _amounts(contest: Contest, for_rival: int, total: float) -> np.ndarray:
    """Spend up to `total` on the input's terms, at the price that uses it up."""
    message, low, high = contest.message, 1e-15, 1e15
    unknown = np.flatnonzero(~message.known)

    def bought(price: float) -> np.ndarray:
        amounts = contest.purchases(np.array([price]), for_rival)[0]
        amounts[unknown] *= message.counts[unknown] * np.log1p(1 / contest.form.alpha) > price
        return np.where(message.whole, np.floor(amounts + 0.5), amounts)

    for _ in range(44):
        price = np.sqrt(low * high)
        low, high = (price, high) if bought(price).sum() > total else (low, price)
    # Terms that are tied at that price share what is left.
    amounts, tied = bought(high), bought(low) - bought(high)
    extra = np.diff(tied.cumsum().clip(max=total - amounts.sum()), prepend=0)
    return amounts + np.where(message.whole, np.floor(extra), extra)


def _shared_out(amounts: np.ndarray, whole: np.ndarray, rows: int) -> np.ndarray:
    """Deal the amounts out like cards, so that the rows are as even as can be."""
    ends, n_neighbors = np.cumsum(amounts * whole), np.arange(rows)[:, None]
    dealt = np.diff((np.append(0, ends) + n_neighbors) // max(rows, 1), axis=1)
    return np.where(whole, dealt, amounts / max(rows, 1) * (1 - 1e-12))


def _fill(
    plot: Plot, contest: Contest, taboo: set[str], messages: list[list[str]], rows: int, pads: bool
) -> None:
    """Add the messages that dilute the holder. New words are best while its mass is the smaller."""
    masses, others = contest.form.masses, rows - len(messages)
    is_smaller = masses[contest.holder] + others * plot.length < masses[contest.rival]
    listed = plot.rules.listed
    fillers = (word for word in listed or map(_new_word, count()) if word not in taboo)
    for words in messages if pads and listed is None else ():
        words += islice(fillers, max(plot.length - len(words), 0))
    for _ in range(others):
        if listed is None and contest.form.grows and is_smaller:
            messages.append(list(islice(fillers, plot.length)))
        elif len(messages) > rows - others:
            messages.append(messages[-1])
        else:
            some = list(islice(fillers, plot.length))
            binary = (contest.message.most <= 1).all()
            messages.append(some if binary else some[:1] * plot.length)


def _new_word(number: int) -> str:
    return "zq" + "".join(chr(ord("a") + int(digit)) for digit in str(number))
