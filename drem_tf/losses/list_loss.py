"""What all the losses share: their inputs, task weights and reduction."""

import abc
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from drem_tf.inputs.targets import Targets
from drem_tf.inputs.tensors import check_length
from drem_tf.options import check_task_weights


class ListLoss(keras.losses.Loss, abc.ABC):
    """A loss with one value a request, which Keras weighs, reduces and scales for replicas."""

    def __init__(
        self,
        task_weights: Sequence[float] | None = None,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,  # Ignored: a lower precision would tie values that differ.
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype="float32")
        self.task_weights = check_task_weights(task_weights)

    @abc.abstractmethod
    def read(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Targets: ...

    @abc.abstractmethod
    def per_request(self, targets: Targets) -> tf.Tensor:
        """[B] the losses."""

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        # Keras's own conversion knows neither ragged lists nor weights and masks per item, so it only sums.
        targets = self.read(y_true, y_pred, sample_weight)
        check_length("task_weights", self.task_weights, targets.values.shape[-1])
        return super().__call__(targets.fault, self.per_request(targets), targets.request_weights)

    def call(self, fault: tf.Tensor, losses: tf.Tensor) -> tf.Tensor:
        return losses + fault

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"task_weights": self.task_weights}
