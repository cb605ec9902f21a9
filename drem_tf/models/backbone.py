"""What every backbone is: a layer from encoded requests to scores."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from drem_tf.config import Config
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.feedback import FittedHeads
from drem_tf.methods.method import Method
from drem_tf.models.encoder import EncodedItems

Outputs = dict[str, tf.Tensor]
# From the shape [B, N, C] of the categories to a factor for each one's embedding.
Keep = Callable[[tf.Tensor], tf.Tensor]


@dataclass(frozen=True)
class BackboneSpec:
    """All that a backbone's weights depend on, beside its own options."""

    config: Config
    statistics: FeatureStatistics
    categories: int  # the rows of the embedding table
    method: Method
    heads: FittedHeads | None = None

    @property
    def starting_weights(self) -> np.ndarray:
        """[K] the task weights, scaled so that their sizes add up to 2, however the user wrote them."""
        weights = np.array(self.config.task_weights, np.float32)
        return 2 * weights / np.abs(weights).sum()


class Backbone(keras.layers.Layer):
    """`call(items)` gives "scores" [B, N] and whatever else training needs.

    The other methods are for backbones that were published with a way of training.
    """

    # Whether the task weights follow how each task fares in training: see training/evolving.py.
    evolve = False
    learning_rate = 0.01  # unless the config gives one

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(name="backbone", dtype="float32")
        self.spec = spec

    def rank(self, items: EncodedItems) -> tf.Tensor:
        """[B, N] the scores to serve."""
        return self.spec.method.rank(self(items), items.mask)

    def pair_logits(self, items: EncodedItems) -> tf.Tensor:
        """[B, N, K] the logits whose order the model is to learn."""
        return items.logits

    def auxiliary_loss(self, outputs: Outputs, labels: tf.Tensor, answers: tf.Tensor) -> tf.Tensor | float:
        """[B] terms beside the method's, from feedback [B, N, K] and questionnaire answers [B, N]."""
        return 0.0
