"""Hashes and random draws that depend on the data alone, not on its order, batching or machine."""

import numpy as np
import pyarrow as pa

_ODD = np.uint64(0xD1342543DE82EF95)  # A product with an odd number loses no bits.
# Masks that keep the first 0 to 8 bytes of a word.
_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)


def hash_text(values: pa.Array) -> np.ndarray:
    """A uint64 per string. Splits rest on it, so it must never change."""
    if not len(values):
        return np.zeros(0, np.uint64)
    _, offsets, data = values.cast(pa.string()).buffers()
    bounds = np.frombuffer(offsets, np.int32)[values.offset : values.offset + len(values) + 1]
    text = np.concatenate(
        [np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], np.zeros(8, np.uint8)]
    )
    # words[i] is the eight bytes from i on, so all strings are hashed together, a word at a time.
    words: np.ndarray = np.ndarray(len(text) - 7, "<u8", text, strides=1)
    starts, left = bounds[:-1] - bounds[0], np.diff(bounds)
    keys = left.astype(np.uint64)
    rows = np.arange(len(values))
    while len(rows):
        keys[rows] = mix(keys[rows] * _ODD ^ words[starts] & _FIRST_BYTES[np.minimum(left, 8)], 0)
        longer = np.flatnonzero(left > 8)
        rows, starts, left = rows[longer], starts[longer] + 8, left[longer] - 8
    return keys


def mix(keys: np.ndarray, salt: np.ndarray | int) -> np.ndarray:
    """Unrelated uint64 keys from `keys` and `salt`, which broadcast (the SplitMix64 finaliser)."""
    x = keys + (np.atleast_1d(salt).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def uniform(keys: np.ndarray) -> np.ndarray:
    """A float in (0, 1) per key."""
    return ((keys >> np.uint64(12)) + 0.5) / 2.0**52
