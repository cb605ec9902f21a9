"""GaussAug (Wang and Chen 2023): also train on the worst of several Gaussian draws about the embeddings."""

from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from drem_tf import ops
from drem_tf.methods.method import Lists, Method, Score, Tensors

_DRAWS = 2  # about each of the two centres


@dataclass(frozen=True)
class GaussAug(Method):
    """Half of the draws are centred a step of length `deviation` up each item's loss gradient."""

    needs_network: ClassVar[bool] = True
    trials: ClassVar = [{"deviation": 0.3}, {"weight": 1.0}]

    deviation: float = 0.1
    weight: float = 0.5

    def loss(self, lists: Lists, prepared: Tensors, score: Score, seed: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            outputs = score(lists.real_logits)
            plain = lists.pair_loss(ops.squash(outputs["scores"]), prepared)
        uphill = tf.math.l2_normalize(tape.gradient(plain, outputs["task_embeddings"]), -1, epsilon=1e-24)
        centres = [0 * uphill] * _DRAWS + [self.deviation * uphill] * _DRAWS
        shifts = [
            ops.perturb(centre, self.deviation**2, tf.add(seed, [draw, 0]))
            for draw, centre in enumerate(centres)
        ]
        copies = tf.concat([lists.real_logits] * len(shifts), 0)
        scores = score(copies, shift=tf.stop_gradient(tf.concat(shifts, 0)))["scores"]
        losses = [lists.pair_loss(ops.squash(draw), prepared) for draw in tf.split(scores, len(shifts))]
        return plain + self.weight * tf.reduce_max(losses, 0)
