"""Words for any bucket of a `HashingVectorizer`, by running MurmurHash3 backwards.

Every step of the hash can be undone. So given the first four letters of eight and the hash, the
last four bytes follow. They are all letters about once in 9,400 tries.
"""

import numpy as np

_TRIES = 1 << 15
_FIRST, _SECOND, _STEP = 0xCC9E2D51, 0x1B873593, np.uint32(0xE6546B64)


def preimages(bucket: int, sign: int, buckets: int, count: int) -> list[str]:
    """Return `count` or more words that add `sign` to this bucket; the same ones each time."""
    random, words = np.random.default_rng(bucket), {}  # type: ignore[var-annotated]
    while len(words) < count:
        sizes = bucket + buckets * random.integers(-(-((1 << 31) - bucket) // buckets), size=_TRIES)
        heads = random.integers(97, 123, (_TRIES, 4), np.uint8)
        state = _turned(_turned(heads.view("<u4")[:, 0] * _FIRST, 15) * _SECOND, 13) * 5 + _STEP
        mixed = _turned(_over(_before_final_mix((sign * sizes).astype(np.uint32)) - _STEP, 5), 19)
        tails = _over(_turned(_over(mixed ^ state, _SECOND), 17), _FIRST)
        letters = tails.astype("<u4").view(np.uint8).reshape(-1, 4)
        usable = ((letters >= 97) & (letters < 123)).all(axis=1) & ((sizes > 0) | (sign > 0))
        for word in np.hstack([heads[usable], letters[usable]]):
            words[word.tobytes().decode()] = None
    return list(words)


def _before_final_mix(codes: np.ndarray) -> np.ndarray:
    codes = _over(codes ^ (codes >> 16), 0xC2B2AE35)
    codes = _over(codes ^ (codes >> 13) ^ (codes >> 26), 0x85EBCA6B)
    return codes ^ (codes >> 16) ^ 8  # the length of the word


def _turned(codes: np.ndarray, bits: int) -> np.ndarray:
    return (codes << bits) | (codes >> (32 - bits))


def _over(codes: np.ndarray, factor: int) -> np.ndarray:
    return codes * np.uint32(pow(factor, -1, 1 << 32))
