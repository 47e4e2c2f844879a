"""Edits in place: the one definition of what `substitute`, `typos` and `protected` allow.

A text is cut into *positions*, one for each word, whatever the model takes for a word. An edit puts
one of a position's *replacements* in its place, and costs 1. A position is edited at most once, and
all that lies between the positions stays as it is. The distance to another text is the fewest
edits that give it.

    edits = rules.edits
    positions = edits.positions(body)
    edits.replacements(positions[3].word)     ("gratis", "ree", "fee", ...), in a fixed order
    applied(body, [(positions[3], "f3ee")])

Where `rules.append` is set too, words may also be appended. A search of the edits alone then proves
nothing.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from string import ascii_lowercase
from typing import NamedTuple

from standoff._core.threat import Threat
from standoff._core.word_forms import folded, marks_in, word_pattern

LONGEST_TYPED = 256  # characters. A longer run, such as encoded data, is no word to mistype.

_KEYBOARD = ("1234567890", "qwertyuiop", "asdfghjkl", "zxcvbnm")  # each row starts further right
# Any of a group may stand for any other. The escapes are Cyrillic letters.
_LOOK_ALIKES = (
    *("a@4\u00e1\u0430", "b6", "c\u00e7\u0441", "e3\u00e9\u0435", "g9q", "i1l!\u00ed\u0456"),
    *("j\u0458", "lI1|", "n\u00f1", "o0\u00f3\u043e", "p\u0440", "s5$\u0455", "t7+", "uv\u00fa"),
    *("x\u0445", "y\u0443", "z2", "A@4\u0410", "B8\u0412", "C\u0421", "E3\u0415", "G6"),
    *("H\u041d", "I!\u0406", "K\u041a", "M\u041c", "O0\u041e", "P\u0420", "S5$\u0405"),
    *("T7\u0422", "UV", "X\u0425", "Z2"),
)


class Position(NamedTuple):
    """One word of a text: `body[start:end]`."""

    start: int
    end: int
    word: str


Edit = tuple[Position, str]  # and what takes its place. "" deletes the word.


class Edits:
    """The edits that a threat allows."""

    def __init__(self, threat: Threat) -> None:
        self._typos, self._delete = threat.typos, threat.delete
        self._protected = frozenset(map(folded, threat.protected))
        self._synonyms: dict[str, list[str]] = {}
        for word, synonyms in (threat.substitute or {}).items():
            self._synonyms.setdefault(folded(word), []).extend(synonyms)
        self.replacements = lru_cache(1 << 12)(self._replacements)

    def positions(self, body: str) -> list[Position]:
        """Return the words that have a replacement, from first to last."""
        words = (Position(*found.span(), found[0]) for found in word_pattern(body).finditer(body))
        return [position for position in words if self._can_change(position.word)]

    def _can_change(self, word: str) -> bool:
        if (key := folded(word)) in self._protected:
            return False
        is_typed = self._typos and len(word) <= LONGEST_TYPED
        return self._delete or is_typed or (key in self._synonyms and bool(self.replacements(word)))

    def _replacements(self, word: str) -> tuple[str, ...]:
        """Return all that may take a word's place, each once: synonyms, deletion, then typos."""
        if (key := folded(word)) in self._protected:
            return ()
        synonyms = self._synonyms.get(key, ())
        found = [spelled for each in synonyms for spelled in (_in_case_of(word, each), each)]
        found += [""] * self._delete
        found += _typos(word) if self._typos and len(word) <= LONGEST_TYPED else ()
        return tuple(each for each in dict.fromkeys(found) if each != word)

    def between(self, before: str, after: str) -> list[Edit] | None:
        """Return the fewest edits that turn one text into the other, or None if none do."""
        return next((edits for edits, rest in self.alignments(before, after) if not rest), None)

    def alignments(self, before: str, after: str) -> Iterator[tuple[list[Edit], str]]:
        """For each start of `after` that edits can give, yield the fewest, and the rest of it.

        This is a shortest path, whose nodes are a position and how much of `after` is matched.
        """
        positions = self.positions(before)
        starts = [*(position.start for position in positions), len(before)]
        paths: dict[int, list[Edit]] = {}
        if after.startswith(before[: starts[0]]):
            paths[starts[0]] = []
        for position, following in zip(positions, starts[1:], strict=True):
            gap, word = before[position.end : following], position.word
            longer: dict[int, list[Edit]] = {}
            longest = max(map(len, self._synonyms.get(folded(word), ())), default=0)
            for at, edits in paths.items():
                # A change of case makes at most three characters of one.
                for end in range(at, min(at + 3 * max(longest, len(word)), len(after)) + 1):
                    if after.startswith(gap, end):
                        new = after[at:end]
                        path = edits if new == word else [*edits, (position, new)]
                        is_shorter = len(path) < len(longer.get(end + len(gap), [*path, None]))
                        if is_shorter and (new == word or self._allows(word, new)):
                            longer[end + len(gap)] = path
            paths = longer
        return ((edits, after[end:]) for end, edits in paths.items())

    def _allows(self, word: str, new: str) -> bool:
        # Most candidates are far from any typo, and are turned down without listing those.
        is_near = abs(len(new) - len(word)) <= 1 or not word.isascii()
        if not (is_near or not new or folded(word) in self._synonyms):
            return False
        return new in self.replacements(word)


