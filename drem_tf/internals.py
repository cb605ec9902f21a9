"""Every private name of TensorFlow and Keras that drem_tf relies on, as none has a public equal.

tests/library/test_internals.py fails when one of them changes.
"""

from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import config_pb2


def compiling() -> bool:
    """Whether XLA will compile what is being traced."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def keras_mask(tensor: Any) -> Any:
    """The mask that a Keras layer attached to `tensor`, or None."""
    return getattr(tensor, "_keras_mask", None)


def with_keras_mask(tensor: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """A copy of `tensor` that Keras's layers, losses and metrics see as masked."""
    tensor = tf.identity(tensor)
    tensor._keras_mask = mask
    return tensor


def maximise(metric: Any) -> None:
    """Tells Keras's callbacks that a higher value of `metric` is better."""
    metric._direction = "up"


def nested_layers(layer: Any) -> list[Any]:
    """`layer` and every layer inside it, at any depth."""
    return layer._flatten_layers()


def prepared_call(session: Any, feeds: list[str], fetches: list[str]) -> Any:
    """A function from arrays to arrays that runs a graph as TF Serving does, with no checks in Python."""
    return session._make_callable_from_options(config_pb2.CallableOptions(feed=feeds, fetch=fetches))
