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
    """`values` [B, N, K], with NaN on the slots where `mask` [B, N] is false."""
    return tf.where(tf.cast(mask, tf.bool)[..., None], floats(values), math.nan)


def request_mean(values: tf.Tensor) -> tf.Tensor:
    """[B, 1, K] each task's mean over the items that have it; 0 where none has."""
    missing = tf.math.is_nan(values)
    total = tf.reduce_sum(tf.where(missing, 0.0, values), 1, keepdims=True)
    return tf.math.divide_no_nan(total, tf.reduce_sum(tf.where(missing, 0.0, 1.0), 1, keepdims=True))


def to_logits(values: tf.Tensor, kind: Kind = "probability") -> tf.Tensor:
    """Values of any shape on the scale where noise adds to them. NaN stays NaN."""
    return scales.to_logits(floats(values), kind, keras.ops)


def from_logits(logits: tf.Tensor, kind: Kind = "probability") -> tf.Tensor:
    """The inverse of `to_logits`. NaN stays NaN."""
    logits = floats(logits)
    inverse = {"probability": tf.sigmoid, "amount": tf.exp, "logit": tf.identity}[kind]
    # Under some releases of XLA, the sigmoid of NaN is a number.
    return tf.where(present(logits), inverse(logits), math.nan)
