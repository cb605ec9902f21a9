"""The default: each pair's label is its probability, and the twin learns those same labels."""

from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from drem_tf import ops
from drem_tf.methods.method import Lists, Method, Score, Tensors, score_views
from drem_tf.options import check_number


@dataclass(frozen=True)
class DremPlus(Method):
    """`shrink_margins` scales each task's margins by sqrt(reliability), as they regress to the mean."""

    anchored: ClassVar[bool] = True

    twin_weight: float = 3.0
    shrink_margins: bool = False

    def __post_init__(self) -> None:
        check_number("twin_weight", self.twin_weight)

    def prepare(self, lists: Lists) -> Tensors:
        variance = lists.variance
        if self.shrink_margins and lists.reliability is not None:
            variance = variance / tf.maximum(lists.reliability, 1e-6)
        return ops.soft_wins(lists.real_logits, variance, lists.item_weights)._asdict()

    def loss(self, lists: Lists, prepared: Tensors, score: Score, seed: tf.Tensor) -> tf.Tensor:
        scores, twin_scores = score_views(score, lists.real_logits, lists.twin(seed))
        return lists.pair_loss(scores, prepared) + self.twin_weight * lists.pair_loss(twin_scores, prepared)
