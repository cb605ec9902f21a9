"""UAME's baselines, reconstructed from their one-line descriptions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from drem_tf import ops
from drem_tf.methods.method import Lists, Method, Score, Tensors
from drem_tf.methods.uame import Uame, variances_of


@dataclass(frozen=True)
class RankDist(Uame):
    """Serves minus the expected rank under the scores' Gaussians."""

    adaptive: bool = False

    def rank(self, outputs: Tensors, mask: tf.Tensor) -> tf.Tensor:
        means, variances = outputs["scores"], variances_of(outputs)
        uncertainty = variances[:, None] + variances[:, :, None]
        margins = (means[:, None] - means[:, :, None]) * tf.math.rsqrt(uncertainty)
        # An item beats itself half of the time, which with the other half makes the 1 that ranks start at.
        return -0.5 - tf.reduce_sum(tf.where(mask[:, None], ops.standard_normal().cdf(margins), 0.0), -1)


@dataclass(frozen=True)
class EbRank(Uame):
    """Serves an upper confidence bound, `optimism` standard deviations above the mean."""

    trials: ClassVar = [{"optimism": 0.1}, {"optimism": 1.0}]

    adaptive: bool = False
    optimism: float = 0.5

    def rank(self, outputs: Tensors, mask: tf.Tensor) -> tf.Tensor:
        return outputs["scores"] + self.optimism * tf.sqrt(variances_of(outputs))


@dataclass(frozen=True)
class LossWeighted(Method):
    """Stands in for ANSL: a pair weighs its loss over the batch's mean loss, up to `cap`."""

    cap: float = 5.0

    def loss(self, lists: Lists, prepared: Tensors, score: Score, seed: tf.Tensor) -> tf.Tensor:
        logits, scores = lists.real_logits, ops.squash(score(lists.real_logits)["scores"])

        def totals_with(emphasis: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
            def term(s_i: tf.Tensor, s_j: tf.Tensor, weight_i: tf.Tensor, weight_j: tf.Tensor) -> tf.Tensor:
                loss = tf.nn.softplus(s_j - s_i)
                return weight_i * weight_j * loss * tf.stop_gradient(emphasis(loss))

            return tf.reduce_sum(ops.pair_sums(term, logits, scores, lists.weights), 1)

        plain = totals_with(tf.ones_like)
        inverse_mean = tf.math.divide_no_nan(tf.reduce_sum(prepared["pairs"]), tf.reduce_sum(plain))
        totals = totals_with(lambda loss: tf.minimum(loss * inverse_mean, self.cap))
        return ops.task_mean(totals, prepared["pairs"], lists.task_weights)
