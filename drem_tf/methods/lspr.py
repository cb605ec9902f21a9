"""LSPR (Ramazanli et al. 2024): a noisy copy of each request keeps the labels, at a lower weight."""

from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from drem_tf import ops
from drem_tf.methods.method import Lists, Method, Score, Tensors
from drem_tf.options import check_number


@dataclass(frozen=True)
class Lspr(Method):
    """One `deviation` for all logits, whatever their measured noise, and `dropout` on the categories."""

    needs_network: ClassVar[bool] = True
    trials: ClassVar = [{"weight": 0.6}, {"deviation": 1.0}, {"weight": 0.1}, {"deviation": 0.1}]

    weight: float = 0.3
    deviation: float = 0.5
    dropout: float = 0.1

    def __post_init__(self) -> None:
        check_number("dropout", self.dropout, below=1)

    def loss(self, lists: Lists, prepared: Tensors, score: Score, seed: tf.Tensor) -> tf.Tensor:
        def keep(shape: tf.Tensor) -> tf.Tensor:
            return tf.nn.experimental.stateless_dropout(tf.ones(shape), self.dropout, seed[::-1])

        plain = score(lists.real_logits)["scores"]
        perturbed = score(ops.perturb(lists.real_logits, self.deviation**2, seed), keep=keep)["scores"]
        loss = lists.pair_loss(ops.squash(plain), prepared)
        return loss + self.weight * lists.pair_loss(ops.squash(perturbed), prepared)
