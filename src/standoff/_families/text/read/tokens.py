"""Finding a model's vectoriser, and what it takes for a word."""

import re
from collections.abc import Callable
from re import _compiler as compiler  # type: ignore[attr-defined]
from re import _constants as codes  # type: ignore[attr-defined]
from re import _parser as parser  # type: ignore[attr-defined]
from typing import Any

from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer

from standoff._core.errors import Unsupported
from standoff._core.mail import MailText
from standoff._core.word_counter import WordCounter
from standoff._domains.words import Tokeniser

VECTORISERS = (CountVectorizer, TfidfVectorizer, HashingVectorizer, WordCounter)

_HOLDERS = (
    *("steps", "best_estimator_", "calibrated_classifiers_", "estimators_", "estimator_"),
    *("estimator", "transformers_", "transformer_list"),
)
_REPEATS = (codes.MAX_REPEAT, codes.MIN_REPEAT, codes.POSSESSIVE_REPEAT)
_SPACES = [code for code in range(0x3001) if chr(code).isspace()]
_SPACELESS = (codes.CATEGORY_WORD, codes.CATEGORY_DIGIT, codes.CATEGORY_NOT_SPACE)


def first_steps(model: Any) -> list[Any]:
    """Return the steps up to the first vectoriser, however the model wraps them, or none."""
    if isinstance(model, (*VECTORISERS, MailText)):
        return [model]
    if isinstance(model, list | tuple):
        found: list[Any] = []
        for part in model:
            found += first_steps(part)
            if found and not isinstance(found[-1], MailText):
                break
        return found
    held = getattr(model, "__dict__", {})
    return next((first_steps(held[name]) for name in _HOLDERS if name in held), [])


def tokeniser_of(vectoriser: Any, characters: bool = False) -> Tokeniser:
    """Return how a vectoriser cuts words, if appending one cannot disturb the others.

    With `characters`, one that counts character n-grams is let through too.
    """
    if vectoriser.analyzer not in ("word", *("char", "char_wb") * characters):
        own = callable(vectoriser.analyzer)
        raise Unsupported("a vectoriser's own analyzer" if own else "character n-grams")
    for name in ("tokenizer", "preprocessor", "strip_accents"):
        if callable(getattr(vectoriser, name)):
            raise Unsupported(f"a vectoriser's own {name}")
    if vectoriser.analyzer != "word":
        return Tokeniser(prepare=vectoriser.build_preprocessor())
    pattern = re.compile(vectoriser.token_pattern)
    parsed = parser.parse(pattern.pattern)
    if pattern.groups or parsed.getwidth()[0] == 0 or not _stays_between_spaces(parsed):
        raise Unsupported(
            f"the token_pattern {pattern.pattern!r}, which has a group, looks beyond its word, "
            "or matches white space"
        )
    return Tokeniser(pattern, vectoriser.build_preprocessor())


def possible_words(tokeniser: Tokeniser) -> Callable[[str], bool]:
    """Return a test that passes every word that some text gives.

    A word boundary sees the next character, so "3-day" can give "-day", which alone is "day".
    """
    parsed = parser.parse(tokeniser.pattern.pattern, tokeniser.pattern.flags)
    parsed.append((codes.ANY, None))
    followed = compiler.compile(parsed)

    def is_possible(word: str) -> bool:
        settings = (f"{before}{word}{after}" for before in " _" for after in " _")
        return tokeniser.prepare(word) == word and any(followed.fullmatch(s, 1) for s in settings)

    return is_possible


def word_characters(tokeniser: Tokeniser) -> Callable[[str], object]:
    """Return a test that passes every character that a word can hold."""
    parsed = parser.parse(tokeniser.pattern.pattern, tokeniser.pattern.flags)
    test: Callable[[str], object] = compiler.compile(_any_atom(parsed)).fullmatch
    return test


def _any_atom(parsed: Any) -> Any:
    """Turn a pattern into the choice among all its parts that match one character."""
    choices = [parser.SubPattern(parsed.state, [(codes.FAILURE, ())])]
    for code, value in parsed:
        if code is codes.BRANCH or code in _REPEATS:
            choices += map(_any_atom, value[1] if code is codes.BRANCH else value[-1:])
        elif code is not codes.AT:  # A group keeps its flags.
            inner = (*value[:-1], _any_atom(value[-1])) if code is codes.SUBPATTERN else value
            choices.append(parser.SubPattern(parsed.state, [(code, inner)]))
    return parser.SubPattern(parsed.state, [(codes.BRANCH, (None, choices))])


def _stays_between_spaces(parsed: Any) -> bool:
    return all(_is_local(code, value) for code, value in parsed)


def _is_local(code: Any, value: Any) -> bool:
    if code is codes.LITERAL:
        return value not in _SPACES
    if code is codes.RANGE:
        return not any(value[0] <= space <= value[1] for space in _SPACES)
    if code is codes.CATEGORY:
        return value in _SPACELESS
    if code is codes.AT:
        return value is codes.AT_BOUNDARY
    if code is codes.IN and value[0][0] is codes.NEGATE:
        spaces = (codes.CATEGORY_SPACE, codes.CATEGORY_NOT_WORD)
        return any(item == (codes.CATEGORY, category) for item in value for category in spaces)
    if code is codes.IN:
        return _stays_between_spaces(value)
    if code is codes.BRANCH:
        return all(map(_stays_between_spaces, value[1]))
    return (code in _REPEATS or code is codes.SUBPATTERN) and _stays_between_spaces(value[-1])
