"""Measuring the noise in predictions: one mergeable pass over the logs, then an estimate. No TensorFlow."""

from drem_tf.noise.changes import Drift, drift
from drem_tf.noise.estimation import estimate, measure_noise
from drem_tf.noise.model import NoiseModel, TaskNoise
from drem_tf.noise.statistics import NoiseStatistics

__all__ = ["Drift", "NoiseModel", "NoiseStatistics", "TaskNoise", "drift", "estimate", "measure_noise"]
