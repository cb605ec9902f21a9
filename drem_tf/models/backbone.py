"""What every backbone is: a layer from encoded requests to scores."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import tensorflow as tf

from drem_tf.config import Config
from drem_tf.methods.method import Method
from drem_tf.models.encoder import Items
from drem_tf.models.statistics import FeatureStatistics

Outputs = dict[str, tf.Tensor]
# From the shape [B, N, C] of the categories to a factor for each one's embedding.
Keep = Callable[[tf.Tensor], tf.Tensor]


@dataclass(frozen=True)
class Blueprint:
    """All that a backbone's weights depend on, beside its own options."""

    config: Config
    statistics: FeatureStatistics
    categories: int
    method: Method


class Backbone(keras.layers.Layer):
    """`call(items)` gives "scores" [B, N] and whatever else training needs.

    The other methods are for backbones that were published with a way of training.
    """

    # Whether the task weights follow how each task fares in training: see training/evolving.py.
    evolve = False
    learning_rate = 0.01

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(name="backbone", dtype="float32")
        self.blueprint = blueprint

    def pair_logits(self, items: Items) -> tf.Tensor:
        """[B, N, K] the logits whose order the model is to learn."""
        return items.logits

    def own_loss(self, outputs: Outputs, labels: tf.Tensor, answers: tf.Tensor) -> tf.Tensor | float:
        """[B] terms beside the method's, from feedback [B, N, K] and questionnaire answers [B, N]."""
        return 0.0
