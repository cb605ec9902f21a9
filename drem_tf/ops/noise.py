"""Gaussian noise on logits: how likely it is to reverse a pair, and a draw of it."""

import functools
import os
from typing import Any

import tensorflow as tf

from drem_tf.ops.scales import floats

# Stands in for a variance of 0, so that a margin divided by its spread is never 0 / 0.
TINY = 1e-30


@functools.cache
def standard_normal() -> Any:
    """The distribution that defines flip probabilities. It is imported on first use, which takes seconds.

    Returns:
        TensorFlow Probability's `Normal(0, 1)`.

    >>> float(standard_normal().cdf(0.0))
    0.5
    """
    # TensorFlow Transform sets this variable to 1 when imported, after which TFP fails to load.
    legacy = os.environ.pop("TF_USE_LEGACY_KERAS", None)
    try:
        with tf.init_scope():
            import tensorflow_probability as tfp

            return tfp.distributions.Normal(0.0, 1.0)
    finally:
        if legacy is not None:
            os.environ["TF_USE_LEGACY_KERAS"] = legacy


def flip_probability(logits: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """The chance that noise reversed each pair, Phi(-|z_i - z_j| / sqrt(v_i + v_j)): DrEM's Eq. 10.

    Args:
        logits: [B, N, K], with NaN where missing or padded.
        variance: The variance of the noise on the logits: a number, [K] or [B, N, K].

    Returns:
        [B, N, N, K], with 0.5 for a tie and NaN where either item is missing.

    >>> logits = tf.constant([[[1.0], [0.0]]])
    >>> round(float(flip_probability(logits, 0.5)[0, 0, 1, 0]), 3)
    0.159
    """
    logits = floats(logits)
    variance = tf.broadcast_to(floats(variance), tf.shape(logits))
    margin = tf.abs(logits[:, :, None] - logits[:, None])
    return standard_normal().cdf(-margin * tf.math.rsqrt(variance[:, :, None] + variance[:, None] + TINY))


def perturb(
    logits: tf.Tensor, variance: tf.Tensor, seed: tf.Tensor, correlation: tf.Tensor | None = None
) -> tf.Tensor:
    """Adds Gaussian noise to the logits, which gives the perturbed twin of DrEM's Eq. 4.

    Args:
        logits: [B, N, K], with NaN where missing or padded.
        variance: The variance of the noise on the logits: a number, [K] or [B, N, K].
        seed: A stateless seed, int32 [2]. It gives the same noise with and without XLA, and on any number of
            replicas.
        correlation: [K, K], the correlation between the noise of one item's tasks. There is none by default.

    Returns:
        [B, N, K] the twin's logits.

    >>> twin = perturb(tf.zeros([100, 100, 1]), variance=0.25, seed=[0, 1])
    >>> round(float(np.std(twin)), 1)
    0.5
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
