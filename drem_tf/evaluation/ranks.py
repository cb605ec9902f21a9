"""Sorting and ranking within requests. `offsets` [R + 1] says where each request's rows start."""

from collections.abc import Iterator

import numpy as np

from drem_tf.data.hashing import mix
from drem_tf.data.requests import to_segment_ids


def by_size(offsets: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each number of rows that occurs, and the indices of the requests that have it."""
    sizes = np.diff(offsets)
    order = np.argsort(sizes, kind="stable")
    lengths, starts = np.unique(sizes[order], return_index=True)
    return zip(lengths.tolist(), np.split(order, starts[1:]), strict=False)


def argsort(offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[M] the rows, with each request's in ascending order of `values`. Tied rows keep their order."""
    order = np.empty(len(values), np.int64)
    for n, requests in by_size(offsets):
        rows = offsets[requests, None] + np.arange(n)
        order[rows] = offsets[requests, None] + np.argsort(values[rows], axis=1, kind="stable")
    return order


def shuffle(offsets: np.ndarray, row_keys: np.ndarray) -> np.ndarray:
    """[M] the rows, with each request's in an arbitrary order that depends on `row_keys` alone."""
    return argsort(offsets, mix(row_keys, 0x9A1))


def sorted_runs(offsets: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[M] the rows as `argsort` gives them and, for each, the start and the length of its run of ties."""
    order = argsort(offsets, values)
    starts_run = np.arange(len(values)) == offsets[to_segment_ids(offsets)]
    starts_run[1:] |= values[order[1:]] != values[order[:-1]]
    starts = np.flatnonzero(starts_run)
    lengths = np.diff(starts, append=len(values))
    return order, np.repeat(starts, lengths), np.repeat(lengths, lengths)


def above_and_tied(offsets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, how many of its request score higher, and how many the same, itself included.

    >>> [counts.tolist() for counts in above_and_tied(np.array([0, 3]), np.array([1.0, 5.0, 1.0]))]
    [[1, 0, 1], [2, 1, 2]]
    """
    order, first_tied, run_lengths = sorted_runs(offsets, -scores)
    above, tied = np.empty((2, len(scores)), np.int64)
    above[order], tied[order] = first_tied - offsets[to_segment_ids(offsets)], run_lengths
    return above, tied


def in_top_k(offsets: np.ndarray, scores: np.ndarray, k: int) -> np.ndarray:
    """[M] 1 for each request's k best rows and 0 for the rest. Rows tied at the edge share what is left."""
    above, tied = above_and_tied(offsets, scores)
    return np.clip((k - above) / tied, 0, 1)
