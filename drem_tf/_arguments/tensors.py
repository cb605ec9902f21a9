"""Padding, and checks on shapes and values."""

import math
from collections.abc import Sized
from typing import Any

import tensorflow as tf

from drem_tf.internals import compiling
from drem_tf.ops.scales import floats


def dense(values: Any, fill: Any = math.nan, width: tf.Tensor | None = None) -> tf.Tensor:
    """`values` as a float32 tensor. Ragged lists are padded with `fill`, to `width` slots or the longest."""
    if not isinstance(values, tf.RaggedTensor):
        return floats(values)
    padded = floats(values).to_tensor(fill)
    if width is None:
        return padded
    spare = width - tf.shape(padded)[1]
    tf.debugging.assert_non_negative(spare, "A ragged list has more items than the dense ones have slots.")
    return tf.pad(padded, [[0, 0], [0, spare]] + [[0, 0]] * (padded.shape.rank - 2), constant_values=fill)


def ragged_mask(values: Any, width: tf.Tensor) -> tf.Tensor | bool:
    """[B, N] the slots that ragged `values` fill; true for dense ones."""
    return tf.sequence_mask(values.row_lengths(), width) if isinstance(values, tf.RaggedTensor) else True


def check_shape(name: str, values: tf.Tensor, shape: tf.TensorShape, meaning: str) -> tf.Tensor:
    if not values.shape.is_compatible_with(shape):
        raise ValueError(
            f"`{name}` must have shape {meaning} = {shape}. Received: {name}.shape={values.shape}"
        )
    return values


def check_length(name: str, per_task: Sized | None, tasks: int) -> None:
    if per_task is not None and len(per_task) != tasks:
        raise ValueError(
            f"`{name}` must have one entry for each of {tasks} tasks. Received: {len(per_task)} entries"
        )


def refuse(bad: tf.Tensor, values: tf.Tensor, message: str) -> tf.Tensor:
    """Raises if any of `values` is `bad`. XLA cannot, so add the result on: NaN if so, and otherwise 0."""
    failed = tf.reduce_any(bad)
    if tf.executing_eagerly():
        if failed:
            raise ValueError(f"{message} Received: {values[bad][0]:g}")
    elif not compiling():
        tf.debugging.Assert(~failed, [message])
    return tf.where(failed, math.nan, 0.0)
