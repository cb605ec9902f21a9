"""Ranking metrics for `compile()` or a training loop of your own. For all of them, higher is better.

`y_true` is labels or pxtrs [B, N, K]: B requests of N item slots, for K tasks. It is [B, N] for one task.
Spare slots hold -1, or the lists are ragged, or `y_true` is a dict of "labels" and "mask". NaN is a missing
label. `y_pred` is the scores [B, N] or [B, N, 1]. `sample_weight` weighs requests [B] or items [B, N].

Each metric is computed per task, and then averaged over the tasks that some request defines. Tied scores get
the mean over their possible orders. The batch size changes nothing.
"""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from drem_tf import internals, ops
from drem_tf._arguments.targets import Targets, read_labels, read_scores, require
from drem_tf._arguments.tensors import check_length, check_shape, refuse
from drem_tf.errors import InputError
from drem_tf.ops.scales import floats, present
from drem_tf.options import check_count, check_task_weights

__all__ = ["GAUC", "MRR", "NDCG", "HitRate", "PairAccuracy", "RankStability"]


class _ListMetric(keras.metrics.Metric, abc.ABC):
    """A ratio of two sums for each task. The first batch tells the number of tasks, and makes the state."""

    _default_name: str

    def __init__(
        self,
        *,
        task_weights: Sequence[float] | None = None,
        signed: bool = False,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name or self._default_name, dtype=dtype)
        internals.maximise(self)
        self.task_weights, self.signed = check_task_weights(task_weights), signed
        self._built = False

    @abc.abstractmethod
    def _measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        """[B, K] each request's numerator and denominator. The latter is 0 where the metric is undefined."""

    def _accumulate(self, targets: Targets, parts: tf.Tensor) -> tf.Tensor:
        """What a batch adds to the state, from its weighted numerators and denominators [B, 2, K]."""
        return tf.reduce_sum(parts, 0)

    def _ratio(self, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """[K] the numerators and denominators of the result, from the state."""
        return sums[0], sums[1]

    def _build(self, shape: tuple) -> None:
        with tf.init_scope():
            self._sums = self.add_variable(shape, "zeros", "float32", name="sums")
            self._skipped = self.add_variable(shape[-1:], "zeros", "float32", name="skipped")
        self._built = True

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        targets = read_labels(y_true, y_pred, sample_weight, self.signed)
        totals, counts = self._measure(targets)
        check_length("task_weights", self.task_weights, totals.shape[-1])
        parts = tf.stack([totals + targets.fault, counts], 1)
        if targets.request_weights is not None:
            parts *= targets.request_weights[:, None, None]
        sums = self._accumulate(targets, parts)
        if not self._built:
            self._build(tuple(sums.shape))
        if sums.shape[-1] != self._sums.shape[-1]:
            raise ValueError(
                f"`y_true` must keep its {self._sums.shape[-1]} tasks. Received: {sums.shape[-1]}"
            )
        self._sums.assign_add(sums)
        self._skipped.assign_add(
            tf.reduce_sum(floats((counts == 0) & tf.reduce_any(targets.mask, -1, keepdims=True)), 0)
        )

    def per_task(self) -> tf.Tensor:
        """[K] the result for each task, or NaN where no request defines it."""
        return tf.divide(*self._ratio(tf.convert_to_tensor(self._sums))) if self._built else tf.zeros([0])

    def skipped(self) -> tf.Tensor:
        """[K] how many requests were left out because the metric is undefined on them."""
        return tf.convert_to_tensor(self._skipped) if self._built else tf.zeros([0])

    def result(self) -> tf.Tensor:
        if not self._built:
            return tf.zeros([], self.dtype)
        totals, counts = self._ratio(tf.convert_to_tensor(self._sums))
        weights = floats(counts > 0) * floats(self.task_weights or 1)
        return tf.cast(ops.task_mean(totals, counts, weights), self.dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"task_weights": self.task_weights, "signed": self.signed}


def _where_defined(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The numerators and denominators of the mean of `values`, leaving out NaN."""
    return tf.where(present(values), values, 0.0), floats(present(values))


@keras.saving.register_keras_serializable("drem_tf")
class PairAccuracy(_ListMetric):
    """The share of differently labelled pairs that the scores put in the right order. A tie is half right.

    A pair lies within one request, and the pairs of all requests are pooled, so long lists count for more.

    Args:
        task_weights: The weight of each task. They are equal by default.
        signed: Whether labels may be negative, so that only NaN or a mask marks padding.
        name: The name in the logs, "pair_accuracy" by default.
        dtype: The type of the result. Comparisons and sums are always float32.

    Returns:
        When called on labels and scores, the share over all batches so far.

    >>> labels, scores = [[1, 0, 0], [2, 1, 0]], [[1, 0, 2], [3, 2, 1]]  # 1 of 2 pairs right, then 3 of 3
    >>> round(float(PairAccuracy()(labels, scores)), 3)
    0.8
    """

    _default_name = "pair_accuracy"

    def _measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        weights = targets.item_weights
        if weights is not None:
            # Their size is in the request's weight already.
            weights = tf.math.divide_no_nan(weights, tf.expand_dims(targets.request_weights, -1))
        return ops.pair_counts(targets.scores, targets.values, weights)


@keras.saving.register_keras_serializable("drem_tf")
class GAUC(PairAccuracy):
    """Group AUC: the mean over requests of the share of each one's pairs that are in the right order.

    A request whose labels are all equal has no pair, and is left out.

    Args:
        num_users: If given, this is Eq. 15 of the DrEM paper: the pairs of a user's requests are pooled, and
            each user weighs as much as their labelled items. `y_true` is then a dict that also has "users",
            integers [B] from 0 to `num_users` - 1.
        task_weights: The weight of each task. They are equal by default.
        signed: Whether labels may be negative, so that only NaN or a mask marks padding.
        name: The name in the logs, "gauc" by default.
        dtype: The type of the result. Comparisons and sums are always float32.

    Returns:
        When called on labels and scores, the GAUC of all batches so far. Chance is 0.5.

    >>> labels, scores = [[1, 0, 0], [2, 1, 0]], [[1, 0, 2], [3, 2, 1]]  # 1 of 2 pairs right, then 3 of 3
    >>> float(GAUC()(labels, scores))
    0.75
    """

    _default_name = "gauc"

    def __init__(
        self,
        num_users: int | None = None,
        *,
        task_weights: Sequence[float] | None = None,
        signed: bool = False,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(task_weights=task_weights, signed=signed, name=name, dtype=dtype)
        self.num_users = None if num_users is None else check_count("num_users", num_users)

    def _measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        right, pairs = super()._measure(targets)
        return (right, pairs) if self.num_users else _where_defined(right / pairs)

    def _accumulate(self, targets: Targets, parts: tf.Tensor) -> tf.Tensor:
        if not self.num_users:
            return super()._accumulate(targets, parts)
        users = tf.cast(require(targets.fields, "users"), tf.int64)
        check_shape("users", users, targets.mask.shape[:1], "[B]")
        fault = refuse(
            (users < 0) | (users >= self.num_users), users, f"`users` must be from 0 to {self.num_users - 1}."
        )
        items = tf.reduce_sum(floats(present(targets.values)), 1, keepdims=True)
        if targets.request_weights is not None:
            items *= targets.request_weights[:, None, None]
        return tf.math.unsorted_segment_sum(tf.concat([parts, items], 1), users, self.num_users) + fault

    def _ratio(self, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if not self.num_users:
            return super()._ratio(sums)
        right, pairs, items = tf.unstack(sums, axis=1)
        items = tf.where(pairs == 0, 0.0, items)
        return tf.reduce_sum(items * tf.math.divide_no_nan(right, pairs), 0), tf.reduce_sum(items, 0)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_users": self.num_users}


def _exponential_gain(labels: tf.Tensor) -> tf.Tensor:
    # 2^label - 1, over 2^(the list's highest label). NDCG ignores that factor, which prevents overflow.
    highest = tf.reduce_max(labels, 1, keepdims=True)
    return 2 ** (labels - highest) - 2**-highest


_GAINS = {"linear": tf.identity, "exponential": _exponential_gain}


@keras.saving.register_keras_serializable("drem_tf")
class NDCG(_ListMetric):
    """Normalised discounted cumulative gain, as a mean over requests.

    It is the sum over the top k of gain / log2(rank + 1), divided by the best that any order reaches. Only
    labelled items take a rank. A request with no gain above 0 is left out.

    Args:
        k: How many of the top ranks count. None counts them all.
        gain_fn: How a label becomes a gain: "linear" (the label), "exponential" (2^label - 1), or a function
            of the labels [B, N, K]. Negative labels count as 0, and item weights multiply the gains. To
            save a model with a function, register it with `keras.saving.register_keras_serializable`.
        task_weights: The weight of each task. They are equal by default.
        signed: Whether labels may be negative, so that only NaN or a mask marks padding.
        name: The name in the logs: "ndcg_at_10" for `k=10`, and "ndcg" for `k=None`, by default.
        dtype: The type of the result. Comparisons and sums are always float32.

    Returns:
        When called on labels and scores, the NDCG of all batches so far.

    >>> labels, scores = [[3, 1, 0]], [[1, 2, 0]]
    >>> [round(float(NDCG(None, gain_fn=gain)(labels, scores)), 3) for gain in ("linear", "exponential")]
    [0.797, 0.71]
    """

    def __init__(
        self,
        k: int | None = 10,
        *,
        gain_fn: str | Callable[[tf.Tensor], tf.Tensor] = "linear",
        task_weights: Sequence[float] | None = None,
        signed: bool = False,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        name = name or ("ndcg" if k is None else f"ndcg_at_{k}")
        super().__init__(task_weights=task_weights, signed=signed, name=name, dtype=dtype)
        if not callable(gain_fn) and gain_fn not in list(_GAINS):
            raise InputError(
                f"`gain_fn` must be a function or one of {list(_GAINS)}. Received: gain_fn={gain_fn!r}"
            )
        self.k, self.gain_fn = None if k is None else check_count("k", k), gain_fn

    def _measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        labels = targets.values
        gain = self.gain_fn if callable(self.gain_fn) else _GAINS[self.gain_fn]
        gains = tf.where(present(labels), floats(gain(tf.where(labels > 0, labels, 0.0))), labels)
        if targets.item_weights is not None:
            gains *= targets.item_weights[..., None]
        return _where_defined(ops.ndcg(targets.scores, gains, self.k))

    def get_config(self) -> dict[str, Any]:
        gain_fn = keras.saving.serialize_keras_object(self.gain_fn)
        return super().get_config() | {"k": self.k, "gain_fn": gain_fn}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "NDCG":
        if isinstance(config.get("gain_fn"), dict):
            config = config | {"gain_fn": keras.saving.deserialize_keras_object(config["gain_fn"])}
        return cls(**config)


@keras.saving.register_keras_serializable("drem_tf")
class MRR(_ListMetric):
    """Mean reciprocal rank: the mean over requests of 1 / the rank of the first positive item.

    A positive item has a label above 0, and a request without one is left out. Only labelled items take a
    rank.

    Args:
        task_weights: The weight of each task. They are equal by default.
        signed: Whether labels may be negative, so that only NaN or a mask marks padding.
        name: The name in the logs, "mrr" by default.
        dtype: The type of the result. Comparisons and sums are always float32.

    Returns:
        When called on labels and scores, the MRR of all batches so far.

    >>> float(MRR()([[0, 1, 0]], [[3, 2, 1]]))
    0.5
    """

    _default_name = "mrr"

    def _measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        return _where_defined(ops.reciprocal_rank(targets.scores, targets.values))


class _TopKMetric(_ListMetric):
    def __init__(
        self,
        k: int = 10,
        *,
        task_weights: Sequence[float] | None = None,
        signed: bool = False,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        name = name or f"{self._default_name}_at_{k}"
        super().__init__(task_weights=task_weights, signed=signed, name=name, dtype=dtype)
        self.k = check_count("k", k)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"k": self.k}


@keras.saving.register_keras_serializable("drem_tf")
class HitRate(_TopKMetric):
    """The share of requests that have a positive item in the top k.

    A positive item has a label above 0, and a request without one is left out. Only labelled items take a
    rank.

    Args:
        k: How many of the top ranks count.
        task_weights: The weight of each task. They are equal by default.
        signed: Whether labels may be negative, so that only NaN or a mask marks padding.
        name: The name in the logs, "hit_rate_at_10" for `k=10` by default.
        dtype: The type of the result. Comparisons and sums are always float32.

    Returns:
        When called on labels and scores, the hit rate of all batches so far.

    >>> float(HitRate(k=1)([[1, 0], [0, 1]], [[2, 1], [2, 1]]))
    0.5
    """

    _default_name = "hit_rate"

    def _measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        return _where_defined(ops.hit_rate(targets.scores, targets.values, self.k))


@keras.saving.register_keras_serializable("drem_tf")
class RankStability(_TopKMetric):
    """The share of the top k that stays there when noise perturbs the pxtrs, as a mean over requests.

    `y_true` is a dict of the "pxtrs" and the "twin_scores" [B, N] of their perturbed twin. `DremModel`
    supplies both. A model that gives every item the same score gets only what chance would.

    Args:
        k: How many of the top ranks count.
        task_weights: Leave this out, as the result is one number for all tasks.
        signed: Whether the pxtrs may be negative, so that only NaN or a mask marks padding.
        name: The name in the logs, "rank_stability_at_10" for `k=10` by default.
        dtype: The type of the result. Comparisons and sums are always float32.

    Returns:
        When called on that dict and the original's scores, the share over all batches so far.

    >>> float(RankStability(k=2)({"pxtrs": [[0.3, 0.2, 0.1]], "twin_scores": [[3, 1, 2]]}, [[3, 2, 1]]))
    0.5
    """

    _default_name = "rank_stability"

    def _measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        twin_scores = require(targets.fields, "twin_scores")
        # DremModel passes a function, so that only this metric pays for the forward pass.
        twin_scores = twin_scores() if callable(twin_scores) else twin_scores
        mask = targets.fields.get("items", targets.mask)
        twin_scores = read_scores("twin_scores", twin_scores, targets.values)
        return _where_defined(ops.top_k_overlap(targets.scores, twin_scores, mask, self.k)[:, None])
