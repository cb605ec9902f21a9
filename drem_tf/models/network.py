"""What the neural backbones share: their input features and their heads."""

import keras
import tensorflow as tf

from drem_tf import ops
from drem_tf.models.backbone import Backbone, BackboneSpec, Keep, Outputs
from drem_tf.models.encoder import EncodedItems, standardise

# A network gets three features of each task: its logit, that logit less the request's mean, and its rank.
TASK_FEATURES = 3


class Network(Backbone):
    """score = a weighted sum of standardised logits + a head over `represent`, which a subclass writes.

    If the method `starts_as_sum`, the sum starts at the task weights and the head at zero. Otherwise the sum
    starts at zero. Either way the served graph is the same.
    """

    def __init__(self, spec: BackboneSpec, embedding_size: int) -> None:
        super().__init__(spec)
        config, method = spec.config, spec.method
        tasks, numeric = len(config.tasks), len(config.features.numeric)
        start = keras.initializers.Constant(spec.starting_weights) if method.starts_as_sum else "zeros"
        self.sum_weights = self.add_weight((tasks,), start, name="sum_weights")
        self.embeddings = self.add_weight((spec.categories, embedding_size), "zeros", name="embeddings")
        # What stands in for a missing value is learned. It starts at the mean.
        self.missing_tasks = self.add_weight((TASK_FEATURES * tasks,), "zeros", name="missing_tasks")
        self.missing_numeric = self.add_weight((numeric,), "zeros", name="missing_numeric")
        start = "zeros" if method.starts_as_sum else "glorot_uniform"
        self.head = keras.layers.Dense(1, use_bias=False, kernel_initializer=start)
        self.other_heads = {
            name: keras.layers.Dense(width) for name, width in method.extra_outputs(tasks).items()
        }

    def embed_tasks(self, task_features: tf.Tensor) -> tf.Tensor:
        """[B, N, D] from [B, N, TASK_FEATURES * K]."""
        return task_features

    def represent(self, features: tf.Tensor, mask: tf.Tensor) -> Outputs:
        """From all features of each item to "hidden" [B, N, H], and anything that `auxiliary_loss` needs."""
        raise NotImplementedError

    def call(self, items: EncodedItems, shift: tf.Tensor | None = None, keep: Keep | None = None) -> Outputs:
        """Some methods add `shift` to the task embeddings, or scale the categories' by `keep`."""
        config = self.spec.config
        logits = standardise(ops.masked(items.logits, items.mask), config.tasks, self.spec.statistics)
        missing = tf.math.is_nan(logits)
        relative = tf.where(missing, 0.0, logits - ops.request_mean(logits))
        task_features = tf.concat([logits, relative, 1 - 2 * ops.ranks(logits)], -1)
        tasks = self.embed_tasks(
            tf.where(tf.concat([missing] * TASK_FEATURES, -1), self.missing_tasks, task_features)
        )

        features = [tasks if shift is None else tasks + shift]
        if config.features.categorical:
            embedded = tf.gather(self.embeddings, items.categories)
            if keep is not None:
                embedded *= keep(tf.shape(items.categories))[..., None]
            features.append(per_item(embedded, items.mask, embedded.shape[-2] * embedded.shape[-1]))
        if config.features.numeric:
            known = items.mask[..., None] & tf.math.is_finite(items.numeric)
            features.append(tf.where(known, items.numeric, self.missing_numeric))

        outputs = self.represent(tf.concat(features, -1), items.mask)
        hidden = outputs["hidden"]
        scores = tf.reduce_sum(relative * self.sum_weights, -1) + self.head(hidden)[..., 0]
        outputs |= {name: head(hidden) for name, head in self.other_heads.items()}
        return outputs | {"scores": scores, "standardised": logits, "task_embeddings": tasks}


def per_item(values: tf.Tensor, mask: tf.Tensor, width: int) -> tf.Tensor:
    """`values` as [B, N, width]."""
    return tf.ensure_shape(tf.reshape(values, tf.concat([tf.shape(mask), [width]], 0)), [None, None, width])
