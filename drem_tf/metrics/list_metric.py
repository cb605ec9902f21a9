"""What all the metrics share: their inputs, their state and the mean over tasks."""

import abc
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from drem_tf import ops
from drem_tf.inputs.targets import Targets, read_labels
from drem_tf.inputs.tensors import check_length
from drem_tf.ops.scales import floats, present
from drem_tf.options import check_task_weights


class ListMetric(keras.metrics.Metric, abc.ABC):
    """A ratio of sums per task, so the batch size changes nothing. The result is the mean over tasks.

    `y_true` is labels or pxtrs, [B, N, K] or [B, N], with -1 on padded slots, or ragged, or a dict with
    "labels" and "mask". NaN is a missing label. A task that no request defines is left out of the mean.

    Args:
        task_weights: One per task.
        signed: Labels may be negative, so that only NaN or a mask marks padding.
        name: In the logs.
        dtype: Ignored: comparisons and sums are always float32.
    """

    def __init__(
        self,
        *,
        task_weights: Sequence[float] | None = None,
        signed: bool = False,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.task_weights, self.signed = check_task_weights(task_weights), signed
        self._sums: Any = None
        self._skipped: Any = None

    @abc.abstractmethod
    def measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        """[B, K] each request's numerator and denominator. The latter is 0 where the metric is undefined."""

    def accumulate(self, targets: Targets, parts: tf.Tensor) -> tf.Tensor:
        """What a batch adds to the state, from its weighted numerators and denominators [B, 2, K]."""
        return tf.reduce_sum(parts, 0)

    def ratio(self, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """[K] the numerators and denominators of the result, from the state."""
        return sums[0], sums[1]

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        targets = read_labels(y_true, y_pred, sample_weight, self.signed)
        totals, counts = self.measure(targets)
        check_length("task_weights", self.task_weights, totals.shape[-1])
        parts = tf.stack([totals + targets.fault, counts], 1)
        if targets.request_weights is not None:
            parts *= targets.request_weights[:, None, None]
        sums = self.accumulate(targets, parts)
        if self._sums is None:
            with tf.init_scope():
                self._sums = self.add_variable(tuple(sums.shape), "zeros", name="sums")
                self._skipped = self.add_variable((sums.shape[-1],), "zeros", name="skipped")
        if sums.shape[-1] != self._sums.shape[-1]:
            raise ValueError(
                f"`y_true` must keep its {self._sums.shape[-1]} tasks. Received: {sums.shape[-1]}"
            )
        self._sums.assign_add(sums)
        self._skipped.assign_add(
            tf.reduce_sum(floats((counts == 0) & tf.reduce_any(targets.mask, -1, keepdims=True)), 0)
        )

    def per_task(self) -> tf.Tensor:
        """[K] the result for each task; NaN where no request defines it."""
        return (
            tf.zeros([0]) if self._sums is None else tf.divide(*self.ratio(tf.convert_to_tensor(self._sums)))
        )

    def skipped(self) -> tf.Tensor:
        """[K] how many requests were left out because the metric is undefined on them."""
        return tf.zeros([0]) if self._sums is None else tf.convert_to_tensor(self._skipped)

    def result(self) -> tf.Tensor:
        if self._sums is None:
            return tf.zeros([])
        totals, counts = self.ratio(tf.convert_to_tensor(self._sums))
        return ops.task_mean(totals, counts, floats(counts > 0) * floats(self.task_weights or 1))

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "task_weights": self.task_weights, "signed": self.signed}


def where_defined(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The numerators and denominators of the mean of `values`, leaving out NaN."""
    return tf.where(present(values), values, 0.0), floats(present(values))
