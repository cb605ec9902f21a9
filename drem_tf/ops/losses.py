"""Logistic pair losses over K tasks at the cost of one, with hand-written gradients."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from drem_tf.feedback.design import LEAST_NOISE_SHARE, PROBIT_SLOPE
from drem_tf.internals import compiling
from drem_tf.ops.grid import Operands, Sums, by_task, row_sums, shape_of
from drem_tf.ops.pairs import weighed, weight_operand
from drem_tf.ops.scales import floats, present, request_mean
from drem_tf.ops.wins import Wins, soft_wins

# log(2 / (1 + t)) for t from 0 to 1, within 2e-7. XLA's own logarithm would take a third of the loss's time.
_NODES = (1 + np.polynomial.chebyshev.chebpts1(32)) / 2
_LOG_SERIES = np.polyfit(_NODES, np.log(2 / (1 + _NODES)), 8).tolist()
# A head whose variance in a request is below this counts as flat, which bounds the gradient of its scaling.
_FLAT = 1e-3


def squash(scores: tf.Tensor) -> tf.Tensor:
    """Keeps scores within +-5, as 5 tanh(s / 5). That bounds the robust loss from below.

    Args:
        scores: Of any shape.

    Returns:
        The bounded scores, in the same order.

    >>> squash(tf.constant([0.0, 100.0])).numpy().round(3).tolist()
    [0.0, 5.0]
    """
    return 5 * tf.tanh(floats(scores) / 5)


def task_mean(totals: tf.Tensor, counts: tf.Tensor, task_weights: tf.Tensor | None = None) -> tf.Tensor:
    """The weighted mean over tasks of `totals / counts`.

    Args:
        totals: [B, K], such as each task's sum of pair terms.
        counts: [B, K], such as its number of pairs. A task whose count is 0 adds 0.
        task_weights: [K] or [B, K]. They are equal by default.

    Returns:
        [B] a mean for each request.

    >>> task_mean(tf.constant([[2.0, 9.0]]), tf.constant([[2.0, 3.0]])).numpy().round(3).tolist()
    [2.0]
    """
    return tf.reduce_sum(totals * _shares(counts, task_weights), -1)


def pair_loss(
    scores: tf.Tensor,
    logits: tf.Tensor,
    wins: Wins,
    task_weights: tf.Tensor | None = None,
    item_weights: tf.Tensor | None = None,
) -> tf.Tensor:
    """The plain, robust or soft-label pair loss, whichever the `wins` stand for.

    Args:
        scores: [B, N].
        logits: [B, N, K], with NaN where missing or padded.
        wins: What `hard_wins`, `robust_wins` or `soft_wins` gives for the same logits and item weights.
        task_weights: [K] or [B, K]. They are equal by default.
        item_weights: [B, N], if a pair is to count as the product of its items' weights.

    Returns:
        [B] each task's mean over its pairs (0 if it has none), then the weighted mean over tasks.

    >>> logits = tf.constant([[[1.0], [0.0]]])
    >>> round(float(pair_loss(tf.zeros([1, 2]), logits, drem_tf.ops.hard_wins(logits))[0]), 3)  # log(2)
    0.693
    """
    logits = floats(logits)
    shares = _shares(wins.pairs, task_weights)
    scores = _centred(scores, logits)
    smooth = _logistic(scores, None, shares, item_weights, [logits], lambda d: tf.abs(d) > 0)
    return smooth - tf.reduce_sum(scores * tf.reduce_sum(wins.wins * shares[:, None], -1), -1)


def head_pair_loss(
    heads: tf.Tensor, logits: tf.Tensor, variance: tf.Tensor, item_weights: tf.Tensor | None = None
) -> tf.Tensor:
    """The soft-label pair loss of each task's head against that task's own order.

    It is meant to hold a head to the upstream's order and not to its scale. So within each request, the head
    is first scaled to the spread at which the upstream's own logits would meet the soft labels.

    Args:
        heads: [B, N, K] a score for each task.
        logits: [B, N, K], with NaN where missing or padded.
        variance: The variance of the noise on the logits: a number, [K] or [B, N, K].
        item_weights: [B, N], if a pair is to count as the product of its items' weights.

    Returns:
        [B, K] each task's mean over its pairs, or 0 if it has none.

    >>> logits = tf.constant([[[1.0], [0.0]]])
    >>> [round(float(head_pair_loss(gain * logits, logits, 0.5)[0, 0]), 2) for gain in (1, 9, -1)]
    [0.44, 0.44, 1.6]
    """
    logits = tf.stop_gradient(floats(logits))
    known = present(logits)

    def mean(values: tf.Tensor) -> tf.Tensor:
        return request_mean(tf.where(known, values, math.nan))

    def spread(values: tf.Tensor) -> tf.Tensor:
        return mean(tf.square(values - mean(values)))

    heads, signal = tf.where(known, floats(heads), 0.0), spread(logits)
    variance = tf.where(known, tf.maximum(floats(variance), LEAST_NOISE_SHARE * signal), 0.0)
    wanted = PROBIT_SLOPE * tf.sqrt(tf.math.divide_no_nan(signal, 2 * mean(variance)))
    scores = heads * tf.stop_gradient(wanted) * tf.math.rsqrt(spread(heads) + _FLAT)

    # Each task of each request becomes a list of its own.
    requests, slots, tasks = shape_of(logits)
    scores, logits, variance = (
        tf.reshape(by_task(x), [requests * tasks, slots, 1]) for x in (scores, logits, variance)
    )
    weights = None if item_weights is None else tf.repeat(floats(item_weights), tasks, 0)
    losses = pair_loss(scores[..., 0], logits, soft_wins(logits, variance, weights), None, weights)
    return tf.reshape(losses, [requests, tasks])


def consistency_loss(
    scores: tf.Tensor,
    twin_scores: tf.Tensor,
    logits: tf.Tensor,
    twin_logits: tf.Tensor,
    pairs: tf.Tensor,
    task_weights: tf.Tensor | None = None,
    item_weights: tf.Tensor | None = None,
) -> tf.Tensor:
    """DrEM's Eq. 5: on pairs whose order the noise kept, the twin should be ranked as the original was.

    Args:
        scores: [B, N] of the original. They get no gradient. Where two are equal, both orders count half.
        twin_scores: [B, N] of the twin.
        logits: [B, N, K], with NaN where missing or padded.
        twin_logits: [B, N, K] the twin's.
        pairs: [B, K] as `count_pairs(logits, item_weights)` gives them.
        task_weights: [K] or [B, K]. They are equal by default.
        item_weights: [B, N], if a pair is to count as the product of its items' weights.

    Returns:
        [B] each task's mean over its pairs (0 if it has none), then the weighted mean over tasks.

    >>> logits = tf.constant([[[1.0], [0.0]]])
    >>> scores, pairs = tf.constant([[1.5, 0.3]]), drem_tf.ops.count_pairs(logits)
    >>> round(float(consistency_loss(scores, scores, logits, logits, pairs)[0]), 3)
    0.263
    """
    orders = [floats(logits), floats(twin_logits)]
    shares = _shares(pairs, task_weights)
    twin_scores = _centred(twin_scores, orders[0])
    return _logistic(twin_scores, floats(scores), shares, item_weights, orders, lambda d, twin: d * twin > 0)


def _shares(pairs: tf.Tensor, task_weights: tf.Tensor | None) -> tf.Tensor:
    """[B, K] the weight of one pair of each task."""
    weights = tf.ones_like(pairs) if task_weights is None else floats(task_weights)
    return tf.stop_gradient(tf.math.divide_no_nan(weights, pairs * tf.reduce_sum(weights, -1, keepdims=True)))


def _centred(scores: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Scores about their mean, so that an offset costs no precision, and 0 on padding whatever it held."""
    real = tf.reduce_any(present(logits), -1)
    scores = tf.where(real, floats(scores), 0.0)
    mean = tf.reduce_sum(scores, -1) / tf.maximum(tf.reduce_sum(floats(real), -1), 1.0)
    return tf.where(real, scores - tf.stop_gradient(mean)[:, None], 0.0)


