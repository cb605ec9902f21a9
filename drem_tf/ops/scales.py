"""Raw values and logits, as `drem_tf.data.scales` defines them, and the marking of what is missing."""

import math

import keras
import tensorflow as tf

from drem_tf.config import Kind
from drem_tf.data import scales


def floats(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.float32)


def present(values: tf.Tensor) -> tf.Tensor:
    return ~tf.math.is_nan(values)


def masked(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Marks padding as the other ops expect it.

    Args:
        values: [B, N, K].
        mask: [B, N], true on the slots that hold an item.

    Returns:
        `values`, with NaN where `mask` is false.

    >>> masked(tf.ones([1, 2, 1]), [[True, False]]).numpy().tolist()
    [[[1.0], [nan]]]
    """
    return tf.where(tf.cast(mask, tf.bool)[..., None], floats(values), math.nan)


def request_mean(values: tf.Tensor) -> tf.Tensor:
    """Each task's mean over the items of a request that have it.

    Args:
        values: [B, N, K], with NaN where missing or padded.

    Returns:
        [B, 1, K] the means, or 0 where no item has the task.

    >>> request_mean(tf.constant([[[1.0], [2.0], [np.nan]]])).numpy().tolist()
    [[[1.5]]]
    """
    missing = tf.math.is_nan(values)
    total = tf.reduce_sum(tf.where(missing, 0.0, values), 1, keepdims=True)
    return tf.math.divide_no_nan(total, tf.reduce_sum(tf.where(missing, 0.0, 1.0), 1, keepdims=True))


def to_logits(values: tf.Tensor, kind: Kind = "probability") -> tf.Tensor:
    """Puts values on the scale where noise adds to them: log(p / (1 - p)), or the log of an amount.

    Args:
        values: Of any shape. NaN stays NaN.
        kind: "probability", "amount" or "logit". Logits stay as they are.

    Returns:
        The logits. Below 1e-6 the logarithm goes on at a gentler slope, so that even 0 has a finite one.

    >>> to_logits([0.5, 0.8]).numpy().round(3)
    array([0.   , 1.386], dtype=float32)
    """
    return scales.to_logits(floats(values), kind, keras.ops)


def from_logits(logits: tf.Tensor, kind: Kind = "probability") -> tf.Tensor:
    """The inverse of `to_logits`.

    Args:
        logits: Of any shape. NaN stays NaN.
        kind: "probability", "amount" or "logit".

    Returns:
        The probabilities, amounts or logits.

    >>> from_logits([0.0]).numpy().tolist()
    [0.5]
    """
    logits = floats(logits)
    # Under some releases of XLA, the sigmoid of NaN is a number.
    return tf.where(present(logits), scales.from_logits(logits, kind, keras.ops), math.nan)
