"""Trains on the workers in TF_CONFIG, or on that many local devices: FOLDER DEVICES."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from drem_tf import training
from drem_tf.data.statistics import FeatureStatistics
from tests.rankers import configured, logs, noise_for


def trained_weights(strategy, folder=None):
    train, validation = logs(60, (2, 8)), logs(20, (2, 8), first_request=60)
    config = configured(train, epochs=2)
    statistics = FeatureStatistics.of([train], config)
    ranker, _ = training.train(
        config, statistics, noise_for(train), [train], [validation], strategy=strategy, checkpoints=folder
    )
    return np.concatenate([w.ravel() for w in ranker.get_weights()])


if __name__ == "__main__":
    folder, devices = Path(sys.argv[1]), int(sys.argv[2])
    if devices > 1:
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * devices)
    strategy = (
        tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]) if devices > 1 else training.default_strategy()
    )
    assert strategy.num_replicas_in_sync == 2
    np.save(folder / "weights.npy", trained_weights(strategy, str(folder / "checkpoints")))
