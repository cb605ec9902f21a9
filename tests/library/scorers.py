"""Small scorers of every style, and data for them."""

import keras
import numpy as np

import drem_tf


def data(requests=8, slots=5):
    random = np.random.default_rng(0)
    mask = np.arange(slots) < random.integers(2, slots + 1, (requests, 1))
    pxtrs = np.where(mask[..., None], random.uniform(0.05, 0.95, (requests, slots, 2)), -1).astype(np.float32)
    return {"pxtrs": pxtrs, "video": random.integers(0, 9, mask.shape), "mask": mask}


def sequential():
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((None, 2)), drem_tf.layers.Logits(), keras.layers.Dense(1)])


def functional():
    keras.utils.set_random_seed(0)
    inputs = {
        "pxtrs": keras.Input((None, 2), name="pxtrs"),
        "video": keras.Input((None,), dtype="int32", name="video"),
    }
    parts = [
        drem_tf.layers.Ranks()(inputs["pxtrs"]),
        inputs["pxtrs"],
        keras.layers.Embedding(9, 2)(inputs["video"]),
    ]
    dense = keras.layers.Dense(1, kernel_regularizer=keras.regularizers.L2(0.1))
    return keras.Model(inputs, dense(keras.layers.Concatenate()(parts)))


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense, self.videos = keras.layers.Dense(1), keras.layers.Embedding(9, 1)

    def call(self, inputs):
        return (self.dense(inputs["pxtrs"]) + self.videos(inputs["video"]))[..., 0]
