"""Each test fails if the private name of TensorFlow or Keras behind one function of `internals` changes."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from drem_tf import internals

MASK = [[True, False]]


@pytest.mark.parametrize("jit_compile", [False, True])
def test_compiling_is_seen_inside_nested_functions_and_loops(jit_compile):
    def loop():
        return tf.while_loop(lambda x: x < 0, lambda x: (int(internals.compiling()),), (-1,))[0]

    assert tf.function(lambda: tf.function(loop)(), jit_compile=jit_compile)() == int(jit_compile)
    assert not internals.compiling()


def test_the_mask_that_keras_sets_is_read():
    masked = keras.layers.Masking()(np.float32([[[1], [0]]]))
    assert internals.keras_mask(masked).numpy().tolist() == MASK


def test_keras_reads_the_mask_that_is_set():
    plain = tf.constant([[[1.0], [9.0]]])
    assert keras.layers.GlobalAveragePooling1D()(internals.with_keras_mask(plain, tf.constant(MASK))) == 1
    assert internals.keras_mask(plain) is None


def test_callbacks_maximise_what_is_marked():
    metric, model = keras.metrics.MeanAbsoluteError("mine"), keras.Sequential([keras.layers.Identity()])
    internals.maximise(metric)
    model.compile(loss="mse", metrics=[metric], run_eagerly=True)
    model.test_on_batch(np.ones((1, 1)), np.ones((1, 1)))
    callback = keras.callbacks.EarlyStopping("mine", patience=9)
    callback.set_model(model)
    for epoch, value in enumerate([0.5, 0.7, 0.6]):
        callback.on_epoch_end(epoch, {"mine": value})
    assert callback.best == 0.7


def test_layers_are_found_at_any_depth():
    inner, outer = keras.layers.Dense(1), keras.Layer()
    outer.parts = [keras.Sequential([inner])]
    assert {inner, outer} <= set(internals.nested_layers(outer))


def test_a_prepared_call_runs_a_graph():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32)
        double = internals.prepared_call(session, [x.name], [(2 * x).name])
        assert double(np.float32([1, 2]))[0].tolist() == [2, 4]


def test_no_other_file_uses_these_names():
    names = re.compile(r"__internal__|[.\"]_keras_mask|\._direction\b|_flatten_layers|_make_callable")
    files = Path(internals.__file__).parent.rglob("*.py")
    assert [path.name for path in files if names.search(path.read_text())] == ["internals.py"]
