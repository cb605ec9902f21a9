"""Runs a function eagerly, as a graph and under XLA."""

import pytest
import tensorflow as tf

every_mode = pytest.mark.parametrize("mode", ["eager", "graph", "xla"])


def compiled(function, mode, *examples):
    """`function`, traced for arguments like `examples` with the numbers of requests and slots unknown."""
    if mode == "eager":
        return lambda *arrays: function(*map(tf.constant, arrays))
    if mode == "graph of fixed shapes":
        return tf.function(function)
    specs = [tf.TensorSpec([None, None, *x.shape[2:]], x.dtype) for x in examples]
    return tf.function(function, input_signature=specs, jit_compile=mode == "xla")


def with_gradient(loss):
    """`loss`, returning also its gradient with respect to its first argument."""

    def both(scores, *rest):
        with tf.GradientTape() as tape:
            tape.watch(scores)
            value = loss(scores, *rest)
        return value, tape.gradient(value, scores)

    return both
