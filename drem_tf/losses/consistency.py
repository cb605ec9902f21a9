"""The loss that ties a perturbed twin's ranking to the original's."""

from typing import Any

import keras
import tensorflow as tf

from drem_tf import ops
from drem_tf.inputs.scales import Kinds, Scales
from drem_tf.inputs.targets import Targets, read_pxtrs, read_scores, require
from drem_tf.inputs.tensors import check_shape, dense
from drem_tf.losses.list_loss import ListLoss


@keras.saving.register_keras_serializable("drem_tf")
class ConsistencyLoss(ListLoss):
    """DrEM's Eq. 5: on pairs whose order the noise kept, the twin should be ranked as the original was.

    `y_true` is a dict of the "pxtrs" [B, N, K], their "twin" [B, N, K], the original's "scores" [B, N] and
    optionally a "mask". `y_pred` is the twin's scores [B, N], and only they get a gradient.

    Args:
        kind: "probability", "logit" or "amount", or one of them per task.
        **kwargs: `task_weights`, `reduction` and `name`.
    """

    def __init__(self, *, kind: Kinds = "probability", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scales = Scales(kind)

    def read(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Targets:
        return read_pxtrs(y_true, y_pred, sample_weight, self.scales)

    def per_request(self, targets: Targets) -> tf.Tensor:
        values, weights = targets.values, targets.item_weights
        scores = read_scores("scores", require(targets.fields, "scores"), values)
        twin = dense(require(targets.fields, "twin"), width=tf.shape(values)[1])
        twin = check_shape(
            "twin", twin[..., None] if twin.shape.rank == 2 else twin, values.shape, "[B, N, K]"
        )
        logits, twin_logits = self.scales.to_logits(values), self.scales.to_logits(twin)
        pairs = ops.count_pairs(logits, weights)
        return ops.consistency_loss(
            scores, targets.scores, logits, twin_logits, pairs, self.task_weights, weights
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"kind": self.scales.kind}
