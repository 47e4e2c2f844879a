"""What counts as one word of a text, and when two spellings are the same word."""

import re
import unicodedata


def marks_in(text: str) -> str:
    """Return the combining marks that a text holds, which `\\w` does not match."""
    found = () if text.isascii() else {c for c in set(text) if unicodedata.category(c)[0] == "M"}
    return "".join(sorted(found))


def word_pattern(text: str) -> re.Pattern[str]:
    """Match a word of this text: letters and digits with their marks, and apostrophes within."""
    run = rf"\w[\w{marks_in(text)}]*"
    return re.compile(f"{run}(?:['\u2019]{run})*")


def is_word(text: str) -> bool:
    return (text.isascii() and text.isalnum()) or word_pattern(text).fullmatch(text) is not None


def folded(word: str) -> str:
    """Return a word without its case, its style of apostrophe, or its way of encoding accents."""
    if word.isascii():
        return word.lower()
    return unicodedata.normalize("NFC", word.casefold()).replace("\u2019", "'")
