"""Ranks and top-of-list measures. Tied scores get the mean of their orders, and so flatter no model."""

import math
from collections.abc import Callable

import tensorflow as tf

from drem_tf.ops.grid import by_task
from drem_tf.ops.scales import floats, present
from drem_tf.ops.standings import standings


def ranks(logits: tf.Tensor) -> tf.Tensor:
    """[B, N, K] rank / n among the n items that have the task: 1 / n is the highest, and 0 is missing."""
    values = by_task(logits)
    above, tied = standings(values)
    known = present(values)
    count = tf.reduce_sum(floats(known), -1, keepdims=True)
    return tf.stop_gradient(by_task(tf.where(known, (above + (tied + 1) / 2) / count, 0.0)))


def ndcg(scores: tf.Tensor, labels: tf.Tensor, k: int | None = None) -> tf.Tensor:
    """[B, K] NDCG@k among the labelled items, with max(label, 0) as the gain. NaN where none is positive."""
    labels = by_task(labels)
    gains = tf.where(labels > 0, labels, 0.0)
    places = tf.range(tf.shape(labels)[-1])
    discounts = math.log(2) / tf.math.log(tf.cast(places, tf.float64) + 2)
    reach = tf.pad(tf.cumsum(discounts if k is None else tf.where(places < k, discounts, 0.0)), [[1, 0]])

    def dcg(values: tf.Tensor) -> tf.Tensor:
        above, tied = standings(values, k)
        last, first = (tf.gather(reach, tf.cast(x, tf.int32)) for x in (above + tied, above))
        return tf.reduce_sum(gains * floats(last - first) / tf.maximum(tied, 1.0), -1)

    return dcg(_entrants(floats(scores)[:, None], present(labels))) / dcg(labels)


def hit_rate(scores: tf.Tensor, labels: tf.Tensor, k: int) -> tf.Tensor:
    """[B, K] whether a positive is in the top k of the labelled items. NaN where none is positive."""
    return _at_first_positive(lambda rank: floats(rank <= k), scores, labels)


def reciprocal_rank(scores: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """[B, K] 1 / the rank of the first positive among the labelled items. NaN where none is positive."""
    return _at_first_positive(tf.math.reciprocal, scores, labels)


def in_top_k(scores: tf.Tensor, mask: tf.Tensor, k: int) -> tf.Tensor:
    """[B, N] 1 for the k best items and 0 for the rest. Items tied at the edge share the places left."""
    above, tied = standings(_entrants(floats(scores), tf.cast(mask, tf.bool)), k)
    return tf.clip_by_value(tf.math.divide_no_nan(k - above, tied), 0.0, 1.0)


def top_k_overlap(a: tf.Tensor, b: tf.Tensor, mask: tf.Tensor, k: int) -> tf.Tensor:
    """[B] the share of the top k by scores `a` that is also in the top k by `b`. NaN for an empty request."""
    common = tf.reduce_sum(in_top_k(a, mask, k) * in_top_k(b, mask, k), -1)
    return common / tf.minimum(tf.reduce_sum(floats(mask), -1), k)


def _entrants(scores: tf.Tensor, ranked: tf.Tensor) -> tf.Tensor:
    """Scores with NaN on the items that take no rank. An item that was scored NaN comes last."""
    return tf.where(ranked, tf.where(present(scores), scores, -math.inf), math.nan)


def _at_first_positive(
    worth: Callable[[tf.Tensor], tf.Tensor], scores: tf.Tensor, labels: tf.Tensor
) -> tf.Tensor:
    """[B, K] the expected `worth` of the first positive's rank; NaN without one."""
    labels = by_task(labels)
    scores = _entrants(floats(scores)[:, None], present(labels))
    best = tf.reduce_max(tf.where(labels > 0, scores, -math.inf), -1, keepdims=True)
    above, tied, positives = (
        tf.reduce_sum(floats(x), -1, keepdims=True)
        for x in (scores > best, scores == best, (scores == best) & (labels > 0))
    )
    # The items tied with the best positive are drawn one by one, without replacement.
    drawn = floats(tf.range(tf.shape(labels)[-1]))
    hit = positives / tf.maximum(tied - drawn, positives)
    chances = hit * tf.math.cumprod(1 - hit, -1, exclusive=True)
    expected = tf.reduce_sum(chances * worth(above + drawn + 1), -1)
    return tf.where(positives[..., 0] > 0, expected, math.nan)
