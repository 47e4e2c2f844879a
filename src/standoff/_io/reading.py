"""What all readers share: their options, limits of size, and errors that name the file."""

import codecs
import gzip
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from standoff._core.errors import StandoffError, listing
from standoff._core.figures import counted

FilePath = str | os.PathLike[str]

ZIP_START = b"PK\x03\x04"
MOST_BYTES = 2 << 30
MOST_CELLS = 1 << 27
_ALWAYS_UNPACKED = 64 << 20
_MOST_COMPRESSION = 250
_CLUTTER = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini", re.IGNORECASE)


@dataclass(eq=False)
class Account:
    """What the reading of one data file left out, and which options it had a use for."""

    # In words. They are keys, so that a second pass over a table says nothing twice.
    skipped: dict[str, None] = field(default_factory=dict)
    unread: int = 0  # those that may be rows of data, which a gate counts as not safe
    options: set[str] = field(default_factory=set)

    def skip(self, count: int, noun: str, detail: str = "") -> None:
        if count:
            self.skipped[counted(count, noun) + detail] = None

    def skip_named(self, names: Sequence[str], noun: str) -> None:
        self.skip(len(names), noun, f" ({listing(names, 3)})")


@dataclass(frozen=True, eq=False)
class ReadOptions:
    """How to read one data file. The reader fills in `account`."""

    label: str | None = None  # the column, or the array of an .npz file, that holds the labels
    labels: FilePath | None = None  # a file that holds them instead
    id: str | None = None  # the column that names the rows
    by: Sequence[str] = ()  # the columns that group them
    text: Sequence[str] = ()  # the columns of categories, or the column of texts
    sheet: str | None = None
    encoding: str | None = None  # of a text file that is not UTF-8
    pixels: tuple[float, float] | None = None  # the values of black and white
    first_index: int | None = None  # of the first column of a LIBSVM file
    model: Any = None  # to whose columns and classes the rows and labels are matched
    are_values: bool | None = False  # the labels are a regressor's; None if more than two say so
    account: Account = field(default_factory=Account)

    def __post_init__(self) -> None:
        if self.label is not None and self.labels is not None:
            raise StandoffError("Give --label or --labels, not both.")

    @property
    def columns(self) -> list[str]:
        return [*([self.label] if self.label else []), *self.text, *self.naming]

    @property
    def naming(self) -> list[str]:
        return [*([self.id] if self.id else []), *self.by]

    @property
    def classes(self) -> list[Any]:
        return np.asarray(getattr(self.model, "classes_", ()), object).ravel().tolist()

    def as_utf8(self, content: bytes) -> bytes:
        self.account.options.add("encoding")
        try:
            name = self.encoding
            return content if name is None else content.decode(name).lstrip("\ufeff").encode()
        except LookupError:
            raise StandoffError(f"There is no encoding {name!r}. Try cp1252 or utf-16.") from None
        except UnicodeError:
            raise StandoffError(f"It is not {name} text. Give its own --encoding.") from None


@contextmanager
def reading(path: FilePath, kind: str) -> Iterator[None]:
    """Turn any failure inside the block into a StandoffError that names the file."""
    try:
        yield
    except StandoffError as error:
        raise StandoffError(f"{path}: {error}") from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise StandoffError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise StandoffError(
            f"{path} is not {kind}, or holds text that is not UTF-8. Save it again, as UTF-8. "
            "For a data file, you can also name its encoding: --encoding utf-16, say, or cp1252."
        ) from None
    # The parsers of zip, gzip, JSON, .npy and skops raise a dozen types on damaged bytes.
    except Exception as error:
        raise StandoffError(
            f"{path} is damaged, cut short or not {kind} ({str(error)[:200] or repr(error)}). "
            "Copy it or make it again."
        ) from error


def read_bytes(path: FilePath) -> bytes:
    """Return what a file or pipe holds, unpacked if it is gzip, less any byte-order mark."""
    with open(path, "rb") as stream:
        _check_size(os.fstat(stream.fileno()).st_size)
        content = _read_up_to(stream, MOST_BYTES)
    _check_size(len(content))
    if content.startswith(b"\x1f\x8b"):
        size = len(content)
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as packed:
            content = _read_up_to(packed, _most_unpacked(size))
        check_unpacked(len(content), size)
    if content[257:263] in (b"ustar\0", b"ustar "):
        raise StandoffError("It is a tar archive. Unpack it.")
    return content.removeprefix(codecs.BOM_UTF8)


def is_clutter(name: str) -> bool:
    """Say whether a name is that of a hidden file, or of one that file browsers leave."""
    return _CLUTTER.fullmatch(name) is not None


def files_under(folder: Path) -> Iterator[Path]:
    """Yield every file, relative to the folder and in order of name. Links are followed."""

    def walk(inner: Path, above: frozenset[Path]) -> Iterator[Path]:
        if (real := (folder / inner).resolve()) not in above:
            with reading(inner, "a folder"):
                entries = sorted((entry.is_dir(), entry.name) for entry in os.scandir(real))
            for is_folder, name in entries:
                yield from walk(inner / name, above | {real}) if is_folder else [inner / name]

    return walk(Path(), frozenset())


def unpacked_size(archive: ZipFile) -> int:
    """Return the size that the directory declares. `zipfile` never yields more than that."""
    return sum(member.file_size for member in archive.infolist())


def read_npy(stream: IO[bytes]) -> np.ndarray:
    """Read one array, and on to the end of the stream, which is where zip tests its checksum."""
    array = np.lib.format.read_array(stream, allow_pickle=False)
    if stream.read(1):
        raise ValueError("bytes follow the array")
    return array


def check_cells(cells: int) -> None:
    """Refuse more numbers than we hold in memory."""
    if cells > MOST_CELLS:
        raise StandoffError(f"It holds more than {MOST_CELLS:,} numbers. Split it by rows.")


def _read_up_to(stream: io.BufferedIOBase, most: int) -> bytes:
    """Read to the end, or to just past `most` bytes."""
    content = io.BytesIO()
    while content.tell() <= most and (chunk := stream.read(1 << 20)):
        content.write(chunk)
    return content.getvalue()


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise StandoffError(f"It is larger than {MOST_BYTES >> 30} GiB. Split it by rows.")


def _most_unpacked(size: int) -> int:
    return max(size, min(MOST_BYTES, _ALWAYS_UNPACKED + _MOST_COMPRESSION * size))


def check_unpacked(unpacked: int, size: int) -> None:
    """Refuse a compression bomb: a file of `size` bytes that unpacks to far more."""
    if unpacked > (most := _most_unpacked(size)):
        raise StandoffError(
            f"It unpacks to more than {most >> 20:,} MiB, the limit for a file of its size. "
            "If you trust it, save it without compression."
        )
