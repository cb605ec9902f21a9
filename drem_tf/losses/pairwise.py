"""Logistic losses on the pairs that each task orders. Below, l(a, b) = softplus(b - a) and i beats j.

`y_true` is [B, N, K] with -1 on padded slots, or ragged, or a dict with "labels" and "mask". `y_pred` is
scores [B, N]. A request's loss is each task's mean over its pairs, averaged with `task_weights`.
"""

import abc
from typing import Any

import keras
import tensorflow as tf

from drem_tf import ops
from drem_tf.inputs.scales import Kinds
from drem_tf.inputs.targets import Targets, read_labels, read_pxtrs
from drem_tf.inputs.upstream import Upstream, Variance
from drem_tf.losses.list_loss import ListLoss
from drem_tf.options import check_number


@keras.saving.register_keras_serializable("drem_tf")
class PairwiseLogisticLoss(ListLoss):
    """l(s_i, s_j), on any labels: only their order matters.

    Args:
        signed: Labels may be negative, so that only NaN or a mask marks padding.
        **kwargs: `task_weights`, `reduction` and `name`.
    """

    def __init__(self, *, signed: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.signed = signed

    def read(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Targets:
        return read_labels(y_true, y_pred, sample_weight, self.signed)

    def per_request(self, targets: Targets) -> tf.Tensor:
        wins = ops.hard_wins(targets.values, targets.item_weights)
        return ops.pair_loss(targets.scores, targets.values, wins, self.task_weights, targets.item_weights)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"signed": self.signed}


class _NoisyPairLoss(ListLoss):
    def __init__(self, variance: Variance = None, *, kind: Kinds | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.upstream = Upstream(variance, kind)

    @abc.abstractmethod
    def wins(self, logits: tf.Tensor, variance: tf.Tensor, item_weights: tf.Tensor | None) -> ops.Wins: ...

    def read(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Targets:
        return read_pxtrs(y_true, y_pred, sample_weight, self.upstream.scales)

    def per_request(self, targets: Targets) -> tf.Tensor:
        logits = self.upstream.scales.to_logits(targets.values)
        variance = self.upstream.variance(logits, targets.fields.get("variance"))
        wins = self.wins(logits, variance, targets.item_weights)
        return ops.pair_loss(targets.scores, logits, wins, self.task_weights, targets.item_weights)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self.upstream.get_config()


@keras.saving.register_keras_serializable("drem_tf")
class RobustPairwiseLoss(_NoisyPairLoss):
    """DrEM's Eq. 3: ((1 - e) l(s_i, s_j) - e l(s_j, s_i)) / (1 - 2e), with e the flip probability.

    It can be negative and has no lower bound, so bound the scores (`ops.squash`) or use `SoftPairwiseLoss`.

    Args:
        variance: Of the noise on the logit scale: a number, one per task or a `NoiseModel`. Variances per
            item come in `y_true`.
        max_flip: The cap on e, below 0.5.
        **kwargs: `kind` ("probability", "logit" or "amount"), `task_weights`, `reduction` and `name`.
    """

    def __init__(self, variance: Variance = None, max_flip: float = 0.4, **kwargs: Any) -> None:
        super().__init__(variance, **kwargs)
        self.max_flip = check_number("max_flip", max_flip, below=0.5)

    def wins(self, logits: tf.Tensor, variance: tf.Tensor, item_weights: tf.Tensor | None) -> ops.Wins:
        return ops.robust_wins(logits, variance, self.max_flip, item_weights)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"max_flip": self.max_flip}


@keras.saving.register_keras_serializable("drem_tf")
class SoftPairwiseLoss(_NoisyPairLoss):
    """(1 - e) l(s_i, s_j) + e l(s_j, s_i): a pair's label is its probability. It is never negative.

    Takes the arguments of `RobustPairwiseLoss`, but needs no `max_flip`.
    """

    def wins(self, logits: tf.Tensor, variance: tf.Tensor, item_weights: tf.Tensor | None) -> ops.Wins:
        return ops.soft_wins(logits, variance, item_weights)