def _logistic(
    scores: tf.Tensor,
    teacher: tf.Tensor | None,
    shares: tf.Tensor,
    item_weights: tf.Tensor | None,
    orders: list[tf.Tensor],
    counts: Callable[..., tf.Tensor],
) -> tf.Tensor:
    """[B] the sum over i < j of n_ij (log(2 cosh(D / 2)) - t_ij D / 2).

    n_ij adds up the `shares` of the tasks whose margins in `orders` make the pair count. t_ij is the order
    of `teacher`, or 0.
    """
    items = {"z": [by_task(z) for z in orders]}
    items |= weight_operand(item_weights, rank=2) | ({} if teacher is None else {"teacher": teacher})
    task_shares = tf.unstack(shares[:, None, None], axis=-1)
    # With many tasks a strip is long enough, and more strips would only take longer to compile.
    fold = 8 if len(orders) * len(task_shares) <= 4 else 4

    def terms(i: Operands, j: Operands) -> Sums:
        margins = [
            map(tf.subtract, tf.unstack(a, axis=1), tf.unstack(b, axis=1))
            for a, b in zip(i["z"], j["z"], strict=True)
        ]
        tasks = zip(task_shares, *margins, strict=True)
        n = tf.add_n([tf.where(counts(*margin), share, 0.0) for share, *margin in tasks])
        half = i["half"] - j["half"]
        slope = tf.tanh(half)
        # log(2 cosh(x)), from the tanh that the gradient needs anyway, and with no overflow.
        value = tf.abs(half) + _log_cosh_excess(tf.abs(slope))
        if teacher is not None:
            order = floats(i["teacher"] > j["teacher"]) - floats(i["teacher"] < j["teacher"])
            value, slope = value - order * half, slope - order
        value, slope = (tf.where(n == 0, 0.0, weighed(n * term, i, j)) for term in (value, slope))
        return value, slope

    @tf.custom_gradient
    def loss(scores: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        value, slope = row_sums(terms, {"half": scores / 2, **items}, fold)
        return tf.reduce_sum(value, -1) / 2, lambda upstream: upstream[:, None] * slope / 2

    return loss(scores)


def _log_cosh_excess(t: tf.Tensor) -> tf.Tensor:
    """log(2 cosh(x)) - |x|, from t = |tanh(x)|."""
    return tf.math.polyval(_LOG_SERIES, t) if compiling() else math.log(2) - tf.math.log(1 + t)
