"""UREM (Yu et al. 2024): agree with each task's order, and keep enough to rebuild the tasks' values."""

from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from drem_tf import ops
from drem_tf.methods.method import Lists, Method, Score, Tensors


@dataclass(frozen=True)
class Urem(Method):
    """A decoder's squared error on the logits, less the mean of tanh(z_i - z_j) tanh(s_i - s_j)."""

    needs_network: ClassVar[bool] = True

    reconstruction_weight: float = 0.1

    def extra_outputs(self, tasks: int) -> dict[str, int]:
        return {"rebuilt": tasks}

    def loss(self, lists: Lists, prepared: Tensors, score: Score, seed: tf.Tensor) -> tf.Tensor:
        def agreement(z_i: tf.Tensor, z_j: tf.Tensor, s_i: tf.Tensor, s_j: tf.Tensor) -> tf.Tensor:
            return tf.tanh(z_i - z_j) * tf.tanh(s_i - s_j)

        outputs = score(lists.real_logits)
        logits = outputs["standardised"]
        sums = [
            ops.pair_sums(agreement, z[..., None], z, outputs["scores"]) for z in tf.unstack(logits, axis=-1)
        ]
        agreed = ops.task_mean(tf.reduce_sum(tf.concat(sums, -1), 1), prepared["pairs"], lists.task_weights)

        known = ~tf.math.is_nan(logits)
        errors = tf.square(tf.where(known, outputs["rebuilt"] - logits, 0.0))
        error = ops.task_mean(tf.reduce_sum(errors, 1), tf.reduce_sum(tf.cast(known, tf.float32), 1))
        return self.reconstruction_weight * error - agreed
