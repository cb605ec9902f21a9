"""The pairs that a task orders: those of one request whose two values are present and differ."""

from collections.abc import Callable

import tensorflow as tf

from drem_tf.ops.grid import Operands, Sums, by_task, row_sums
from drem_tf.ops.rank_counts import rank_counts
from drem_tf.ops.scales import floats, present


def pair_sums(term: Callable[..., tf.Tensor], logits: tf.Tensor, *values: tf.Tensor) -> tf.Tensor:
    """Sums any differentiable term over pairs, for a pair loss of your own. Memory grows with N squared.

    Args:
        term: A function that gets each of `values` twice: for the item i, and for an item j below it.
        logits: [B, N, K], with NaN where missing or padded.
        *values: Tensors [B, N], such as the scores.

    Returns:
        [B, N, K] for each item i and task, the sum of `term` over the items j that the task puts below i.

    >>> logits = tf.constant([[[2.0], [1.0], [1.0]]])
    >>> hinges = pair_sums(lambda s_i, s_j: tf.nn.relu(1 + s_j - s_i), logits, tf.zeros([1, 3]))
    >>> hinges[0, :, 0].numpy().tolist()
    [2.0, 0.0, 0.0]
    """
    logits = floats(logits)
    real = tf.reduce_any(present(logits), -1)
    clean = [tf.where(real, floats(x), 0.0) for x in values]
    grid = term(*[side for x in clean for side in (x[:, None, :], x[:, :, None])])
    tasks = tf.unstack(logits, axis=-1)
    return tf.stack([tf.reduce_sum(tf.where(z[:, None, :] > z[:, :, None], grid, 0.0), 1) for z in tasks], -1)


def count_pairs(logits: tf.Tensor, item_weights: tf.Tensor | None = None) -> tf.Tensor:
    """Counts the pairs that each task orders. Two equal logits make no pair.

    Args:
        logits: [B, N, K], with NaN where missing or padded.
        item_weights: [B, N], if a pair is to count as the product of its items' weights.

    Returns:
        [B, K] the number of pairs.

    >>> logits = tf.constant([[[2.0], [1.0], [1.0]]])
    >>> count_pairs(logits).numpy().tolist()
    [[2.0]]
    """
    if item_weights is None:
        return tf.reduce_sum(rank_counts(by_task(logits))[0], -1)
    return pair_counts(tf.zeros_like(item_weights), logits, item_weights)[1]


def pair_counts(
    scores: tf.Tensor, reference: tf.Tensor, item_weights: tf.Tensor | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Counts the pairs that the scores put in the right order, from which AUC follows.

    Args:
        scores: [B, N], or [B, N, V] for V rankers. Equal scores are half right, and NaN is wrong.
        reference: [B, N, K] labels or logits, with NaN where missing or padded.
        item_weights: [B, N], if a pair is to count as the product of its items' weights.

    Returns:
        [B, K] the right pairs, or [B, V, K] for V rankers; and [B, K] all the pairs.

    >>> right, pairs = pair_counts(tf.constant([[1.0, 0, 2]]), tf.constant([[[1.0], [0], [0]]]))
    >>> float(right[0, 0]), float(pairs[0, 0])
    (1.0, 2.0)
    """

    def terms(i: Operands, j: Operands) -> Sums:
        pair = tf.where(i["z"] > j["z"], weighed(1.0, i, j), 0.0)
        right = tf.where(i["s"] > j["s"], pair, tf.where(i["s"] == j["s"], pair / 2, 0.0))
        return right, pair + tf.zeros_like(i["s"])  # Both sums must have one shape.

    scores, z = floats(scores), by_task(reference)
    several = scores.shape.rank == 3
    if several:
        scores, z = by_task(scores), z[:, None]
    items = {"z": z, "s": scores[..., None, :], **weight_operand(item_weights, z.shape.rank)}
    right, pairs = (tf.reduce_sum(sums, -1) for sums in row_sums(terms, items))
    return right, pairs[:, 0] if several else pairs


def weight_operand(item_weights: tf.Tensor | None, rank: int) -> Operands:
    """Weights [B, N], if there are any, as one of the items of `row_sums`, where `weighed` finds them."""
    if item_weights is None:
        return {}
    weights = floats(item_weights)
    for _ in range(rank - 2):
        weights = weights[:, None]
    return {"weights": weights}


def weighed(term: tf.Tensor, i: Operands, j: Operands) -> tf.Tensor:
    return term * i["weights"] * j["weights"] if "weights" in i else term
