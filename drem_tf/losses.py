"""Ranking losses for `compile()` or a training loop of your own.

`y_true` is [B, N, K]: B requests of N item slots, for K tasks. It is [B, N] for one task. Spare slots hold
-1, or the lists are ragged, or `y_true` is a dict of "labels" and "mask". NaN is a missing value. `y_pred` is
the scores [B, N] or [B, N, 1]. `sample_weight` weighs requests [B] or items [B, N].

A pair is two items of one request that a task orders. Below, i is the item that the task prefers, j is the
other, s are the scores and l(a, b) = softplus(b - a). A request's loss is each task's mean over its pairs,
and then the weighted mean over tasks.
"""

import abc
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from drem_tf import ops
from drem_tf._arguments.kinds import PADDING, Kinds, TaskKinds
from drem_tf._arguments.targets import (
    Packed,
    Targets,
    as_fields,
    read_labels,
    read_pxtrs,
    read_scores,
    require,
)
from drem_tf._arguments.tensors import check_length, check_shape, dense, refuse
from drem_tf._arguments.variances import Variance, Variances
from drem_tf.internals import keras_mask
from drem_tf.ops.scales import floats, present
from drem_tf.options import check_number, check_task_weights

__all__ = [
    "ConsistencyLoss",
    "FeedbackLoss",
    "PairwiseLogisticLoss",
    "RobustPairwiseLoss",
    "SoftPairwiseLoss",
]


class _Reduction(keras.losses.Loss):
    """Keras's weighting, reduction and scaling for replicas, of losses that are already computed."""

    def call(self, _: tf.Tensor, losses: tf.Tensor) -> tf.Tensor:
        return losses


class _ListLoss(keras.losses.Loss, abc.ABC):
    """A loss with one value for each request."""

    def __init__(
        self, task_weights: Sequence[float] | None, reduction: str | None, name: str | None, dtype: Any
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
        self.task_weights = check_task_weights(task_weights)

    @abc.abstractmethod
    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Targets: ...

    @abc.abstractmethod
    def _per_request(self, targets: Targets) -> tf.Tensor: ...

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        # Keras's own `__call__` knows neither ragged lists, nor weights and masks of items.
        if sample_weight is not None:
            targets = self._read(y_true, y_pred, sample_weight)
            sample_weight = targets.request_weights
            if targets.item_weights is not None:
                y_true = Packed({**as_fields(y_true), "item_weights": targets.item_weights})
        losses = tf.cast(self.call(y_true, y_pred), self.dtype)
        return _Reduction(self.name, self.reduction, self.dtype)(losses, losses, sample_weight)

    def call(self, y_true: Any, y_pred: Any) -> tf.Tensor:
        """[B] the loss of each request, before it is weighted and reduced."""
        targets = self._read(y_true, y_pred, None)
        check_length("task_weights", self.task_weights, targets.values.shape[-1])
        return self._per_request(targets) + targets.fault

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"task_weights": self.task_weights, "dtype": self.dtype}


@keras.saving.register_keras_serializable("drem_tf")
class PairwiseLogisticLoss(_ListLoss):
    """The plain logistic loss of RankNet, l(s_i, s_j), on any labels. Only their order matters.

    Args:
        signed: Whether labels may be negative, so that only NaN or a mask marks padding.
        task_weights: The weight of each task. They are equal by default.
        reduction: How Keras reduces the requests' losses. None keeps them apart.
        name: The loss's name.
        dtype: The type of the result. The loss is always computed in float32.

    Returns:
        When called on labels and scores, the reduced loss.

    >>> round(float(PairwiseLogisticLoss()([[2, 1, -1]], [[1.5, 0.3, 0.0]])), 3)  # softplus(0.3 - 1.5)
    0.263
    """

    def __init__(
        self,
        *,
        signed: bool = False,
        task_weights: Sequence[float] | None = None,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(task_weights, reduction, name, dtype)
        self.signed = signed

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Targets:
        return read_labels(y_true, y_pred, sample_weight, self.signed)

    def _per_request(self, targets: Targets) -> tf.Tensor:
        wins = ops.hard_wins(targets.values, targets.item_weights)
        return ops.pair_loss(targets.scores, targets.values, wins, self.task_weights, targets.item_weights)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"signed": self.signed}


