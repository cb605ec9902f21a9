"""DrEM as published (Eq. 6): the flip-aware loss, plus consistency with a perturbed twin."""

from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from drem_tf import ops
from drem_tf.methods.method import Lists, Method, Score, Tensors, score_together
from drem_tf.options import check_number


@dataclass(frozen=True)
class Drem(Method):
    """`max_flip=0` is the paper's DrEM:F, and `consistency_weight=0` its DrEM:S."""

    trials: ClassVar = [
        {"max_flip": 0.25},
        {"consistency_weight": 0.6},
        {"consistency_weight": 0.1},
        {"max_flip": 0.45},
    ]

    max_flip: float = 0.4
    consistency_weight: float = 0.3

    def __post_init__(self) -> None:
        check_number("max_flip", self.max_flip, below=0.5)

    def prepare(self, lists: Lists) -> Tensors:
        return ops.robust_wins(lists.real_logits, lists.variance, self.max_flip, lists.item_weights)._asdict()

    def loss(self, lists: Lists, prepared: Tensors, score: Score, seed: tf.Tensor) -> tf.Tensor:
        logits = lists.real_logits
        if not self.consistency_weight:
            return lists.pair_loss(ops.squash(score(logits)["scores"]), prepared)
        twin = lists.twin(seed)
        scores, twin_scores = score_together(score, logits, twin)
        consistency = ops.consistency_loss(
            scores,
            ops.squash(twin_scores),
            logits,
            twin,
            prepared["pairs"],
            lists.task_weights,
            lists.item_weights,
        )
        return lists.pair_loss(ops.squash(scores), prepared) + self.consistency_weight * consistency
