"""Making a user's text harmless to show."""

import unicodedata

_JOINERS = "\u200c\u200d"  # Persian, the scripts of India and emoji are spelled with these


def inert(text: object, keep: str = "") -> str:
    """Spell out the characters that could steer a terminal, hide text or turn it around."""
    text, keep = str(text), keep + _JOINERS
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c in keep or unicodedata.category(c) == "Zs" else ascii(c)[1:-1]
        for c in text
    )
