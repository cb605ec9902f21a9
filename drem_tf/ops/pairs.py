"""The pairs that a task orders: those of one request whose two values are present and differ."""

from collections.abc import Callable

import tensorflow as tf

from drem_tf.ops.grid import Side, by_task, row_sums, standings
from drem_tf.ops.scales import floats, present


def pair_sums(term: Callable[..., tf.Tensor], logits: tf.Tensor, *values: tf.Tensor) -> tf.Tensor:
    """[B, N, K] for each item i and task, the sum of `term` over the items j that the task puts below i.

    This is the general, differentiable form of a pair loss. Each of `values` is [B, N], and `term` gets
    each twice, for i and for j: `pair_sums(lambda s_i, s_j: tf.nn.softplus(s_j - s_i), logits, scores)`.
    """
    logits = floats(logits)
    real = tf.reduce_any(present(logits), -1)
    clean = [tf.where(real, floats(x), 0.0) for x in values]
    grid = term(*[side for x in clean for side in (x[:, None, :], x[:, :, None])])
    tasks = tf.unstack(logits, axis=-1)
    return tf.stack([tf.reduce_sum(tf.where(z[:, None, :] > z[:, :, None], grid, 0.0), 1) for z in tasks], -1)


def count_pairs(logits: tf.Tensor, item_weights: tf.Tensor | None = None) -> tf.Tensor:
    """[B, K] how many pairs each task orders. With `item_weights` [B, N], a pair counts as their product."""
    if item_weights is None:
        return tf.reduce_sum(standings(by_task(logits))[0], -1)
    return tf.reduce_sum(pair_sums(tf.multiply, logits, item_weights), 1)


def pair_counts(
    scores: tf.Tensor, reference: tf.Tensor, item_weights: tf.Tensor | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """[B, K] how many of the pairs that `reference` orders the scores get right, and [B, K] of how many.

    A pair of equal scores counts as half right, and a pair with a NaN score as wrong.
    """

    def right(i: Side, j: Side) -> Side:
        credit = tf.where(i[1] > j[1], 1.0, tf.where(i[1] == j[1], 0.5, 0.0))
        return [tf.where(i[0] > j[0], credit * pair_weight(i[2:], j[2:]), 0.0)]

    (sums,) = row_sums(right, [by_task(reference), floats(scores)[:, None], *weight_items(item_weights)])
    return tf.reduce_sum(sums, -1), count_pairs(reference, item_weights)


def weight_items(item_weights: tf.Tensor | None) -> Side:
    """What to add to the items of `row_sums` so that `pair_weight` finds it: nothing without weights."""
    return [] if item_weights is None else [floats(item_weights)[:, None]]


def pair_weight(i: Side, j: Side) -> tf.Tensor | float:
    return i[0] * j[0] if i else 1.0
