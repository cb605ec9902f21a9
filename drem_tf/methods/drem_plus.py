"""Our variant of DrEM: each pair's label is its probability, and the twin learns those same labels."""

from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from drem_tf import ops
from drem_tf.methods.method import Lists, Method, Score, Tensors, score_together
from drem_tf.options import check_number


@dataclass(frozen=True)
class DremPlus(Method):
    """docs/methods.md gives the reason for each part.

    Args:
        twin_weight: Of the twin's loss, beside the original's 1.
        twin_strength: The twin's noise, in standard deviations of the measured noise.
        max_extra_variance: The most that `twin_strength` may add to an item's variance.
        focus: The part of a task's weight that follows how likely its action is in the request.
    """

    starts_as_sum: ClassVar[bool] = True
    trials: ClassVar = [{"twin_weight": 3.0}, {"twin_strength": 1.0}, {"focus": 0.1}]

    twin_weight: float = 1.5
    twin_strength: float = 2.0
    max_extra_variance: float = 0.15
    focus: float = 0.25

    def __post_init__(self) -> None:
        check_number("focus", self.focus, below=1)

    def prepare(self, lists: Lists) -> Tensors:
        wins = ops.soft_wins(lists.real_logits, lists.variance, lists.item_weights)
        return wins._asdict() | {"emphasis": 1 + self.focus * (_relative_rates(lists) - 1)}

    def loss(self, lists: Lists, prepared: Tensors, score: Score, seed: tf.Tensor) -> tf.Tensor:
        wider = tf.minimum(self.twin_strength**2 * lists.variance, lists.variance + self.max_extra_variance)
        twin = lists._replace(variance=wider).twin(seed)
        scores, twin_scores = score_together(score, lists.real_logits, twin)
        focused = lists._replace(task_weights=lists.task_weights * prepared["emphasis"])
        loss = focused.pair_loss(scores, prepared)
        loss += self.twin_weight * focused.pair_loss(twin_scores, prepared)
        # A pair loss is a mean over tasks, which would cancel the emphasis on the request as a whole.
        return loss * tf.reduce_sum(focused.task_weights, -1) / tf.reduce_sum(lists.task_weights, -1)


def _relative_rates(lists: Lists) -> tf.Tensor:
    """[B, K] a request's mean prediction over the task's usual one; 1 where either is unknown."""
    means = ops.request_mean(ops.from_logits(lists.real_logits))[:, 0]
    rates = 0.0 if lists.rates is None else lists.rates
    return tf.where(means * rates > 0, means / rates, 1.0)
