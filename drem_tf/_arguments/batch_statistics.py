"""Keeps padding and twins out of the batch normalisation in a user's scorer.

Keras drops a mask where a masked tensor meets an unmasked one, as when a side feature is concatenated. So
while `DremModel` trains a scorer, each of its BatchNormalization layers is told directly which items count.
That changes training alone: a trained layer uses its moving statistics, and no mask.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from drem_tf import internals

# Replicas run in threads that share the layers, so the layers cannot hold this themselves.
_counted: contextvars.ContextVar[tf.Tensor | None] = contextvars.ContextVar("counted", default=None)


@contextlib.contextmanager
def counting(scorer: keras.Layer, counted: tf.Tensor) -> Iterator[None]:
    """Within this block, batch statistics in `scorer` are those of the `counted` [B, N] items."""
    for layer in internals.nested_layers(scorer):
        if isinstance(layer, keras.layers.BatchNormalization) and "call" not in vars(layer):
            layer.call = functools.partial(_call, layer)
    token = _counted.set(counted)
    try:
        yield
    finally:
        _counted.reset(token)


def _call(layer: keras.Layer, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
    counted = _counted.get()
    if training and counted is not None and layer.axis in (-1, len(inputs.shape) - 1):
        items = _spread(counted, tf.shape(inputs)[:-1])
        mask = items if mask is None else items & tf.cast(mask, tf.bool)
    return type(layer).call(layer, inputs, training=training, mask=mask)


def _spread(counted: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    """`counted` as a mask of `shape`, if that is [B, N, ...] or [B * N, ...]. Otherwise all of it counts."""
    slots, size = tf.size(counted), tf.reduce_prod(shape)
    per_item = shape[0] == slots
    if shape.shape[0] > 1:
        per_item |= tf.reduce_all(shape[:2] == tf.shape(counted))
    item = tf.minimum(tf.range(size) // tf.maximum(size // tf.maximum(slots, 1), 1), slots - 1)
    return tf.reshape(tf.gather(tf.reshape(counted, [-1]), item) | ~per_item, shape)
