"""Gaussian noise on logits: how likely it is to reverse a pair, and a draw of it."""

import functools
import os
from typing import Any
from unittest import mock

import tensorflow as tf

from drem_tf.ops.scales import floats

# Stands in for a variance of 0, so that a margin divided by its spread is never 0 / 0.
TINY = 1e-30


@functools.cache
def standard_normal() -> Any:
    """TensorFlow Probability's `Normal(0, 1)`, imported on first use because that takes seconds."""
    # TensorFlow Transform sets this variable to 1 when imported, after which TFP fails to load.
    with mock.patch.dict(os.environ, TF_USE_LEGACY_KERAS="0"), tf.init_scope():
        import tensorflow_probability as tfp

        return tfp.distributions.Normal(0.0, 1.0)


def flip_probability(logits: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """[B, N, N, K] the chance that noise reversed each pair: Phi(-|z_i - z_j| / sqrt(v_i + v_j)), Eq. 10.

    `variance` broadcasts to [B, N, K]. A tie gives 0.5, and a missing item NaN.
    """
    logits = floats(logits)
    variance = tf.broadcast_to(floats(variance), tf.shape(logits))
    margin = tf.abs(logits[:, :, None] - logits[:, None])
    return standard_normal().cdf(-margin * tf.math.rsqrt(variance[:, :, None] + variance[:, None] + TINY))


def perturb(
    logits: tf.Tensor, variance: tf.Tensor, seed: tf.Tensor, correlation: tf.Tensor | None = None
) -> tf.Tensor:
    """[B, N, K] the twin of Eq. 4: `logits` plus Gaussian noise of that `variance`.

    `seed` is an int32 [2] stateless seed. `correlation` [K, K] links the noise of one item's tasks.
    """
    logits = floats(logits)
    noise = _normal_draws(tf.shape(logits), seed)
    if correlation is not None:
        # A step toward the identity, as tasks that move as one have no Cholesky factor.
        correlation = 0.9999 * floats(correlation) + 0.0001 * tf.eye(tf.shape(logits)[-1])
        noise = tf.einsum("bnj,kj->bnk", noise, tf.linalg.cholesky(correlation))
    return logits + tf.stop_gradient(tf.sqrt(floats(variance)) * noise)


def _normal_draws(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    # Each replica takes its own part of the whole batch's draws, so the number of replicas changes nothing.
    context = tf.distribute.get_replica_context()
    replicas, replica = (
        (context.num_replicas_in_sync, context.replica_id_in_sync_group) if context else (1, 0)
    )
    # Philox's bits are the same with and without XLA, which the floats made from them are not.
    shape = tf.concat([[replicas], shape], 0)
    bits = tf.random.stateless_uniform(shape, seed, None, None, tf.uint32, alg="philox")
    top_bits = tf.bitwise.right_shift(tf.gather(bits, replica), 9)
    return tf.math.ndtri((floats(top_bits) + 0.5) / 2**23)
