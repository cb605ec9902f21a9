"""What the user says of the upstream model: how noisy its predictions are, and on which scales."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from drem_tf.config import Kind
from drem_tf.inputs.scales import Kinds, Scales
from drem_tf.inputs.tensors import check_length, check_shape, dense, refuse
from drem_tf.noise.model import NoiseModel
from drem_tf.ops.scales import present
from drem_tf.options import check_number

# A dict is a NoiseModel as `Upstream.get_config` stores it.
Variance = float | Sequence[float] | np.ndarray | NoiseModel | dict[str, str] | None


class Upstream:
    """The `variance` and `kind` arguments. `kind` defaults to a NoiseModel's, and else to "probability"."""

    def __init__(self, variance: Variance, kind: Kinds | None) -> None:
        if isinstance(variance, dict) and list(variance) == ["noise_model"]:
            variance = NoiseModel.from_dict(json.loads(variance["noise_model"]))
        self.noise = variance if isinstance(variance, NoiseModel) else None
        self._given = None if self.noise or variance is None else _checked(variance)
        kinds: list[Kind] = (
            [task.kind for task in self.noise.tasks.values()] if self.noise else ["probability"]
        )
        default: Kinds = kinds[0] if len(set(kinds)) == 1 else kinds
        self.scales = Scales(default if kind is None else kind)

    def variance(self, logits: tf.Tensor, per_item: Any = None) -> tf.Tensor:
        """The variances of `logits` [B, N, K], as [], [K] or [B, N, K]. Those given `per_item` come first."""
        if per_item is not None:
            per_item = dense(per_item, 0, tf.shape(logits)[1])
            if per_item.shape.rank == 2:
                per_item = tf.stack([per_item] * logits.shape[-1], -1)
            check_shape("variance", per_item, logits.shape, "[B, N, K]")
            return per_item + refuse(
                present(logits) & ~(per_item >= 0), per_item, "`variance` must be at least 0."
            )
        if self.noise:
            check_length("variance", self.noise.tasks, logits.shape[-1])
            edges, table = self.noise.bucket_table()
            if (table == table[:, :1]).all():
                return tf.constant(table[:, 0])
            buckets = tf.reduce_sum(tf.cast(logits[..., None] >= edges, tf.int32), -1)
            return tf.gather(
                table.ravel(), buckets + np.arange(0, table.size, table.shape[1], dtype=np.int32)
            )
        if self._given is None:
            raise ValueError(
                "`variance` must be given, here or per item with the data. Received: variance=None"
            )
        check_length("variance", self._given if isinstance(self._given, list) else None, logits.shape[-1])
        return tf.constant(self._given, tf.float32)

    def correlation(self) -> np.ndarray | None:
        return self.noise.correlation if self.noise else None

    def get_config(self) -> dict[str, Any]:
        variance = {"noise_model": self.noise.model_dump_json()} if self.noise else self._given
        return {"variance": variance, "kind": self.scales.kind}


def _checked(variance: Any) -> float | list[float]:
    if np.ndim(variance) > 1:
        raise ValueError(
            "`variance` must be a number, one per task or a NoiseModel; variances per item go with the data. "
            f"Received: variance.shape={np.shape(variance)}"
        )
    given = np.asarray(variance).tolist()
    return (
        [check_number("variance", v) for v in given]
        if isinstance(given, list)
        else check_number("variance", given)
    )