def applied(body: str, edits: Iterable[Edit]) -> str:
    """Make edits at different positions, and leave all else as it is."""
    pieces, start = [], 0
    for position, replacement in sorted(edits):
        pieces += [body[start : position.start], replacement]
        start = position.end
    return "".join([*pieces, body[start:]])


def _in_case_of(word: str, synonym: str) -> str:
    if word.isupper() and len(word) > 1:
        return synonym.upper()
    return synonym[0].upper() + synonym[1:] if word[0].isupper() else synonym


def _typos(word: str) -> list[str]:
    """One letter deleted, swapped with the next, replaced, or inserted."""
    marks = marks_in(word)
    letters = re.findall(f".[{marks}]*", word) if marks else list(word)
    cuts = [("".join(letters[:k]), "".join(letters[k:])) for k in range(len(letters) + 1)]
    around = [(cuts[k][0], letter, cuts[k + 1][1]) for k, letter in enumerate(letters)]
    alphabet = ascii_lowercase.upper() if word.isupper() and len(word) > 1 else ascii_lowercase
    # A word's own letters stand in for its alphabet, where that is another.
    inserted = dict.fromkeys([*alphabet, *letters])
    return [
        *(head + tail for head, _, tail in around),
        *(
            cuts[k][0] + letters[k + 1] + letters[k] + cuts[k + 2][1]
            for k in range(len(letters) - 1)
        ),
        *(head + other + tail for head, letter, tail in around for other in _stand_ins(letter)),
        *(head + letter + tail for head, tail in cuts for letter in inserted),
    ]


@lru_cache(1 << 12)
def _stand_ins(letter: str) -> str:
    """Return a letter's neighbours on a QWERTY keyboard, and then its look-alikes."""
    bare = unicodedata.normalize("NFD", letter)[0]  # without its accent
    keys = ""
    for row, line in enumerate(_KEYBOARD):
        if (k := line.find(bare.lower())) >= 0:
            near = (row - 1, k), (row - 1, k + 1), (row, k - 1), (row, k + 1)
            for r, c in (*near, (row + 1, k - 1), (row + 1, k)):
                keys += _KEYBOARD[r][c : c + 1] if 0 <= r < len(_KEYBOARD) and c >= 0 else ""
    alike = "".join(group for group in _LOOK_ALIKES if bare in group or letter in group)
    return (keys.upper() if bare.isupper() else keys) + bare + alike
