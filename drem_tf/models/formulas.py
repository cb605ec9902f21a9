"""Hand formulas as backbones, so that they are tuned, compared and served like any other."""

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from drem_tf import ops
from drem_tf.data.statistics import level_kind, level_name
from drem_tf.errors import InputError
from drem_tf.models.backbone import Backbone, BackboneSpec, Outputs
from drem_tf.models.encoder import EncodedItems

_RRF_OFFSET = 60  # the usual constant of reciprocal rank fusion


class Formula(Backbone):
    """A weighted sum of a term per task. The weights are the config's; if `tuned`, the method trains them."""

    def __init__(self, spec: BackboneSpec, tuned: bool = False) -> None:
        super().__init__(spec)
        model = spec.config.model
        if spec.method.needs_network:
            raise InputError(
                f"The method {model.method} needs a neural backbone, which {model.backbone} is not."
            )
        weights = spec.starting_weights
        start = keras.initializers.Constant(weights)
        self.term_weights = self.add_weight(weights.shape, start, trainable=tuned, name="term_weights")

    def terms(self, logits: tf.Tensor) -> tf.Tensor:
        """[B, N, K] from logits that are NaN where missing."""
        raise NotImplementedError

    def call(self, items: EncodedItems, shift: None = None, keep: object = None) -> Outputs:
        logits = ops.masked(items.logits, items.mask)
        terms = tf.where(tf.math.is_nan(logits), np.nan, self.terms(logits))
        terms = tf.where(tf.math.is_nan(terms), ops.request_mean(terms), terms)
        return {"scores": tf.reduce_sum(terms * self.term_weights, -1)}


class SumOfLogits(Formula):
    """A term is the task's logit."""

    def terms(self, logits: tf.Tensor) -> tf.Tensor:
        return logits


class Product(Formula):
    """The logarithm of the product of (1 + p / the mean of p) ** weight."""

    def terms(self, logits: tf.Tensor) -> tf.Tensor:
        tasks, means = self.spec.config.tasks, self.spec.statistics.means
        columns = zip(tf.unstack(logits, axis=-1), tasks.items(), strict=True)
        # As in the report's own product, a raw score is set against the probability that its mean stands for.
        usual = {
            n: special.expit(means[n]) if t.kind == "logit" else means[level_name(n)]
            for n, t in tasks.items()
        }
        ratios = [
            ops.from_logits(z, level_kind(task.kind)) / max(float(usual[name]), 1e-12)
            for z, (name, task) in columns
        ]
        return tf.math.log1p(tf.stack(ratios, -1))


class Borda(Formula):
    """A term is the share of the request's items that the task ranks below this one."""

    def terms(self, logits: tf.Tensor) -> tf.Tensor:
        return 1 - ops.ranks(logits)


class ReciprocalRankFusion(Formula):
    """A term is 1 / (60 + rank), times 60 so that it is near 1."""

    def terms(self, logits: tf.Tensor) -> tf.Tensor:
        count = tf.reduce_sum(tf.where(tf.math.is_nan(logits), 0.0, 1.0), 1, keepdims=True)
        return _RRF_OFFSET / (_RRF_OFFSET + ops.ranks(logits) * count)
