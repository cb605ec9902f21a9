"""A small network: each item is scored alone, and meets its request through ranks and means."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from drem_tf.models.backbone import BackboneSpec, Outputs
from drem_tf.models.network import Network, per_item


class Mlp(Network):
    def __init__(self, spec: BackboneSpec, units: Sequence[int] = (64, 32), embedding_size: int = 8) -> None:
        super().__init__(spec, embedding_size)
        self.stack = [keras.layers.Dense(width, "relu") for width in units]

    def represent(self, features: tf.Tensor, mask: tf.Tensor) -> Outputs:
        # On a matrix, TensorFlow fuses each layer's product, bias and activation into one kernel.
        hidden = tf.reshape(features, [-1, features.shape[-1]])
        for layer in self.stack:
            hidden = layer(hidden)
        return {"hidden": per_item(hidden, mask, hidden.shape[-1])}
