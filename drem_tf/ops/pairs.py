"""The pairs that a task orders: those of one request whose two values are present and differ."""

from collections.abc import Callable

import tensorflow as tf

from drem_tf.ops.grid import Items, Sums, by_task, row_sums
from drem_tf.ops.scales import floats, present
from drem_tf.ops.standings import standings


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
    return pair_counts(tf.zeros_like(item_weights), logits, item_weights)[1]


def pair_counts(
    scores: tf.Tensor, reference: tf.Tensor, item_weights: tf.Tensor | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """[B, K] how many of the pairs that `reference` orders the scores get right, and [B, K] of how many.

    A pair of equal scores counts as half right, and a pair with a NaN score as wrong. Scores [B, N, V] of V
    rankers give [B, V, K] right pairs.
    """

    def terms(i: Items, j: Items) -> Sums:
        pair = tf.where(i["z"] > j["z"], weighed(1.0, i, j), 0.0)
        right = tf.where(i["s"] > j["s"], pair, tf.where(i["s"] == j["s"], pair / 2, 0.0))
        return right, pair + tf.zeros_like(i["s"])  # Both sums must have one shape.

    scores, z = floats(scores), by_task(reference)
    several = scores.shape.rank == 3
    if several:
        scores, z = by_task(scores), z[:, None]
    items = {"z": z, "s": scores[..., None, :], **weight_items(item_weights, z.shape.rank)}
    right, pairs = (tf.reduce_sum(sums, -1) for sums in row_sums(terms, items))
    return right, pairs[:, 0] if several else pairs


def weight_items(item_weights: tf.Tensor | None, rank: int) -> Items:
    """Weights [B, N], if there are any, as one of the items of `row_sums`, where `weighed` finds them."""
    if item_weights is None:
        return {}
    weights = floats(item_weights)
    for _ in range(rank - 2):
        weights = weights[:, None]
    return {"weights": weights}


def weighed(term: tf.Tensor, i: Items, j: Items) -> tf.Tensor:
    return term * i["weights"] * j["weights"] if "weights" in i else term
