"""The share of a request's differently labelled pairs that the scores order rightly. A tie is half right."""

from typing import Any

import keras
import tensorflow as tf

from drem_tf import ops
from drem_tf.inputs.targets import Targets, require
from drem_tf.inputs.tensors import check_shape, refuse
from drem_tf.metrics.list_metric import ListMetric, where_defined
from drem_tf.ops.scales import floats, present
from drem_tf.options import check_count


@keras.saving.register_keras_serializable("drem_tf")
class PairAccuracy(ListMetric):
    """Right pairs over all pairs, pooled across requests, so long lists count for more."""

    def __init__(self, *, name: str = "pair_accuracy", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)

    def measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        weights = targets.item_weights
        if weights is not None:
            # Their size is in the request's weight already.
            weights = tf.math.divide_no_nan(weights, tf.expand_dims(targets.request_weights, -1))
        return ops.pair_counts(targets.scores, targets.values, weights)


@keras.saving.register_keras_serializable("drem_tf")
class GAUC(PairAccuracy):
    """Group AUC: the mean over requests of each one's share of right pairs.

    With `num_users` it is DrEM's Eq. 15: pairs, which still never cross requests, are pooled for each user,
    and users weigh as many as their labelled items. `y_true` is then a dict with "users", integers [B] from
    0 to `num_users` - 1.
    """

    def __init__(self, num_users: int | None = None, *, name: str = "gauc", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.num_users = None if num_users is None else check_count("num_users", num_users)

    def measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        right, pairs = super().measure(targets)
        return (right, pairs) if self.num_users else where_defined(right / pairs)

    def accumulate(self, targets: Targets, parts: tf.Tensor) -> tf.Tensor:
        if not self.num_users:
            return super().accumulate(targets, parts)
        users = tf.cast(require(targets.fields, "users"), tf.int64)
        check_shape("users", users, targets.mask.shape[:1], "[B]")
        fault = refuse(
            (users < 0) | (users >= self.num_users), users, f"`users` must be from 0 to {self.num_users - 1}."
        )
        items = tf.reduce_sum(floats(present(targets.values)), 1, keepdims=True)
        if targets.request_weights is not None:
            items *= targets.request_weights[:, None, None]
        return tf.math.unsorted_segment_sum(tf.concat([parts, items], 1), users, self.num_users) + fault

    def ratio(self, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if not self.num_users:
            return super().ratio(sums)
        right, pairs, items = tf.unstack(sums, axis=1)
        items = tf.where(pairs == 0, 0.0, items)
        return tf.reduce_sum(items * tf.math.divide_no_nan(right, pairs), 0), tf.reduce_sum(items, 0)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_users": self.num_users}
