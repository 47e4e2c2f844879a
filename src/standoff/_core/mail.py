"""Mail as text: what a filter reads of a message, and how words get into it.

A message is a `str` of its raw bytes, decoded as UTF-8 with `surrogateescape`, so none is lost.
"""

import base64
import email
import quopri
import re
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32
from typing import Any

from sklearn.base import BaseEstimator, TransformerMixin

_SLOT = "\x00standoff\x00"
_ENCODERS = {"base64": base64.encodebytes, "quoted-printable": quopri.encodestring}


def from_bytes(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def to_bytes(message: str) -> bytes:
    return message.encode("utf-8", "surrogateescape")


class MailText(TransformerMixin, BaseEstimator):
    """A pipeline step from raw messages to their headers and decoded text parts."""

    def fit(self, X: Any, y: Any = None) -> "MailText":
        return self

    def transform(self, X: Any) -> list[str]:
        return [letter.rest + letter.body for letter in map(Letter, X)]

    def __sklearn_is_fitted__(self) -> bool:
        return True


class Letter:
    """One message. Its `body` is the first text part, decoded, which is where words change."""

    def __init__(self, message: str | bytes) -> None:
        self._raw = message if isinstance(message, bytes) else to_bytes(message)
        parsed = email.message_from_bytes(self._raw)
        parts = _text_parts(parsed)
        texts = [_decoded(_content(part), part.get_content_charset()) for part in parts]
        self.body = texts[0] if texts else ""
        # The headers that say how a part is encoded are left out, since an edit may change them.
        headers = [
            f"{name}: {_header_text(value)}"
            for name, value in parsed.raw_items()
            if not name.lower().startswith(("content-", "mime-"))
        ]
        self.rest = "\n".join([*headers, *texts[1:], ""])
        self._charset = parts[0].get_content_charset() if parts else None
        self._transfer = _transfer(parts[0]) if parts else None
        self._foreign = set() if self.body.isascii() else set(self.body)
        self._line_end = "\r\n" if self._raw.partition(b"\n")[0].endswith(b"\r") else "\n"
        self._frames: dict[bool, tuple[bytes, bytes]] = {}

    def with_body(self, body: str) -> str:
        """Return the message with another body, in the part's own encoding if that can hold it."""
        content = self._in_own_charset(body)
        recoded = content is None
        if content is None:
            content = body.encode("utf-8", "replace")
        encoder = _ENCODERS.get("base64" if recoded else self._transfer or "")
        content = content if encoder is None else encoder(content)
        if self._line_end != "\n":
            content = content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        if recoded not in self._frames:
            self._frames[recoded] = self._frame(recoded)
        before, after = self._frames[recoded]
        return from_bytes(before + content + after)

    def _in_own_charset(self, body: str) -> bytes | None:
        if self._transfer not in ("", "7bit", "8bit", "binary", *_ENCODERS):
            return None
        if not body.isascii() and any(c > "\x7f" for c in set(body) - self._foreign):
            return None
        for charset in (self._charset or "utf-8", "latin-1"):
            try:
                content = body.encode(charset, "surrogateescape")
            except (LookupError, ValueError):
                continue
            return content if _decoded(content, self._charset) == body else None
        return None

    def _frame(self, recoded: bool) -> tuple[bytes, bytes]:
        """Return the bytes before and after the body."""
        parsed = email.message_from_bytes(self._raw)
        part = (_text_parts(parsed) or [_new_text_part(parsed)])[0]
        if recoded:
            kind = (
                part.get_content_type() if part.get_content_maintype() == "text" else "text/plain"
            )
            del part["Content-Type"], part["Content-Transfer-Encoding"], parsed["MIME-Version"]
            parsed["MIME-Version"] = "1.0"
            part["Content-Type"] = f"{kind if kind.isascii() else 'text/plain'}; charset=utf-8"
            part["Content-Transfer-Encoding"] = "base64"
        slot = _SLOT
        while slot.encode() in self._raw:
            slot += slot
        part.set_payload(slot)
        policy = _Verbatim(linesep=self._line_end, mangle_from_=True)
        written = parsed.as_bytes(unixfrom=parsed.get_unixfrom() is not None, policy=policy)
        before, _, after = written.partition(slot.encode())
        return before, after


class _Verbatim(Compat32):
    """Writes headers as they were read. Folding them anew would end a line at a form feed."""

    def fold_binary(self, name: str, value: str) -> bytes:
        return to_bytes(re.sub(r"\r\n?|\n", self.linesep, f"{name}: {value}") + self.linesep)


def _text_parts(message: Message) -> list[Message]:
    """A multipart whose boundary never comes is a leaf, and mail readers show it as text."""
    if not message.is_multipart():
        return [message] if message.get_content_maintype() in ("text", "multipart") else []
    if message.get_content_type() == "message/delivery-status":  # Its parts are only headers.
        return []
    children: Any = message.get_payload()
    return [part for child in children for part in _text_parts(child)]


def _new_text_part(message: Message) -> Message:
    """Put what the message holds beside an empty text."""
    held, part = Message(), Message()
    for name, value in list(message.raw_items()):
        if name.lower().startswith("content-"):
            held.set_raw(name, value)
            del message[name]
    held._payload, held.preamble = message._payload, message.preamble  # type: ignore[attr-defined]
    message["Content-Type"], message.preamble = "multipart/mixed", None
    message.set_payload([part, held])
    return part


def _content(part: Message) -> bytes:
    content = part.get_payload(decode=True)
    return content if isinstance(content, bytes) else b""


def _transfer(part: Message) -> str:
    return str(part.get("Content-Transfer-Encoding", "")).lower()


def _decoded(content: bytes, charset: str | None) -> str:
    try:
        return content.decode(charset or "utf-8", "surrogateescape")
    except (LookupError, ValueError):  # Spam often names a charset that is wrong, or is none.
        return content.decode("latin-1")


def _header_text(value: str) -> str:
    if not value.isascii():
        return from_bytes(value.encode("ascii", "surrogateescape"))
    if "=?" not in value:
        return value
    try:
        pieces = decode_header(value)
    except HeaderParseError:
        return value
    return " ".join(p if isinstance(p, str) else _decoded(p, charset) for p, charset in pieces)
