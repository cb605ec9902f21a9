"""The metrics of `drem_tf.ops` for each of R requests of any lengths, for S scorers at once."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from drem_tf import ops
from drem_tf.data.requests import Requests
from drem_tf.evaluation import names
from drem_tf.ops.grid import by_task

# The most slots, and pairs of slots, in one call, times the number of tasks.
_SLOTS, _PAIRS = 2**17, 2**26


def pair_counts(requests: Requests, scores: np.ndarray, reference: np.ndarray) -> list[np.ndarray]:
    """[R, S, K] the pairs of `reference` [M, K] that `scores` [M, S] get right, and [R, K] of how many."""
    shape = (scores.shape[1], reference.shape[1])
    return _per_request(ops.pair_counts, requests, scores, reference, [shape, shape[1:]])


def own_pairs(requests: Requests, predictions: np.ndarray) -> np.ndarray:
    """[R, K] the pairs of each task's feedback that its own column of `predictions` [M, K] gets right."""
    return _per_request(_task_by_task, requests, predictions, requests.labels, [predictions.shape[1:]])[0]


def feedback_metrics(requests: Requests, scores: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """[R, S, K] NDCG@k, HR@k and reciprocal rank of `scores` [M, S]; NaN where a request has no positive."""
    shapes = [requests.labels.shape[1:]] * 3
    each = [_per_request(_ranking, requests, column, requests.labels, shapes, k) for column in scores.T]
    return {
        name: np.stack(x, 1) for name, *x in zip((names.NDCG, names.HIT_RATE, names.MRR), *each, strict=True)
    }


def shown_only(requests: Requests) -> tuple[np.ndarray, Requests]:
    """Which requests have a shown row, and those cut down to their shown rows: often 6 of 500."""
    kept = np.flatnonzero(requests.shown_sizes)
    if requests.shown.all():
        return kept, requests
    offsets = np.concatenate([[0], np.cumsum(requests.shown_sizes[kept])])
    return kept, Requests(requests.table.take(np.flatnonzero(requests.shown)), offsets, requests.config)


def _task_by_task(predictions: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
    requests, slots, tasks = labels.shape
    scores, reference = (tf.reshape(by_task(x), [-1, slots]) for x in (predictions, labels))
    return [tf.reshape(ops.pair_counts(scores, reference[..., None])[0], [requests, tasks])]


def _ranking(scores: tf.Tensor, labels: tf.Tensor, k: int) -> tuple[tf.Tensor, ...]:
    return ops.ndcg(scores, labels, k), ops.hit_rate(scores, labels, k), ops.reciprocal_rank(scores, labels)


@functools.cache
def _compiled(metric: Callable[..., Any]) -> Callable[..., Any]:
    return tf.function(metric, jit_compile=True, autograph=False)


def _per_request(
    metric: Callable[..., Any],
    requests: Requests,
    scores: np.ndarray,
    reference: np.ndarray,
    shapes: list[tuple[int, ...]],
    *options: int,
) -> list[np.ndarray]:
    """`metric(scores, reference, *options)` on padded batches. Each result is [R, *shape]."""
    results = [np.empty((len(requests), *shape), np.float32) for shape in shapes]
    # The row -1, which stands for padding.
    reference = np.append(reference, np.full((1, reference.shape[1]), np.nan, np.float32), axis=0)
    for indices, rows in requests.by_length():
        grain = max(1, rows.shape[1] // 8)
        width = grain * -(-requests.sizes[indices].max() // grain)
        rows = rows[:, :width]
        step = max(1, min(_SLOTS // width, _PAIRS // width**2) // reference.shape[1])
        # XLA is ten times as fast, but compiles for a fifth of a second for each shape. So its batches
        # are padded to one size, and it gets no length of list that would leave one mostly empty.
        call = metric
        if 4 * len(indices) >= step:
            call, rows = _compiled(metric), np.pad(rows, [(0, -len(rows) % step), (0, 0)], constant_values=-1)
        for start in range(0, len(indices), step):
            part, batch = indices[start : start + step], rows[start : start + step]
            values = call(scores.take(batch, axis=0), reference.take(batch, axis=0), *options)
            for result, value in zip(results, values, strict=True):
                result[part] = value.numpy()[: len(part)]
    return results
