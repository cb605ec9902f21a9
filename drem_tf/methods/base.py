"""The plain logistic loss on each task's pairs, which takes the pxtr order for the truth."""

from dataclasses import dataclass

import tensorflow as tf

from drem_tf import ops
from drem_tf.methods.method import Lists, Method, Score, Tensors


@dataclass(frozen=True)
class Base(Method):
    def loss(self, lists: Lists, prepared: Tensors, score: Score, seed: tf.Tensor) -> tf.Tensor:
        return lists.pair_loss(ops.squash(score(lists.real_logits)["scores"]), prepared)
