"""EMER's self-evolving task weights: a task that the model has got worse at gains weight."""

import tensorflow as tf

from drem_tf import ops
from drem_tf.models import Ranker
from drem_tf.models.encoder import EncodedItems

# Both are our reconstruction: the cut-off of the DCG, and the steps after which the earlier copy is renewed.
_TOP, _REFRESH_STEPS = 10, 100


class EvolvingWeights:
    """Keeps an earlier copy of the backbone, and gives the factors on the task weights."""

    def __init__(self, ranker: Ranker) -> None:
        self._now, self._before = ranker.backbone, Ranker(ranker.config, ranker.statistics).backbone
        self._directions = tf.constant(ranker.config.directions, tf.float32)
        self.variables = self._before.weights

    def __call__(self, items: EncodedItems) -> tf.Tensor:
        """[B, K] DCG of a recent copy of the model over DCG of the model, with the pxtr as the gain."""
        gains = ops.masked(ops.from_logits(items.logits * self._directions), items.mask)
        before, now = (
            ops.ndcg(backbone(items)["scores"], gains, _TOP) for backbone in (self._before, self._now)
        )
        ratio = tf.stop_gradient(before / now)
        return tf.where(tf.math.is_nan(ratio), 1.0, tf.clip_by_value(ratio, 0.5, 2.0))

    def refresh(self) -> None:
        """Makes the copy equal to the model."""
        for copy, weight in zip(self._before.weights, self._now.weights, strict=True):
            copy.value.assign(weight.value)

    def after_step(self, step: tf.Tensor) -> None:
        tf.cond(step % _REFRESH_STEPS == 0, self.refresh, lambda: None)
