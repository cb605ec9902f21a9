"""EMER (He et al. 2025): a Transformer over the request's candidates. docs/methods.md says what is ours."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from drem_tf import ops
from drem_tf.errors import InputError
from drem_tf.models.backbone import BackboneSpec, Outputs
from drem_tf.models.encoder import EncodedItems
from drem_tf.models.network import TASK_FEATURES, Network, per_item

_TASK_EMBEDDING = 8  # the width into which each task's features are embedded


class Emer(Network):
    """docs/methods.md lists the options.

    Tasks in `per_time` are learned in the order of p / watch time, which the paper calls IPUT. `watch_time`
    names the task that predicts that time.
    """

    learning_rate = 0.002

    def __init__(
        self,
        spec: BackboneSpec,
        layers: int = 2,
        heads: int = 4,
        width: int = 64,
        embedding_size: int = 32,
        posterior_weight: float = 1.0,
        evolve: bool = True,
        per_time: Sequence[str] = (),
        watch_time: str | None = None,
    ) -> None:
        super().__init__(spec, embedding_size)
        tasks = spec.config.tasks
        kinds = {name: task.kind for name, task in tasks.items()}
        if per_time and (
            kinds.get(watch_time or "") != "amount" or {*map(kinds.get, per_time)} != {"probability"}
        ):
            raise InputError(
                "per_time must list probability tasks, and watch_time name a task of kind 'amount'."
            )
        if width % heads:
            raise InputError(f"`width` must be a multiple of `heads`. Received: width={width}, heads={heads}")
        self.evolve, self.posterior_weight = evolve, posterior_weight
        self.per_time = np.isin(list(tasks), per_time)
        self.watch_time = list(tasks).index(watch_time) if per_time and watch_time else None
        self.behaviours = np.array([task.kind != "amount" and task.direction > 0 for task in tasks.values()])
        self.per_task = keras.layers.EinsumDense(
            "bnvk,kvd->bnkd",
            (None, len(tasks), _TASK_EMBEDDING),
            bias_axes="kd",
            kernel_initializer=keras.initializers.RandomNormal(stddev=TASK_FEATURES**-0.5),
        )
        self.token = keras.layers.Dense(width)
        self.blocks = [Block(width, heads) for _ in range(layers)]
        self.top = keras.layers.Dense(width, "relu")

    def embed_tasks(self, task_features: tf.Tensor) -> tf.Tensor:
        embedded = self.per_task(tf.stack(tf.split(task_features, TASK_FEATURES, -1), -2))
        return per_item(embedded, task_features[..., 0], len(self.per_time) * _TASK_EMBEDDING)

    def represent(self, features: tf.Tensor, mask: tf.Tensor) -> Outputs:
        tokens = self.token(features)
        for block in self.blocks:
            tokens = block(tokens, mask)
        return {"hidden": self.top(tokens)}

    def pair_logits(self, items: EncodedItems) -> tf.Tensor:
        if self.watch_time is None:
            return items.logits
        log_time = items.logits[..., self.watch_time, None]
        log_time = tf.where(tf.math.is_nan(log_time), ops.request_mean(log_time), log_time)
        return tf.where(
            self.per_time & ~tf.math.is_nan(items.logits),
            tf.math.log_sigmoid(items.logits) - log_time,
            items.logits,
        )

    def auxiliary_loss(self, outputs: Outputs, labels: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        """Shown items with several positive feedbacks rank above those with one, and those above the rest."""
        positives = tf.reduce_sum(tf.cast((labels > 0) & self.behaviours, tf.float32), -1)
        tiers = tf.where(tf.reduce_all(tf.math.is_nan(labels), -1), np.nan, tf.minimum(positives, 2.0))
        return self.posterior_weight * order_loss(outputs["scores"], tiers)


def order_loss(scores: tf.Tensor, grades: tf.Tensor) -> tf.Tensor:
    """[B] the mean logistic loss over the pairs that `grades` [B, N] order; 0 without any."""
    return ops.pair_loss(scores, grades[..., None], ops.hard_wins(grades[..., None]))


class Block(keras.layers.Layer):
    """A pre-norm Transformer layer. It has no positions: a request is a set."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norms = [keras.layers.LayerNormalization() for _ in range(2)]
        self.attention = keras.layers.MultiHeadAttention(heads, width // heads, flash_attention=False)
        self.widen, self.narrow = keras.layers.Dense(2 * width, "relu"), keras.layers.Dense(width)

    def call(self, tokens: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        normed = self.norms[0](tokens)
        tokens += self.attention(normed, normed, attention_mask=real[:, None, :])
        return tokens + self.narrow(self.widen(self.norms[1](tokens)))
