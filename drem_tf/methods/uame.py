"""UAME (Shao et al. 2026): each score is a Gaussian, and pairs that the tasks disagree on weigh more."""

from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from drem_tf import ops
from drem_tf.methods.method import Lists, Method, Score, Tensors
from drem_tf.options import check_number

# An item's conflict must exceed another's by this much before its variance is asked to.
_CONFLICT_GAP = 0.1


@dataclass(frozen=True)
class Uame(Method):
    """A pair's loss is -log Phi((s_i - s_j) / sqrt(U)), where U is the sum of the two scores' variances.

    An item's conflict is the standard deviation of its ranks over the tasks. `max_flip` and
    `consistency_weight` add the two halves of DrEM.
    """

    needs_network: ClassVar[bool] = True
    trials: ClassVar = [{"regulariser_weight": 0.1}, {"conflict_weight": 0.01}, {"conflict_weight": 0.3}]

    regulariser_weight: float = 0.02
    conflict_weight: float = 0.1
    adaptive: bool = True
    max_flip: float = 0.0
    consistency_weight: float = 0.0

    def __post_init__(self) -> None:
        check_number("max_flip", self.max_flip, below=0.5)

    def extra_outputs(self, tasks: int) -> dict[str, int]:
        return {"variance": 1}

    def prepare(self, lists: Lists) -> Tensors:
        ranks = ops.ranks(lists.real_logits)
        known = tf.cast(ranks > 0, tf.float32)
        share = tf.math.divide_no_nan(known, tf.reduce_sum(known, -1, keepdims=True))
        deviations = ranks - tf.reduce_sum(share * ranks, -1, keepdims=True)
        conflict = tf.sqrt(tf.reduce_sum(share * deviations**2, -1, keepdims=True))
        return {"pairs": ops.count_pairs(lists.real_logits), "conflict": conflict}

    def loss(self, lists: Lists, prepared: Tensors, score: Score, seed: tf.Tensor) -> tf.Tensor:
        logits, outputs = lists.real_logits, score(lists.real_logits)
        means, variances = outputs["scores"], variances_of(outputs)
        pairs = lists.mask[:, :, None] & lists.mask[:, None] & ~tf.eye(tf.shape(means)[1], dtype=tf.bool)
        uncertainty = variances[:, :, None] + variances[:, None]

        margins = _differences(means) * tf.math.rsqrt(uncertainty)
        # As in DrEM, squashing bounds the flip-aware form from below.
        losses = -ops.standard_normal().log_cdf(ops.squash(margins) if self.max_flip else margins)
        if self.adaptive:
            losses *= _adaptive_weights(uncertainty, pairs)
        totals = tf.einsum("bij,bijk->bk", losses, self._pair_factors(lists))

        conflicting = pairs & (_differences(prepared["conflict"][..., 0]) > _CONFLICT_GAP)
        loss = (
            ops.task_mean(totals, prepared["pairs"], lists.task_weights)
            + self.regulariser_weight * _mean(tf.math.log1p(uncertainty), pairs)
            + self.conflict_weight * _mean(tf.nn.softplus(-_differences(variances)), conflicting)
        )
        if self.consistency_weight:
            twin = lists.twin(seed)
            twin_scores = ops.squash(score(twin)["scores"])
            consistency = ops.consistency_loss(
                means, twin_scores, logits, twin, prepared["pairs"], lists.task_weights
            )
            loss += self.consistency_weight * consistency
        return loss

    def _pair_factors(self, lists: Lists) -> tf.Tensor:
        """[B, N, N, K] the factor of l(s_i, s_j) in Eq. 3, which is [i beats j] when nothing flips."""
        margins, against = _differences(lists.real_logits), 0.0
        if self.max_flip:
            flip = tf.minimum(ops.flip_probability(lists.real_logits, lists.variance), self.max_flip)
            against = flip / (1 - 2 * flip)
        return tf.where(margins > 0, 1 + against, tf.where(margins < 0, -against, 0.0))


def variances_of(outputs: Tensors) -> tf.Tensor:
    """[B, N] each score's variance."""
    return tf.nn.softplus(outputs["variance"][..., 0]) + 1e-6


def _differences(values: tf.Tensor) -> tf.Tensor:
    return values[:, :, None] - values[:, None]


def _mean(values: tf.Tensor, where: tf.Tensor) -> tf.Tensor:
    count = tf.reduce_sum(tf.cast(where, tf.float32), [1, 2])
    return tf.math.divide_no_nan(tf.reduce_sum(tf.where(where, values, 0.0), [1, 2]), count)


def _adaptive_weights(uncertainty: tf.Tensor, pairs: tf.Tensor) -> tf.Tensor:
    """From 0 for the batch's most certain pair to 2 for its least; 1 if all are alike."""
    least = tf.reduce_min(tf.where(pairs, uncertainty, float("inf")))
    spread = tf.reduce_max(tf.where(pairs, uncertainty, 0.0)) - least
    return tf.stop_gradient(tf.where(spread > 1e-9, 2 * (uncertainty - least) / spread, 1.0))
