"""The record of the files that a run was made from."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from standoff._io.reading import files_under, is_clutter, reading
from standoff._result.origin import Source


def source_of(model: str | None, data: str, options: dict[str, Any], by: Sequence[str]) -> Source:
    """`model` is None for a program, whose command may hold secrets."""
    columns = {name: options[name] for name in ("label", "id", "text") if name in options}
    return Source(
        model=_name(model or ""),
        model_sha256="" if model is None else sha256_of(model),
        data=_name(data),
        data_sha256=sha256_of(data),
        columns=columns | ({"by": tuple(by)} if by else {}),
    )


def sha256_of(path: str | Path) -> str:
    """Digest a file as `sha256sum` does, or a folder's files with their names. A pipe gets ""."""
    if os.path.isdir(path):
        files = (f for f in files_under(Path(path)) if not any(map(is_clutter, f.parts)))
        lines = (f"{sha256_of(Path(path, file))}  {file.as_posix()}\n" for file in files)
        return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()
    if not os.path.isfile(path):
        return ""
    with reading(path, "a file"), open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _name(path: str) -> str:
    """The folders above a file are left out, since a result is shared."""
    return path and os.path.basename(os.path.abspath(path))
