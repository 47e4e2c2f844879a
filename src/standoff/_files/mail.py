"""Mail from an mbox file, a folder of messages or one message."""

import os
import re
from pathlib import Path

from standoff._core.errors import StandoffError
from standoff._core.mail import from_bytes
from standoff._files.reading import MOST_BYTES, FilePath, is_clutter, read_bytes, reading

_MOST_MESSAGES = 1_000_000
# As `mailbox.mbox` does, which can read neither a pipe nor gzip. A date tells this line from prose.
_SEPARATOR = re.compile(rb"(?<![^\r\n])(?=From \S* [^\r\n]*\d:\d\d)")
_HEADER = re.compile(rb"[A-Za-z][\w.-]*:")
_USUAL_HEADER = re.compile(rb"^(from|to|subject|date|received|message-id):", re.I | re.MULTILINE)
_NOT_MAIL = re.compile(r"cmds|dovecot.*|courier.*|maildirfolder", re.I)


def is_mail(content: bytes) -> bool:
    start = content[:8192].lstrip()
    return bool(_SEPARATOR.match(start) or (_HEADER.match(start) and _USUAL_HEADER.search(start)))


def is_message_file(name: str) -> bool:
    """Tell mail from what mail programs and file browsers leave beside it."""
    return not (is_clutter(name) or _NOT_MAIL.fullmatch(name))


def read_mail(path: FilePath) -> list[str]:
    """Return the raw messages, as `from_bytes` spells them. A folder's come in order of name."""
    with reading(path, "mail"):
        if os.path.isdir(path):
            return _in_folder(Path(path))
        if not is_mail(content := read_bytes(path)):
            raise StandoffError(
                "It does not start with a mail header. Give an mbox file, a message, or a folder "
                "of messages."
            )
        return parse_mail(content)


def parse_mail(content: bytes) -> list[str]:
    if not _SEPARATOR.match(start := content.lstrip()):
        return [from_bytes(content)]
    # An empty line ends each message of an mbox, and is no part of it.
    return [from_bytes(_without_last_empty_line(raw)) for raw in _SEPARATOR.split(start)[1:]]


def _without_last_empty_line(raw: bytes) -> bytes:
    return raw[:-2] if raw.endswith(b"\r\n\r\n") else raw[:-1] if raw.endswith(b"\n\n") else raw


def _in_folder(folder: Path) -> list[str]:
    messages: list[str] = []
    size = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in (Path(parent, name) for name in sorted(names) if is_message_file(name)):
            if file.is_file():
                with reading(file.relative_to(folder), "mail"):
                    content = read_bytes(file)
                size += len(content)
                messages += parse_mail(content)
            if size > MOST_BYTES or len(messages) > _MOST_MESSAGES:
                raise StandoffError(
                    f"It holds more than {MOST_BYTES >> 30} GiB or {_MOST_MESSAGES:,} messages. "
                    "Give a part of it."
                )
    if not messages:
        raise StandoffError("The folder holds no messages. Check the path.")
    return messages
