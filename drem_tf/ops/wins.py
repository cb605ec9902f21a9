"""Wins: all that a logistic pair loss needs to know of the labels, in O(N) numbers a task.

With D = s_i - s_j and i the item that the task prefers, the plain, robust and soft-label terms of a pair are
all `log(2 cosh(D / 2)) - u D`. Only the credit u differs. An item's wins are the sum of u over the pairs that
it wins, less the sum over those that it loses. They depend on no score, so they can be computed once.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from drem_tf.ops.grid import Operands, Sums, by_task, row_sums
from drem_tf.ops.noise import TINY
from drem_tf.ops.pairs import weighed, weight_operand
from drem_tf.ops.scales import floats


class Wins(NamedTuple):
    """All that `pair_loss` needs to know of the labels. It depends on no score, so it can be cached.

    Attributes:
        wins: [B, N, K] each item's credit over the pairs that it wins, less that over those it loses.
        pairs: [B, K] how many pairs each task orders.

    >>> hard_wins(tf.constant([[[1.0], [0.0]]])).pairs.numpy().tolist()
    [[1.0]]
    """

    wins: tf.Tensor
    pairs: tf.Tensor


def hard_wins(logits: tf.Tensor, item_weights: tf.Tensor | None = None) -> Wins:
    """The wins of the plain loss l(s_i, s_j) = softplus(s_j - s_i), whose credit is 1/2.

    Args:
        logits: [B, N, K], with NaN where missing or padded.
        item_weights: [B, N], if a pair is to count as the product of its items' weights.

    Returns:
        The `Wins`, for `pair_loss`.

    >>> logits = tf.constant([[[2.0], [1.0], [1.0]]])
    >>> hard_wins(logits).wins[0, :, 0].numpy().tolist()
    [1.0, -0.5, -0.5]
    """
    return _wins(lambda x: 0.5 * tf.sign(x), logits, 0.0, item_weights)


def robust_wins(
    logits: tf.Tensor, variance: tf.Tensor, max_flip: float = 0.4, item_weights: tf.Tensor | None = None
) -> Wins:
    """The wins of DrEM's Eq. 3, whose credit is 1 / (2 (1 - 2e)) for a flip probability e.

    Args:
        logits: [B, N, K], with NaN where missing or padded.
        variance: The variance of the noise on the logits: a number, [K] or [B, N, K].
        max_flip: The cap on e, below 0.5.
        item_weights: [B, N], if a pair is to count as the product of its items' weights.

    Returns:
        The `Wins`, for `pair_loss`.

    >>> logits = tf.constant([[[1.0], [0.0]]])
    >>> round(float(robust_wins(logits, variance=0.5).wins[0, 0, 0]), 3)
    0.732
    """
    if max_flip == 0:
        return hard_wins(logits, item_weights)
    cap = 0.5 / (1 - 2 * max_flip)

    def credit(x: tf.Tensor) -> tf.Tensor:
        # XLA compiles each `where` to one instruction, and `minimum` or `maximum` to four.
        u = 0.5 / tf.math.erf(x)
        u = tf.where(u > cap, cap, u)
        return tf.where(u < -cap, -cap, u)

    return _wins(credit, logits, variance, item_weights)


def soft_wins(logits: tf.Tensor, variance: tf.Tensor, item_weights: tf.Tensor | None = None) -> Wins:
    """The wins of (1 - e) l(s_i, s_j) + e l(s_j, s_i) for a flip probability e, whose credit is (1 - 2e) / 2.

    Args:
        logits: [B, N, K], with NaN where missing or padded.
        variance: The variance of the noise on the logits: a number, [K] or [B, N, K].
        item_weights: [B, N], if a pair is to count as the product of its items' weights.

    Returns:
        The `Wins`, for `pair_loss`.

    >>> logits = tf.constant([[[1.0], [0.0]]])
    >>> round(float(soft_wins(logits, variance=0.5).wins[0, 0, 0]), 3)
    0.341
    """
    return _wins(lambda x: 0.5 * tf.math.erf(x), logits, variance, item_weights)


def _wins(
    credit: Callable[[tf.Tensor], tf.Tensor],
    logits: tf.Tensor,
    variance: tf.Tensor,
    item_weights: tf.Tensor | None,
) -> Wins:
    """`credit` gives u, with the sign of x, from x = (z_i - z_j) / sqrt(2 (v_i + v_j)).

    The flip probability is e = Phi(-sqrt(2) |x|), so 1 - 2e = erf(|x|).
    """
    items = {"z": by_task(logits), **weight_operand(item_weights, rank=3)}
    variance = tf.stop_gradient(floats(variance))
    if variance.shape.rank > 1:
        items["v"] = by_task(tf.broadcast_to(variance, tf.shape(logits)))

    def terms(i: Operands, j: Operands) -> Sums:
        margin = i["z"] - j["z"]
        # A variance per task needs no square root per pair.
        spread = i["v"] + j["v"] if "v" in i else 2 * variance[..., None, None]
        u = weighed(credit(margin * tf.math.rsqrt(2 * spread + TINY)), i, j)
        ordered = tf.abs(margin) > 0
        # Each pair comes twice, once for each of its items.
        return tf.where(ordered, u, 0.0), tf.where(ordered, weighed(0.5, i, j), 0.0)

    wins, pairs = row_sums(terms, items)
    return Wins(by_task(wins), tf.reduce_sum(pairs, -1))
