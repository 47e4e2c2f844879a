"""The certificate of `standoff verify`: an uncompressed .npz of a counterexample, or of proofs."""

import os
from decimal import Decimal
from itertools import pairwise
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np

from standoff._core.box_property import Verdict
from standoff._core.errors import StandoffError
from standoff._core.options import checked_arithmetic
from standoff._io.reading import FilePath, reading, unpacked_size
from standoff._io.writing import replacing
from standoff._search.certificates import NO_PROOF, joined

_VERSION = 1
_PROOF_PARTS = ("steps", "step_starts", "weights", "weight_starts")


def save_verdict(verdict: Verdict, path: FilePath) -> None:
    arrays: dict[str, Any] = {"verdict": verdict.word, "arithmetic": verdict.arithmetic}
    if verdict.inputs is not None:
        arrays["inputs"] = np.array([f"{value:f}".encode() for value in verdict.inputs])
    else:
        proofs = [NO_PROOF, *(proof or NO_PROOF for proof in verdict.proofs or ())]
        arrays |= zip(_PROOF_PARTS, joined(proofs), strict=True)
    with replacing(path) as stream:
        np.savez(stream, version=_VERSION, **arrays)


def is_verdict(path: FilePath) -> bool:
    if not is_zipfile(path):
        return False
    with reading(path, "a standoff result"), ZipFile(path) as archive:
        return "verdict.npy" in archive.namelist()


def load_verdict(path: FilePath) -> Verdict:
    with reading(path, "a certificate of standoff verify"), np.load(path) as stored:
        if unpacked_size(stored.zip) > os.path.getsize(path):
            raise StandoffError("It is compressed. Use the file as `verify -o` wrote it.")
        if stored["version"] != _VERSION:
            raise StandoffError(f"It has format version {stored['version']}. Upgrade standoff.")
        arithmetic = checked_arithmetic(str(stored["arithmetic"]))
        if stored["verdict"] == "sat":
            # With no exponent, a number is no larger than its text.
            texts = [text.decode() for text in stored["inputs"].tolist()]
            if not all(text.lstrip("-").replace(".", "", 1).isdecimal() for text in texts):
                raise ValueError("an input is not a plain decimal")
            return Verdict("sat", [*map(Decimal, texts)], arithmetic=arithmetic)
        steps, step_starts, weights, weight_starts = (stored[name].ravel() for name in _PROOF_PARTS)
        steps, weights = steps.astype(np.int32), weights.astype(np.float64)
        spans = zip(pairwise(step_starts[1:]), pairwise(weight_starts[1:]), strict=True)
        proofs: Any = [(steps[slice(*a)], weights[slice(*b)]) for a, b in spans]
        return Verdict("unsat", proofs=proofs, arithmetic=arithmetic)
