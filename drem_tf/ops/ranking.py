"""Ranks and top-of-list measures. Tied scores get the mean of their orders, and so flatter no model."""

import math
from collections.abc import Callable

import tensorflow as tf

from drem_tf.ops.grid import by_task
from drem_tf.ops.rank_counts import rank_counts
from drem_tf.ops.scales import floats, present


def ranks(logits: tf.Tensor) -> tf.Tensor:
    """Each item's rank in its request, divided by the number n of items that have the task.

    Args:
        logits: [B, N, K], with NaN where missing or padded.

    Returns:
        [B, N, K] from 1 / n for the highest to 1, and 0 where missing. Ties share their mean rank.

    >>> ranks(tf.constant([[[0.0], [2.0], [np.nan]]]))[0, :, 0].numpy().tolist()
    [1.0, 0.5, 0.0]
    """
    values = by_task(logits)
    above, tied = rank_counts(values)
    known = present(values)
    count = tf.reduce_sum(floats(known), -1, keepdims=True)
    return tf.stop_gradient(by_task(tf.where(known, (above + (tied + 1) / 2) / count, 0.0)))


def ndcg(scores: tf.Tensor, labels: tf.Tensor, k: int | None = None) -> tf.Tensor:
    """The sum over the top k of gain / log2(rank + 1), over its best value. The gain is max(label, 0).

    Args:
        scores: [B, N].
        labels: [B, N, K], with NaN where missing or padded. Only labelled items take a rank.
        k: How many of the top ranks count. None counts them all.

    Returns:
        [B, K] the NDCG, or NaN where no label is above 0.

    >>> scores, labels = tf.constant([[3.0, 2, 1]]), tf.constant([[[0.0], [1], [0]]])
    >>> round(float(ndcg(scores, labels)[0, 0]), 3)
    0.631
    """
    labels = by_task(labels)
    gains = tf.where(labels > 0, labels, 0.0)
    places = tf.range(tf.shape(labels)[-1])
    discounts = math.log(2) / tf.math.log(tf.cast(places, tf.float64) + 2)
    cumulative = tf.pad(tf.cumsum(discounts if k is None else tf.where(places < k, discounts, 0.0)), [[1, 0]])

    def dcg(values: tf.Tensor) -> tf.Tensor:
        above, tied = rank_counts(values, k)
        last, first = (tf.gather(cumulative, tf.cast(x, tf.int32)) for x in (above + tied, above))
        return tf.reduce_sum(gains * floats(last - first) / tf.maximum(tied, 1.0), -1)

    return dcg(_rankable(floats(scores)[:, None], present(labels))) / dcg(labels)


def hit_rate(scores: tf.Tensor, labels: tf.Tensor, k: int) -> tf.Tensor:
    """Whether an item with a label above 0 is in the top k.

    Args:
        scores: [B, N].
        labels: [B, N, K], with NaN where missing or padded. Only labelled items take a rank.
        k: How many of the top ranks count.

    Returns:
        [B, K] 1 or 0, a fraction where ties decide, or NaN where no label is above 0.

    >>> scores, labels = tf.constant([[3.0, 2, 1]]), tf.constant([[[0.0], [1], [0]]])
    >>> hit_rate(scores, labels, k=2).numpy().tolist()
    [[1.0]]
    """
    return _at_first_positive(lambda rank: floats(rank <= k), scores, labels)


def reciprocal_rank(scores: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """1 / the rank of the first item with a label above 0.

    Args:
        scores: [B, N].
        labels: [B, N, K], with NaN where missing or padded. Only labelled items take a rank.

    Returns:
        [B, K] the reciprocal rank, or NaN where no label is above 0.

    >>> scores, labels = tf.constant([[3.0, 2, 1]]), tf.constant([[[0.0], [1], [0]]])
    >>> reciprocal_rank(scores, labels).numpy().tolist()
    [[0.5]]
    """
    return _at_first_positive(tf.math.reciprocal, scores, labels)


def in_top_k(scores: tf.Tensor, mask: tf.Tensor, k: int) -> tf.Tensor:
    """Marks the k items with the highest scores.

    Args:
        scores: [B, N].
        mask: [B, N], true on the slots that hold an item.
        k: How many to mark.

    Returns:
        [B, N] 1 for those items and 0 for the rest. Items tied at the edge share the places left.

    >>> in_top_k(tf.constant([[3.0, 1, 1]]), tf.ones([1, 3]), k=2).numpy().tolist()
    [[1.0, 0.5, 0.5]]
    """
    above, tied = rank_counts(_rankable(floats(scores), tf.cast(mask, tf.bool)), k)
    return tf.clip_by_value(tf.math.divide_no_nan(k - above, tied), 0.0, 1.0)


def top_k_overlap(a: tf.Tensor, b: tf.Tensor, mask: tf.Tensor, k: int) -> tf.Tensor:
    """The share of one ranker's top k that is also in another's.

    Args:
        a: [B, N] the first ranker's scores.
        b: [B, N] the second's.
        mask: [B, N], true on the slots that hold an item.
        k: The size of the top.

    Returns:
        [B] the share, or NaN for a request with no items.

    >>> a, b = tf.constant([[3.0, 2, 1]]), tf.constant([[3.0, 1, 2]])
    >>> top_k_overlap(a, b, tf.ones([1, 3]), k=2).numpy().tolist()
    [0.5]
    """
    common = tf.reduce_sum(in_top_k(a, mask, k) * in_top_k(b, mask, k), -1)
    return common / tf.minimum(tf.reduce_sum(floats(mask), -1), k)


def _rankable(scores: tf.Tensor, ranked: tf.Tensor) -> tf.Tensor:
    """Scores with NaN on the items that take no rank. An item that was scored NaN comes last."""
    return tf.where(ranked, tf.where(present(scores), scores, -math.inf), math.nan)


def _at_first_positive(
    value: Callable[[tf.Tensor], tf.Tensor], scores: tf.Tensor, labels: tf.Tensor
) -> tf.Tensor:
    """[B, K] the expected `value` of the first positive's rank; NaN without one."""
    labels = by_task(labels)
    scores = _rankable(floats(scores)[:, None], present(labels))
    best = tf.reduce_max(tf.where(labels > 0, scores, -math.inf), -1, keepdims=True)
    above, tied, positives = (
        tf.reduce_sum(floats(x), -1, keepdims=True)
        for x in (scores > best, scores == best, (scores == best) & (labels > 0))
    )
    # The items tied with the best positive are drawn one by one, without replacement.
    drawn = floats(tf.range(tf.shape(labels)[-1]))
    hit = positives / tf.maximum(tied - drawn, positives)
    chances = hit * tf.math.cumprod(1 - hit, -1, exclusive=True)
    expected = tf.reduce_sum(chances * value(above + drawn + 1), -1)
    return tf.where(positives[..., 0] > 0, expected, math.nan)
