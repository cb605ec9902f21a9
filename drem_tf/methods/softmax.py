"""Softmax losses, in which each item competes with all that a task puts below it."""

from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from drem_tf import ops
from drem_tf.errors import InputError
from drem_tf.methods.method import Lists, Method, Score, Tensors

# Below this, a term of the sums can overflow float32.
_LEAST_TEMPERATURE = 0.02


@dataclass(frozen=True)
class Ssm(Method):
    """Sampled softmax (Wu et al. 2024): log(1 + sum_j exp((tanh s_j - tanh s_i) / 2 / temperature))."""

    trials: ClassVar = [{"temperature": 0.5}, {"temperature": 0.1}, {"temperature": 0.05}]

    temperature: float = 0.2

    def __post_init__(self) -> None:
        if not self.temperature >= _LEAST_TEMPERATURE:
            raise InputError(
                f"`temperature` must be at least {_LEAST_TEMPERATURE}. Received: {self.temperature!r}"
            )

    def activation(self, lead: tf.Tensor) -> tf.Tensor:
        """What a lower item adds to the sum, given its lead in [-1, 1]. A lead of 0 gives 1."""
        return tf.exp(lead / self.temperature)

    def prepare(self, lists: Lists) -> Tensors:
        # Each item with another below it is the positive of one softmax.
        below = ops.pair_sums(tf.multiply, lists.real_logits, lists.weights)
        return {"positives": tf.reduce_sum(tf.sign(below) * lists.weights[..., None], 1)}

    def loss(self, lists: Lists, prepared: Tensors, score: Score, seed: tf.Tensor) -> tf.Tensor:
        bounded = tf.tanh(score(lists.real_logits)["scores"])

        def term(s_i: tf.Tensor, s_j: tf.Tensor, _: tf.Tensor, weight_j: tf.Tensor) -> tf.Tensor:
            return weight_j * self.activation((s_j - s_i) / 2)

        sums = ops.pair_sums(term, lists.real_logits, bounded, lists.weights)
        totals = tf.reduce_sum(tf.math.log1p(sums) * lists.weights[..., None], 1)
        return ops.task_mean(totals, prepared["positives"], lists.task_weights)


@dataclass(frozen=True)
class Psl(Ssm):
    """PSL (Yang et al. 2024) in its ReLU form: a wrong pair costs a power, not an exponential."""

    def activation(self, lead: tf.Tensor) -> tf.Tensor:
        return tf.exp(tf.math.log(tf.maximum(1 + lead, 1e-6)) / self.temperature)
