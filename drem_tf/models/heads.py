"""The default backbone: fitted heads and their mix, as a Keras layer."""

import keras
import tensorflow as tf

from drem_tf import ops
from drem_tf.feedback import arithmetic
from drem_tf.models.backbone import Backbone, BackboneSpec, Outputs
from drem_tf.models.encoder import EncodedItems


class HeadsBackbone(Backbone):
    """`drem_tf.feedback` fits it, so it has nothing to train."""

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        assert spec.heads
        self.heads = spec.heads

    def terms(self, items: EncodedItems) -> tf.Tensor:
        """[B, N, K] each task's term. A score is their weighted sum."""
        c = self.heads.coefficients
        heads = arithmetic.head_logits(keras.ops, c, items.logits, items.categories)
        x = arithmetic.standardised(keras.ops, c, items.logits)
        if self.heads.mix == "item":
            return arithmetic.item_terms(keras.ops, c, heads, x)
        count = tf.reduce_sum(tf.cast(items.mask, tf.float32), 1)[:, None, None]
        shown = tf.clip_by_value(count, 2, self.heads.most_shown)
        return arithmetic.request_terms(
            keras.ops, c, heads, x, lambda values: ops.request_mean(ops.masked(values, items.mask)), shown
        )

    def rank(self, items: EncodedItems) -> tf.Tensor:
        return tf.reduce_sum(self.terms(items) * self.heads.weight_vector, -1)

    def call(self, items: EncodedItems) -> Outputs:
        return {"scores": self.rank(items)}
