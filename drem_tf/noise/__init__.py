"""Measuring the noise in predictions: one mergeable pass over the logs, then an estimate. No TensorFlow."""

from drem_tf.noise.changes import Drift, drift
from drem_tf.noise.model import NoiseModel, TaskNoise

__all__ = ["Drift", "NoiseModel", "TaskNoise", "drift"]
