"""The metrics of `drem_tf.ops` for each of R requests of any lengths, for S scorers at once."""

from collections.abc import Iterator

import numpy as np

from drem_tf import ops
from drem_tf.data.requests import Requests, pad
from drem_tf.evaluation import names

# Slots and pairs of slots per call, times tasks. The first keeps a call's tensors in the processor's cache.
_SLOTS, _PAIRS = 2**17, 2**22


def batches(requests: Requests) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`Requests.by_length`, in parts of bounded size and with no padding that all of a part's lists share."""
    tasks = len(requests.config.tasks)
    for indices, rows in requests.by_length():
        order = np.argsort(requests.sizes[indices], kind="stable")
        step = max(1, min(_SLOTS // rows.shape[1], _PAIRS // rows.shape[1] ** 2) // tasks)
        for start in range(0, len(order), step):
            part = order[start : start + step]
            yield indices[part], rows[part, : requests.sizes[indices[part[-1]]]]


def pair_counts(
    requests: Requests, scores: np.ndarray, reference: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[R, S, K] the pairs of `reference` [M, K] that `scores` [M, S] get right, and [R, K] of how many."""
    right = np.zeros((len(requests), scores.shape[1], reference.shape[1]), np.float32)
    pairs = np.zeros((len(requests), reference.shape[1]), np.float32)
    for indices, rows in batches(requests):
        padded = pad(reference, rows, np.nan)
        for s, column in enumerate(scores.T):
            right[indices, s], pairs[indices] = ops.pair_counts(column[rows], padded)
    return right, pairs


def feedback_metrics(requests: Requests, scores: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """[R, S, K] NDCG@k, HR@k and reciprocal rank of `scores` [M, S]; NaN where a request has no positive."""
    shape = (len(requests), scores.shape[1], len(requests.config.tasks))
    found = {name: np.empty(shape, np.float32) for name in (names.NDCG, names.HIT_RATE, names.MRR)}
    for indices, rows in batches(requests):
        labels = pad(requests.labels, rows, np.nan)
        for s, column in enumerate(scores.T):
            padded = column[rows]
            found[names.NDCG][indices, s] = ops.ndcg(padded, labels, k)
            found[names.HIT_RATE][indices, s] = ops.hit_rate(padded, labels, k)
            found[names.MRR][indices, s] = ops.reciprocal_rank(padded, labels)
    return found


def shown_only(requests: Requests) -> tuple[np.ndarray, Requests]:
    """Which requests have a shown row, and those cut down to their shown rows: often 6 of 500."""
    sizes = np.bincount(requests.owners[requests.shown], minlength=len(requests))
    kept = np.flatnonzero(sizes)
    if requests.shown.all():
        return kept, requests
    offsets = np.concatenate([[0], np.cumsum(sizes[kept])])
    return kept, Requests(requests.table.take(np.flatnonzero(requests.shown)), offsets, requests.config)
