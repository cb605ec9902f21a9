"""Hashes and random draws that depend on the data alone, not on its order, batching or machine."""

import hashlib

import numpy as np
import pyarrow as pa


def hash_text(values: pa.Array) -> np.ndarray:
    """A uint64 per string. Splits rest on it, so it must never change."""
    encoded = values.dictionary_encode()
    distinct = encoded.dictionary.cast(pa.binary()).to_numpy(zero_copy_only=False)
    digests = b"".join([hashlib.blake2s(value, digest_size=8).digest() for value in distinct])
    return np.frombuffer(digests, "<u8")[encoded.indices.to_numpy()]


def mix(keys: np.ndarray, salt: np.ndarray | int) -> np.ndarray:
    """Unrelated uint64 keys from `keys` and `salt`, which broadcast (the SplitMix64 finaliser)."""
    x = keys + (np.atleast_1d(salt).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def uniform(keys: np.ndarray) -> np.ndarray:
    """A float in (0, 1) per key."""
    return ((keys >> np.uint64(12)) + 0.5) / 2.0**52
