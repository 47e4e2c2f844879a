"""Which changes an attacker may make, and how their size is measured."""

from dataclasses import KW_ONLY, dataclass, fields
from fractions import Fraction
from typing import Any

import numpy as np

from standoff._core import threat_fields as read
from standoff._core.errors import StandoffError, plain, suggestion
from standoff._core.figures import counted
from standoff._core.threat_fields import RELATIVE

NORM_ORDERS = {"l2": 2.0, "l1": 1.0, "linf": np.inf, "l0": 0.0, "patch": 0.0}
COLUMN_RULES = ("frozen", "integer", "increase_only", "decrease_only")
COSTS = ("cost", "missing")
WORDS = "words"
NORMS = (*NORM_ORDERS, WORDS)
EDIT_RULES = {"substitute": None, "typos": False, "protected": (), "append": None}  # with defaults
WORD_RULES = {"delete": False, "repeat": True, "words": None, "mail": False, **EDIT_RULES}
TEXT_FIELDS = ("norm", "target", *WORD_RULES)
VALUE_LISTS = ("allowed", "ordered")


@dataclass(frozen=True)
class Threat:
    """The changes that count. A column is given by its name or its position.

    norm: "l2", "l1", "linf", "l0" (the number of columns changed), or for texts "words" (the
        number of words appended, deleted or edited). For images, "patch" is the side of a square,
        anywhere and with any content within the bounds.
    bounds: `(low, high)`, each a number or one number per column, or a dict from column to a pair
        of numbers. `None` leaves a side open.
    frozen: columns that cannot change.
    only: the only columns that can change.
    max_changes: the most columns that change at once. A category, or linked columns, count as one.
    integer: columns that hold whole numbers, or True for every numeric one. No dtype makes a
        column whole.
    step: each numeric column lies on a grid with this step, from its lower bound or else from 0:
        1/255 for 8-bit pixels from 0 to 1. One number, one per column, or a dict from column to
        number. A column that is listed as integer stays that.
    increase_only, decrease_only: columns that can move one way.
    one_hot: groups of columns that hold exactly one 1. Categories that the model's own pipeline
        encodes need no listing.
    allowed: a dict from column to the values that it may change to.
    ordered: a dict from column to all its values, from the lowest up. Each step along them has the
        column's `cost`, and the column can be increase_only or decrease_only.
    linked: groups of columns that change together, as one category, among their combinations in
        `X`. In place of a group, a table (or a dict of lists) gives the combinations itself.
    rules: linear relations between columns, such as "paid + fee <= 0.9 * limit", by <=, >= or ==.
        "ratio == debt / income" makes a derived column, which follows the others at no cost.
    scale: the change that costs 1. One number per column, a dict from column to number, "std",
        "iqr" or "range" of `X`, or "relative" for each cell's own size, so that a 0 cannot move. By
        default one unit. It is for numbers, not for categories.
    cost: what it costs to change a categorical or bool column. A number, or a dict from column to
        number. By default 1.
    missing: what it costs to fill a blank cell with any allowed value, or to blank a value, in a
        column that may move and has a blank somewhere in `X`. A number, or a dict from column to
        number; a column that the dict names needs no blank in `X`. `inf` forbids.
    target: count only flips to this label.

    These are for "words":

    delete: words may also be deleted, at a cost of 1 each.
    repeat: if False, no word is appended twice.
    words: the only words that may be appended.
    mail: the texts are mail messages, and words change in their first text part.
    substitute: a dict from word to the synonyms that may take its place, at a cost of 1. Words
        match in any case, and a synonym may be several words.
    typos: a word may have one letter inserted, deleted, swapped with the next, or replaced by a
        keyboard neighbour or a look-alike, at a cost of 1.
    protected: words that `substitute`, `typos` and `delete` leave as they are.
    append: with `substitute` or `typos`, nothing is appended unless this is True or `words` is
        given.
    """

    norm: str = "l2"
    _: KW_ONLY
    bounds: Any = None
    frozen: Any = ()
    only: Any = None
    max_changes: int | None = None
    integer: Any = ()
    step: Any = None
    increase_only: Any = ()
    decrease_only: Any = ()
    one_hot: Any = ()
    allowed: Any = None
    ordered: Any = None
    linked: Any = ()
    rules: Any = ()
    scale: Any = None
    cost: Any = 1.0
    missing: Any = 1.0
    target: Any = None
    delete: bool = False
    repeat: bool = True
    words: Any = None
    mail: bool = False
    substitute: Any = None
    typos: bool = False
    protected: Any = ()
    append: bool | None = None

    def __post_init__(self) -> None:
        norm = self.norm.lower() if isinstance(self.norm, str) else None
        if norm not in NORMS:
            raise StandoffError(f"There is no norm {self.norm!r}. {suggestion(self.norm, NORMS)}")
        if np.ndim(self.target) != 0:
            raise StandoffError(f"target must be one label, not {self.target!r}.")
        values = {
            "norm": norm,
            "target": plain(self.target),
            "bounds": read.plain_bounds(self.bounds),
            "one_hot": read.plain_groups(self.one_hot),
            "scale": read.plain_scale(self.scale),
            "step": None if self.step is None else read.plain_step(self.step),
            **{name: read.plain_costs(getattr(self, name), name) for name in COSTS},
            **{name: read.plain_columns(getattr(self, name), name) for name in COLUMN_RULES},
            **{
                name: read.switch(getattr(self, name), name)
                for name in ("delete", "repeat", "mail", "typos")
            },
            **{name: read.plain_values(getattr(self, name), name) for name in VALUE_LISTS},
            "only": None if self.only is None else read.plain_columns(self.only, "only"),
            "max_changes": read.plain_count(self.max_changes),
            "linked": read.plain_links(self.linked),
            "rules": read.plain_rules(self.rules),
            "words": read.plain_words(self.words),
            "substitute": None if self.substitute is None else read.plain_synonyms(self.substitute),
            "protected": read.plain_protected(self.protected),
            "append": None if self.append is None else read.switch(self.append, "append"),
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)
        _refuse_foreign_rules(self)
        _refuse_idle_word_rules(self)
        if self.only == ():
            raise StandoffError(
                "only lists no column, so nothing could change. Name one, or drop it."
            )
        if self.integer is True and self.step is not None:
            raise StandoffError("integer=True is a step of 1 for every column. Drop it, or step.")


