"""Backbones, and the Ranker that feeds one with raw columns."""

from drem_tf.models.ranker import Ranker, check_options
from drem_tf.models.statistics import FeatureStatistics

__all__ = ["FeatureStatistics", "Ranker", "check_options"]
