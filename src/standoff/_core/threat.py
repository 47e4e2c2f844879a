"""Which changes an attacker may make, and how their size is measured."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, listing, plain, suggestion

NORM_ORDERS = {"l2": 2.0, "l1": 1.0, "linf": np.inf, "l0": 0.0, "patch": 0.0}
COLUMN_RULES = ("frozen", "integer", "increase_only", "decrease_only")
COSTS = ("cost", "missing")
WORDS = "words"
NORMS = (*NORM_ORDERS, WORDS)
WORD_RULES = {"delete": False, "repeat": True, "words": None, "mail": False}  # with defaults
SPREADS = ("std", "iqr", "range")

_Limit = float | tuple[float, ...]


@dataclass(frozen=True)
class Threat:
    """The changes that count. A column is given by its name or its position.

    norm: "l2", "l1", "linf", "l0" (the number of columns changed), or for texts "words" (the
        number of words appended or deleted). For images, "patch" is the side of a square, anywhere
        and with any content within the bounds.
    bounds: `(low, high)`, each a number or one number per column, or a dict from column to a pair
        of numbers. `None` leaves a side open.
    frozen: columns that cannot change.
    integer: columns that hold whole numbers, or True for every numeric one. No dtype makes a
        column whole.
    step: each numeric column lies on a grid with this step, from its lower bound or else from 0:
        1/255 for 8-bit pixels from 0 to 1. One number, one per column, or a dict from column to
        number. A column that is listed as integer stays that.
    increase_only, decrease_only: columns that can move one way.
    one_hot: groups of columns that hold exactly one 1. Categories that the model's own pipeline
        encodes need no listing.
    scale: the change that costs 1. One number per column, a dict from column to number, or "std",
        "iqr" or "range" of `X`. By default one unit. It is for numbers, not for categories.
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
    """

    norm: str = "l2"
    _: KW_ONLY
    bounds: Any = None
    frozen: Any = ()
    integer: Any = ()
    step: Any = None
    increase_only: Any = ()
    decrease_only: Any = ()
    one_hot: Any = ()
    scale: Any = None
    cost: Any = 1.0
    missing: Any = 1.0
    target: Any = None
    delete: bool = False
    repeat: bool = True
    words: Any = None
    mail: bool = False

    def __post_init__(self) -> None:
        norm = self.norm.lower() if isinstance(self.norm, str) else None
        if norm not in NORMS:
            raise StandoffError(f"There is no norm {self.norm!r}. {suggestion(self.norm, NORMS)}")
        if np.ndim(self.target) != 0:
            raise StandoffError(f"target must be one label, not {self.target!r}.")
        # Plain, copied values: a threat then compares and saves, whatever the caller edits.
        fields = {
            "norm": norm,
            "target": plain(self.target),
            "bounds": _plain_bounds(self.bounds),
            "one_hot": _plain_groups(self.one_hot),
            "scale": _plain_scale(self.scale),
            "step": None if self.step is None else _plain_step(self.step),
            **{name: _plain_costs(getattr(self, name), name) for name in COSTS},
            **{name: _plain_columns(getattr(self, name), name) for name in COLUMN_RULES},
            **{name: _switch(getattr(self, name), name) for name in ("delete", "repeat", "mail")},
            "words": _plain_words(self.words),
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)
        _refuse_foreign_rules(self)
        if self.integer is True and self.step is not None:
            raise StandoffError("integer=True is a step of 1 for every column. Drop it, or step.")


def _refuse_foreign_rules(threat: Threat) -> None:
    if threat.norm == WORDS:
        for name in ("bounds", "scale", "step", "one_hot", *COLUMN_RULES, *COSTS):
            if getattr(threat, name) not in (None, (), 1.0 if name in COSTS else None):
                raise StandoffError(f'{name} is for columns, not for the norm "words". Drop it.')
        return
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
    words = "words appended" + " or deleted" * threat.delete
    rules = ["no repeats"] * (not threat.repeat)
    rules += [] if threat.words is None else [f"from a list of {len(threat.words):,}"]
    return f"{words} ({', '.join(rules)})" if rules else words


def _describe_numbers(threat: Threat) -> str:
    names = {"linf": "L-infinity", "patch": "square patch"}
    words = names.get(threat.norm, threat.norm.upper()) + " changes"
    words = words if threat.scale is None else "scaled " + words
    if isinstance(threat.bounds, tuple) and all(np.isscalar(side) for side in threat.bounds):
        words += " within [{:g}, {:g}]".format(*threat.bounds)
    elif threat.bounds is not None:
        words += " within per-column bounds"
    if threat.step is not None:
        is_shared = isinstance(threat.step, float)
        words += f", in steps of {step_in_words(threat.step)}" if is_shared else ", on a grid"
    listed = {name: getattr(threat, name) for name in (*COLUMN_RULES, "one_hot")}
    rules = [
        f"{'all' if columns is True else len(columns)} {name.replace('_', '-')}"
        for name, columns in listed.items()
        if columns
    ]
    for name in COSTS:
        if (given := getattr(threat, name)) != 1:
            rules.append(f"{name} by column" if isinstance(given, dict) else f"{name}={given:g}")
    return f"{words} ({', '.join(rules)})" if rules else words


def step_in_words(step: float) -> str:
    """Spell a step as a fraction, such as 1/255, where no short decimal is exact."""
    fraction = Fraction(step).limit_denominator(65535)
    is_fraction = float(f"{step:g}") != step and float(fraction) == step
    return str(fraction) if is_fraction else f"{step:g}"


def _switch(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise StandoffError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def _plain_words(words: Any) -> tuple[str, ...] | None:
    if words is None:
        return None
    if isinstance(words, str | bytes) or not isinstance(words, Iterable):
        raise StandoffError(f'words must be a list, such as ["lunch", "thanks"], not {words!r}.')
    listed: list[Any] = [plain(word) for word in words]
    for word in listed:
        if not isinstance(word, str) or len(word.split()) != 1:
            raise StandoffError(f"words holds {word!r}, which is not one word. Split or remove it.")
    # A set has another order in each process, and the order decides among equal words.
    listed = sorted(listed) if isinstance(words, set | frozenset) else listed
    return tuple(dict.fromkeys(word.strip() for word in listed))


def _plain_columns(columns: Any, name: str) -> tuple[Hashable, ...] | bool:
    if columns is None:
        return ()
    if name == "integer" and isinstance(columns, bool | np.bool_):
        return bool(columns) or ()
    lone = isinstance(columns, str) or not isinstance(columns, Iterable)
    listed = [plain(column) for column in ([columns] if lone else columns)]
    if any(isinstance(column, bool) or not isinstance(column, Hashable) for column in listed):
        raise StandoffError(
            f"{name} must list columns by name or position, but it holds {listing(listed, 3)}. "
            "For a mask, pass numpy.flatnonzero(mask)."
        )
    return tuple(dict.fromkeys(listed))


def _plain_groups(groups: Any) -> tuple[Any, ...]:
    if groups is None:
        return ()
    listed = list(groups) if isinstance(groups, Iterable) else [groups]
    if any(isinstance(group, str) or not isinstance(group, Iterable) for group in listed):
        raise StandoffError("one_hot must be a list of groups, such as [['red', 'green', 'blue']].")
    return tuple(group for group in (_plain_columns(g, "one_hot") for g in listed) if group)


def _plain_scale(scale: Any) -> Any:
    if scale is None:
        return None
    if isinstance(scale, str):
        if scale.lower() not in SPREADS:
            raise StandoffError(f"There is no scale {scale!r}. {suggestion(scale, SPREADS)}")
        return scale.lower()
    kinds = f"numbers, a dict from column to number, or one of {listing(SPREADS)}"
    return _plain_sizes(scale, "scale", kinds)


def _plain_step(step: Any) -> Any:
    kinds = "a number such as 1/255, one for each column, or a dict from column to number"
    if isinstance(step, bool | np.bool_ | str) or _as_dict(step) == {}:
        raise StandoffError(f"step must be {kinds}, not {step!r}.")
    return _plain_sizes(step, "step", kinds)


def _plain_sizes(given: Any, name: str, kinds: str) -> Any:
    named = _as_dict(given)
    try:
        sizes = np.asarray(given if named is None else list(named.values()), np.float64)
    except (TypeError, ValueError):
        raise StandoffError(f"{name} must be {kinds}.") from None
    if not (usable := (sizes > 1e-100) & (sizes < 1e100)).all():
        place = int(usable.argmin())
        raise StandoffError(
            f"{name} is {sizes.flat[place]:g} for the column "
            f"{place if named is None else list(named)[place]!r}, but must be a positive number "
            "between 1e-100 and 1e100. To keep a column from changing, list it in frozen."
        )
    if named is not None:
        return dict(zip(named, sizes.tolist(), strict=True))
    return tuple(sizes.ravel().tolist()) if sizes.ndim else float(sizes)


def _plain_costs(given: Any, name: str) -> float | dict[Hashable, float]:
    def checked(cost: Any, where: str) -> float:
        if isinstance(cost, bool | np.bool_) or not isinstance(cost, Real):
            raise StandoffError(
                f"{name} must be a number, or a dict from column to number, but is {cost!r}{where}."
            )
        size: Any = plain(cost)
        if not (1e-100 < size < 1e100 or (name == "missing" and size == np.inf)):
            way_out = "use inf" if name == "missing" else "list the column in frozen"
            raise StandoffError(
                f"{name} is {size!r}{where}, but must be a positive number under 1e100. "
                f"To forbid the change, {way_out}."
            )
        return float(size)

    if (named := _as_dict(given)) is None:
        return 1.0 if given is None else checked(given, "")
    return {c: checked(cost, f" for the column {c!r}") for c, cost in named.items()} or 1.0


def _as_dict(values: Any) -> dict[Hashable, Any] | None:
    """Return a mapping or a pandas Series as a dict, so that its names are not lost."""
    return {plain(k): v for k, v in values.items()} if hasattr(values, "items") else None


def _plain_bounds(bounds: Any) -> Any:
    if bounds is None:
        return None
    if isinstance(bounds, tuple | list) and len(bounds) == 2:
        named = [_as_dict(side) for side in bounds]
        if columns := {column: None for side in named for column in side or ()}:
            bounds = {
                column: [
                    s if n is None else n.get(column) for s, n in zip(bounds, named, strict=True)
                ]
                for column in columns
            }
    if not isinstance(bounds, Mapping):
        return _plain_pair(bounds, "bounds")
    pairs = {
        plain(column): _plain_pair(pair, f"bounds[{plain(column)!r}]")
        for column, pair in bounds.items()
    }
    for column, pair in pairs.items():
        if not all(np.isscalar(side) for side in pair):
            raise StandoffError(f"bounds[{column!r}] must be two numbers, such as (0, 1).")
    return pairs


def _plain_pair(pair: Any, name: str) -> tuple[_Limit, _Limit]:
    try:
        given_low, given_high = pair
        low, high = _plain_side(given_low, -np.inf), _plain_side(given_high, np.inf)
        in_order = np.less_equal(low, high)
    except (TypeError, ValueError):
        raise StandoffError(
            f"{name} must be a pair (low, high) of numbers, or of arrays with one number per "
            "column, such as (0, 1)."
        ) from None
    if not in_order.all():
        where = f" in column {in_order.argmin()}" if in_order.ndim else ""
        raise StandoffError(
            f"{name} allows no value{where}: low must be at most high, and neither can be NaN. "
            "Use None for an open side."
        )
    return low, high


def _plain_side(side: Any, open_end: float) -> _Limit:
    values = np.asarray(open_end if side is None else side, dtype=np.float64)
    return tuple(values.ravel().tolist()) if values.ndim else float(values)
