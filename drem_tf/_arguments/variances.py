"""What the user says of the upstream model: how noisy its predictions are, and of which kinds."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from drem_tf._arguments.kinds import Kinds, TaskKinds
from drem_tf._arguments.tensors import check_length, check_shape, dense, refuse
from drem_tf.config import Kind
from drem_tf.errors import InputError, suggest
from drem_tf.noise.model import NoiseModel
from drem_tf.ops.scales import present
from drem_tf.options import check_number

Variance = float | Sequence[float] | np.ndarray | Mapping[str, Any] | NoiseModel | None


class Variances:
    """The `variance` and `kind` arguments. `kind` defaults to a NoiseModel's, and else to "probability".

    Where the tasks have `names`, arguments that name their tasks are put in that order.
    """

    def __init__(self, variance: Variance, kind: Kinds | None, names: Sequence[str] | None = None) -> None:
        if isinstance(variance, Mapping) and list(variance) == ["noise_model"]:  # as `get_config` stores it
            variance = NoiseModel.from_dict(json.loads(variance["noise_model"]))
        self.noise = _in_order(variance, names) if isinstance(variance, NoiseModel) else None
        self._given = (
            None if self.noise or variance is None else _checked(by_name("variance", variance, names))
        )
        kinds: list[Kind] = (
            [task.kind for task in self.noise.tasks.values()] if self.noise else ["probability"]
        )
        default: Kinds = kinds[0] if len(set(kinds)) == 1 else kinds
        self.kinds = TaskKinds(default if kind is None else by_name("kind", kind, names))

    def of(self, logits: tf.Tensor, per_item: Any = None) -> tf.Tensor:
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
        return {"variance": variance, "kind": self.kinds.kind}


def by_name(argument: str, values: Any, names: Sequence[str] | None) -> Any:
    """A dict or a Series of `values` as a list in the order of `names`. Anything else is left as it is."""
    if not hasattr(values, "keys"):
        return values
    given = dict(values)
    if names is None or not all(isinstance(key, str) for key in given):
        if isinstance(values, Mapping):
            raise InputError(
                f"`{argument}` must list the tasks in their order, as they have no names here. "
                f"Received: {argument}={values!r}"
            )
        return list(given.values())
    for name in names:
        if name not in given:
            raise InputError(f"`{argument}` has no task {name!r}. {suggest(name, given)}")
    return [given[name] for name in names]


def _in_order(noise: NoiseModel, names: Sequence[str] | None) -> NoiseModel:
    """Names that the noise model does not know at all belong to the inputs alone, and say nothing."""
    return noise.select(names) if names and not noise.tasks.keys().isdisjoint(names) else noise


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