class _FlipAwareLoss(_ListLoss):
    def __init__(
        self,
        variance: Variance = None,
        *,
        kind: Kinds | None = None,
        task_weights: Sequence[float] | None = None,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(task_weights, reduction, name, dtype)
        self.variances = Variances(variance, kind)

    @abc.abstractmethod
    def _wins(self, logits: tf.Tensor, variance: tf.Tensor, item_weights: tf.Tensor | None) -> ops.Wins: ...

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Targets:
        return read_pxtrs(y_true, y_pred, sample_weight, self.variances.kinds)

    def _per_request(self, targets: Targets) -> tf.Tensor:
        logits = self.variances.kinds.to_logits(targets.values)
        variance = self.variances.of(logits, targets.fields.get("variance"))
        wins = self._wins(logits, variance, targets.item_weights)
        return ops.pair_loss(targets.scores, logits, wins, self.task_weights, targets.item_weights)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self.variances.get_config()


@keras.saving.register_keras_serializable("drem_tf")
class RobustPairwiseLoss(_FlipAwareLoss):
    """The logistic loss, corrected for the chance e that noise reversed a pair: Eq. 3 of the DrEM paper.

    A pair's term is ((1 - e) l(s_i, s_j) - e l(s_j, s_i)) / (1 - 2e). It can be negative and has no lower
    bound, so bound the scores, as `ops.squash` does, or use `SoftPairwiseLoss`.

    Args:
        variance: The variance of the noise on the logit scale: a number, one per task or a `NoiseModel`.
            Variances per item come as `y_true["variance"]`, or stacked on the pxtrs as [B, N, K, 2].
        max_flip: The cap on e, below 0.5.
        kind: "probability", "logit" or "amount", or one of them per task. It defaults to the
            `NoiseModel`'s, or else to "probability".
        task_weights: The weight of each task. They are equal by default.
        reduction: How Keras reduces the requests' losses. None keeps them apart.
        name: The loss's name.
        dtype: The type of the result. The loss is always computed in float32.

    Returns:
        When called on pxtrs and scores, the reduced loss.

    >>> round(float(RobustPairwiseLoss(variance=0.5)([[0.8, 0.5]], [[1.5, 0.3]])), 3)
    0.144
    """

    def __init__(
        self,
        variance: Variance = None,
        max_flip: float = 0.4,
        *,
        kind: Kinds | None = None,
        task_weights: Sequence[float] | None = None,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            variance, kind=kind, task_weights=task_weights, reduction=reduction, name=name, dtype=dtype
        )
        self.max_flip = check_number("max_flip", max_flip, below=0.5)

    def _wins(self, logits: tf.Tensor, variance: tf.Tensor, item_weights: tf.Tensor | None) -> ops.Wins:
        return ops.robust_wins(logits, variance, self.max_flip, item_weights)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"max_flip": self.max_flip}


@keras.saving.register_keras_serializable("drem_tf")
class SoftPairwiseLoss(_FlipAwareLoss):
    """The logistic loss with a soft label: the chance 1 - e that noise did not reverse the pair.

    A pair's term is (1 - e) l(s_i, s_j) + e l(s_j, s_i), which is never negative. The method `drem_plus`
    trains with it.

    Args:
        variance: The variance of the noise on the logit scale: a number, one per task or a `NoiseModel`.
            Variances per item come as `y_true["variance"]`, or stacked on the pxtrs as [B, N, K, 2].
        kind: "probability", "logit" or "amount", or one of them per task. It defaults to the
            `NoiseModel`'s, or else to "probability".
        task_weights: The weight of each task. They are equal by default.
        reduction: How Keras reduces the requests' losses. None keeps them apart.
        name: The loss's name.
        dtype: The type of the result. The loss is always computed in float32.

    Returns:
        When called on pxtrs and scores, the reduced loss.

    >>> round(float(SoftPairwiseLoss(variance=0.5)([[0.8, 0.5]], [[1.5, 0.3]])), 3)
    0.363
    """

    def _wins(self, logits: tf.Tensor, variance: tf.Tensor, item_weights: tf.Tensor | None) -> ops.Wins:
        return ops.soft_wins(logits, variance, item_weights)


