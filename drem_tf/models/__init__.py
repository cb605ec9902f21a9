"""Backbones, and the Ranker that feeds one with raw columns."""

from drem_tf.models.ranker import Ranker, check_options

__all__ = ["Ranker", "check_options"]