def edits_in_place(threat: Threat) -> bool:
    return threat.typos or threat.substitute is not None


def appends(threat: Threat) -> bool:
    """Say whether a threat to texts lets words be appended."""
    return not edits_in_place(threat) or bool(threat.append) or threat.words is not None


def _refuse_idle_word_rules(threat: Threat) -> None:
    if threat.substitute == {}:
        raise StandoffError("substitute lists no synonym. Give a word some, or drop it.")
    if not edits_in_place(threat) and (threat.protected or threat.append is False):
        name = "protected" if threat.protected else "append=False"
        raise StandoffError(f"{name} is for edits in place. Give substitute or typos, or drop it.")
    if threat.append is False and threat.words is not None:
        raise StandoffError("words lists what may be appended, but append is False. Drop one.")
    if not (threat.repeat or appends(threat)):
        raise StandoffError(
            "repeat would do nothing, since with substitute or typos no word is appended. Drop it, "
            "or give append=True."
        )


def _refuse_foreign_rules(threat: Threat) -> None:
    given = [f.name for f in fields(threat) if getattr(threat, f.name) != f.default]
    if threat.norm == WORDS:
        for name in (name for name in given if name not in TEXT_FIELDS):
            raise StandoffError(f'{name} is for columns, not for the norm "words". Drop it.')
        return
    for name in ("max_changes", "linked", "rules", *VALUE_LISTS) if threat.norm == "patch" else ():
        if name in given:
            raise StandoffError(f'{name} is for tables, not for the norm "patch". Drop it.')
    for name, default in WORD_RULES.items():
        if getattr(threat, name) != default:
            raise StandoffError(
                f'{name} is for texts, but the norm is {threat.norm!r}. Choose the norm "words".'
            )


def describe(threat: Threat) -> str:
    """Say the threat in a few words."""
    words = _describe_words(threat) if threat.norm == WORDS else _describe_numbers(threat)
    return words if threat.target is None else f"{words}, to the label {threat.target!r}"


def _describe_words(threat: Threat) -> str:
    ways = ["substituted"] * bool(threat.substitute) + ["mistyped"] * threat.typos
    *first, last = ways + ["appended"] * appends(threat) + ["deleted"] * threat.delete
    words = f"words {', '.join(first)} or {last}" if first else f"words {last}"
    rules = [f"synonyms for {len(threat.substitute):,}"] if threat.substitute else []
    rules += [f"{len(threat.protected):,} protected"] if threat.protected else []
    rules += ["no repeats"] * (not threat.repeat)
    rules += [] if threat.words is None else [f"from a list of {len(threat.words):,}"]
    return f"{words} ({', '.join(rules)})" if rules else words


def _describe_numbers(threat: Threat) -> str:
    names = {"linf": "L-infinity", "patch": "square patch"}
    words = names.get(threat.norm, threat.norm.upper()) + " changes"
    if threat.scale is not None:
        words = f"{RELATIVE if threat.scale == RELATIVE else 'scaled'} {words}"
    if threat.only is not None:
        few = ", ".join(map(str, threat.only))
        words += f" to {few if len(threat.only) <= 4 else f'{len(threat.only)} columns'} alone"
    if isinstance(threat.bounds, tuple) and all(np.isscalar(side) for side in threat.bounds):
        words += " within [{:g}, {:g}]".format(*threat.bounds)
    elif threat.bounds is not None:
        words += " within per-column bounds"
    if threat.step is not None:
        is_shared = isinstance(threat.step, float)
        words += f", in steps of {step_in_words(threat.step)}" if is_shared else ", on a grid"
    listed = {name: getattr(threat, name) for name in (*COLUMN_RULES, "one_hot", *VALUE_LISTS)}
    rules = [
        f"{'all' if columns is True else len(columns)} {name.replace('_', '-')}"
        for name, columns in listed.items()
        if columns
    ]
    for name, each in (("link", threat.linked), ("rule", threat.rules)):
        rules += [counted(len(each), name)] if each else []
    if threat.max_changes is not None:
        rules.append(f"at most {counted(threat.max_changes, 'change')}")
    for name in COSTS:
        if (given := getattr(threat, name)) != 1:
            rules.append(f"{name} by column" if isinstance(given, dict) else f"{name}={given:g}")
    return f"{words} ({', '.join(rules)})" if rules else words


def step_in_words(step: float) -> str:
    """Spell a step as a fraction, such as 1/255, where no short decimal is exact."""
    fraction = Fraction(step).limit_denominator(65535)
    is_fraction = float(f"{step:g}") != step and float(fraction) == step
    return str(fraction) if is_fraction else f"{step:g}"