@keras.saving.register_keras_serializable("drem_tf")
class ConsistencyLoss(_ListLoss):
    """Asks that a perturbed twin be ranked as its original was: Eq. 5 of the DrEM paper.

    Where the noise kept a pair's order, its term is l of the twin's scores, in the order of the original's
    scores. The other pairs add 0. `y_true` is a dict of the "pxtrs" [B, N, K], their "twin" [B, N, K], the
    original's "scores" [B, N] and optionally a "mask". `y_pred` is the twin's scores, and only they get a
    gradient.

    Args:
        kind: "probability", "logit" or "amount", or one of them per task.
        task_weights: The weight of each task. They are equal by default.
        reduction: How Keras reduces the requests' losses. None keeps them apart.
        name: The loss's name.
        dtype: The type of the result. The loss is always computed in float32.

    Returns:
        When called on that dict and the twin's scores, the reduced loss.

    >>> y_true = {"pxtrs": [[0.8, 0.5]], "twin": [[0.7, 0.6]], "scores": [[1.0, 0.0]]}
    >>> round(float(ConsistencyLoss()(y_true, [[1.5, 0.3]])), 3)
    0.263
    """

    def __init__(
        self,
        *,
        kind: Kinds = "probability",
        task_weights: Sequence[float] | None = None,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(task_weights, reduction, name, dtype)
        self.kinds = TaskKinds(kind)

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Targets:
        return read_pxtrs(y_true, y_pred, sample_weight, self.kinds)

    def _per_request(self, targets: Targets) -> tf.Tensor:
        values, weights = targets.values, targets.item_weights
        scores = read_scores("scores", require(targets.fields, "scores"), values)
        twin = dense(require(targets.fields, "twin"), width=tf.shape(values)[1])
        twin = check_shape(
            "twin", twin[..., None] if twin.shape.rank == 2 else twin, values.shape, "[B, N, K]"
        )
        logits, twin_logits = self.kinds.to_logits(values), self.kinds.to_logits(twin)
        pairs = ops.count_pairs(logits, weights)
        return ops.consistency_loss(
            scores, targets.scores, logits, twin_logits, pairs, self.task_weights, weights
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"kind": self.kinds.kind}


@keras.saving.register_keras_serializable("drem_tf")
class FeedbackLoss(_ListLoss):
    """The loss of `layers.Heads`: the likelihood of real feedback, with a twin and a flip-aware pair loss.

    With H the mean cross-entropy of a request's labelled items, each task adds

        (1 - twin_share) H(heads) + twin_share H(twin's heads) + pair_weight P(twin's heads)

    P is `ops.head_pair_loss`. It holds a head to its own pxtr's order over all candidates, shown or not, as
    firmly as the noise allows. It is all that a task without labels has.

    `y_pred` is the logits of the heads and of their perturbed twin's, stacked as [B, N, K, 2], or [B, N, K]
    to do without a twin. `y_true` is what `make_dataset(target="both")` gives: the labels, the pxtrs and
    optionally each item's variances, stacked as [B, N, K, 2] or [B, N, K, 3]. It may also be a dict of
    "labels", "pxtrs", "variance" and "mask", or the labels [B, N, K] alone, for the likelihood only. A label
    is from 0 to 1, and NaN or -1 where there is none.

    Args:
        variance: The variance of the noise on the logit scale: a number, one per task or a `NoiseModel`.
        twin_share: The share of the likelihood that is taken on the twin, from 0 to 1.
        pair_weight: The weight of the pair loss.
        kind: What the pxtrs are: "probability", "logit" or "amount", or one of them per task. It defaults
            to the `NoiseModel`'s, or else to "probability".
        task_weights: The weight of each task in the loss. They are equal by default.
        reduction: How Keras reduces the requests' losses. None keeps them apart.
        name: The loss's name.
        dtype: The type of the result. The loss is always computed in float32.

    Returns:
        When called on `y_true` and the heads' logits, the reduced loss.

    >>> pxtrs, labels = np.float32([[[0.8], [0.5]]]), np.float32([[[1], [np.nan]]])
    >>> heads = drem_tf.layers.Heads()(pxtrs)
    >>> round(float(FeedbackLoss()(labels, heads)), 3)  # -log(0.8)
    0.223
    >>> round(float(FeedbackLoss(variance=0.5)({"labels": labels, "pxtrs": pxtrs}, heads)), 3)
    0.229
    """

    def __init__(
        self,
        variance: Variance = None,
        *,
        twin_share: float = 0.5,
        pair_weight: float = 0.02,
        kind: Kinds | None = None,
        task_weights: Sequence[float] | None = None,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(task_weights, reduction, name, dtype)
        if check_number("twin_share", twin_share) > 1:
            raise ValueError(f"`twin_share` must be at most 1. Received: twin_share={twin_share!r}")
        self.variances, self.twin_share = Variances(variance, kind), float(twin_share)
        self.pair_weight = check_number("pair_weight", pair_weight)
        self._needs_pxtrs = variance is not None and self.pair_weight > 0

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Targets:
        fields, heads = dict(as_fields(y_true)), dense(y_pred, 0)
        labels = dense(require(fields, "labels"), width=tf.shape(heads)[1])
        if labels.shape.rank == 4 and labels.shape[-1] in (2, 3):
            fields |= zip(("labels", "pxtrs", "variance"), tf.unstack(labels, axis=-1), strict=False)
        else:
            fields["labels"] = labels
        if fields["labels"].shape.rank != 3:
            raise ValueError(f"The labels must have shape [B, N, K]. Received: y_true.shape={labels.shape}")
        shape = fields["labels"].shape
        heads = tf.stack([heads] * 2, -1) if heads.shape.rank == 3 else heads
        fields["heads"] = check_shape("y_pred", heads, shape.concatenate(2), "[B, N, K] or [B, N, K, 2]")
        if (items := keras_mask(y_pred)) is not None and items.shape.rank == 2:
            fields["items"] = items
        if "pxtrs" in fields or self._needs_pxtrs:
            require(fields, "pxtrs")
            targets = read_pxtrs(Packed(fields), heads[..., 0, 0], sample_weight, self.variances.kinds)
            check_shape("pxtrs", targets.values, shape, "[B, N, K]")
            return targets
        return read_labels(Packed(fields), heads[..., 0, 0], sample_weight, signed=False)

    def _per_request(self, targets: Targets) -> tf.Tensor:
        fields, mask = targets.fields, targets.mask[..., None]
        labelled = mask & present(fields["labels"]) & (fields["labels"] != PADDING)
        labels = tf.where(labelled, fields["labels"], 0.0)
        message = "A label must be from 0 to 1. Give an amount as its rank among all amounts, from 0 to 1."
        fault = refuse((labels < 0) | (labels > 1), labels, message)

        heads = tf.where(labelled[..., None], fields["heads"], 0.0)
        entropies = tf.nn.softplus(heads) - labels[..., None] * heads
        entropies = tf.reduce_sum(entropies * [1 - self.twin_share, self.twin_share], -1)
        weights = floats(labelled) * (1 if targets.item_weights is None else targets.item_weights[..., None])
        losses = tf.math.divide_no_nan(tf.reduce_sum(weights * entropies, 1), tf.reduce_sum(weights, 1))
        if "pxtrs" in fields and self.pair_weight:
            logits = self.variances.kinds.to_logits(targets.values)
            variance = self.variances.of(logits, fields.get("variance"))
            twin = fields["heads"][..., 1]
            losses += self.pair_weight * ops.head_pair_loss(twin, logits, variance, targets.item_weights)
        return ops.task_mean(losses, tf.ones_like(losses), self.task_weights) + fault

    def get_config(self) -> dict[str, Any]:
        weights = {"twin_share": self.twin_share, "pair_weight": self.pair_weight}
        return super().get_config() | self.variances.get_config() | weights
