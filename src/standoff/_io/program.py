"""A program as a black box: inputs go to its standard input, and it prints a line for each."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._core.errors import StandoffError
from standoff._core.failures import ModelFailed
from standoff._io.labels import matched_label

_MOST_BYTES_PER_ANSWER = 1 << 15
_ENVELOPE = b"From standoff Thu Jan  1 00:00:00 1970\n"
_LABEL_AND_SCORE = re.compile(r".*[\s,][-+]?\d*\.\d+(e[-+]?\d+)?|[-+]?\d*\.\d*[1-9].*", re.I)


class ProgramError(Exception):
    """The program ended badly, perhaps on account of one input."""


@dataclass(frozen=True)
class Program:
    """A function from a batch of rows or messages to what `command` says of them.

    feed: "lines" writes rows as CSV, under their column names if they have any, and messages one
        to a line. "mbox" writes messages as a mailbox. "each" runs the program once per input.
    prints: "label" takes each line whole, "first-word" its first word, and "scores" reads one
        number per class from it.
    exit_codes: the statuses that mean success.
    seconds: the limit on one run.
    """

    command: Sequence[str]
    _: KW_ONLY
    feed: str = "lines"
    prints: str = "label"
    exit_codes: Collection[int] = (0,)
    seconds: float = 60.0
    keeps_its_own_time: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not self.command or shutil.which(self.command[0]) is None:
            raise StandoffError(
                f"There is no program {next(iter(self.command), '')!r} that can be run. Give its "
                'path, or its interpreter first, as in "python3 model.py".'
            )

    def __call__(self, inputs: Any) -> np.ndarray:
        inputs = inputs.toarray() if sparse.issparse(inputs) else inputs
        if not isinstance(inputs, pd.DataFrame | np.ndarray):
            inputs = np.array(list(inputs), object)
        parts = [inputs]
        if self.feed == "each":
            parts = [inputs[k : k + 1] for k in range(len(inputs))]
        return self._answers([line for p in parts for line in self._run(self._written(p), len(p))])

    def _written(self, inputs: Any) -> bytes:
        if inputs.ndim > 1:
            if self.feed == "mbox":
                raise ModelFailed("--feed mbox is for messages, but these are rows. Drop it.")
            named = isinstance(inputs, pd.DataFrame)
            frame = inputs if named else pd.DataFrame(inputs.reshape(len(inputs), -1))
            named = named and all(isinstance(name, str) for name in frame.columns)
            frame = frame.astype(dict.fromkeys(frame.select_dtypes("bool"), float))
            return frame.to_csv(index=False, header=named, lineterminator="\n").encode()
        messages = [
            m if isinstance(m, bytes) else m.encode(errors="surrogateescape") for m in inputs
        ]
        if self.feed == "lines":
            return b"".join(b" ".join(message.splitlines()) + b"\n" for message in messages)
        return b"".join(map(_in_mailbox, messages) if self.feed == "mbox" else messages)

    def _run(self, given: bytes, count: int) -> list[str]:
        most = _MOST_BYTES_PER_ANSWER * (count + 1)
        status, printed, complaint = self._outcome(given, most)
        if len(printed) > most:
            raise ModelFailed(
                f"Given {count:,} inputs, the program printed more than {most:,} bytes. It must "
                "print one line for each."
            )
        if status not in self.exit_codes:
            said = f" and said {complaint!r}" if complaint else ""
            advice = " If that status is no error, list it in --exit-codes." * (status > 0)
            raise ProgramError(f"The program exited with the status {status}{said}.{advice}")
        lines = [line.strip() for line in printed.decode("utf-8-sig", "replace").split("\n")]
        lines = [line for line in lines if line]
        if len(lines) != count:
            start = f", starting with {lines[0][:80]!r}" if lines else ""
            raise ModelFailed(
                f"Given {count:,} inputs, the program printed {len(lines):,} lines{start}. It must "
                "print one line for each, and nothing else. If it takes one input at a time, pass "
                "--feed each."
            )
        return lines

    def _outcome(self, given: bytes, most: int) -> tuple[int, bytes, str]:
        """Return the exit status, the output and the last line of standard error."""
        with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as errors:
            source.write(given)
            source.seek(0)
            try:
                process = subprocess.Popen(
                    self.command,
                    stdin=source,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    start_new_session=True,
                )
            except OSError as error:
                raise ModelFailed(
                    f"Cannot run {self.command[0]!r}: {error.strerror}. If it is a script, give "
                    "its interpreter first."
                ) from None
            printed = self._finish(process, most)
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - 300))
            complaint = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        return process.returncode, printed, complaint

    def _finish(self, process: "subprocess.Popen[bytes]", most: int) -> bytes:
        output: list[bytes] = []

        def read() -> None:
            assert process.stdout is not None
            with process.stdout:
                output.append(process.stdout.read(most + 1))
            if len(output[0]) <= most:
                process.wait()

        # A thread, since a pipe can be kept open by a child that outlives even the kill.
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            reader.join(min(self.seconds, threading.TIMEOUT_MAX))
            if reader.is_alive():
                raise ModelFailed(
                    f"The program gave no answer in {self.seconds:g} seconds, and was stopped. If "
                    "it is just slow, raise --time-limit."
                )
        finally:
            if process.returncode is None:
                _kill(process)
        return output[0]

    def _answers(self, lines: list[str]) -> np.ndarray:
        if self.prints == "scores":
            try:
                return np.array([line.replace(",", " ").split() for line in lines], float)
            except ValueError:
                raise ModelFailed(
                    f"The program printed lines such as {lines[0][:80]!r}. With --prints scores, "
                    "every line must hold one number for each class."
                ) from None
        if self.prints == "first-word":
            lines = [re.split(r"[\s,]", line, maxsplit=1)[0] for line in lines]
        places, spellings = pd.factorize(np.array(lines, object))
        for spelling in filter(_LABEL_AND_SCORE.fullmatch, spellings):
            raise ModelFailed(
                f"The program printed {spelling[:80]!r}, which holds a score. Pass --prints "
                "first-word if the label comes first, or --prints scores if there is none."
            )
        return np.array([matched_label(spelling, []) for spelling in spellings], object)[places]


def _in_mailbox(message: bytes) -> bytes:
    envelope = re.match(rb"From .*\n", message)
    body = re.sub(rb"(?m)^From ", b">From ", message[envelope.end() if envelope else 0 :])
    return (envelope[0] if envelope else _ENVELOPE) + body.removesuffix(b"\n") + b"\n\n"


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """End the program and, where there are process groups, whatever it started."""
    with suppress(ProcessLookupError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
    process.wait()
