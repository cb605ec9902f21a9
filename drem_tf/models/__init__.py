"""Backbones, and the Ranker that feeds one with raw columns."""

from drem_tf.data.statistics import FeatureStatistics
from drem_tf.models.ranker import Ranker, check_options

__all__ = ["FeatureStatistics", "Ranker", "check_options"]
