"""Choosing the mix's weights on validation requests: limits on losses, and what can be traded for what."""

from drem_tf.steering.limits import Solution, Steering
from drem_tf.steering.search import SearchedFormula
from drem_tf.steering.tuning import tune, untuned
from drem_tf.steering.tuning_set import TuningSet, sample

__all__ = ["SearchedFormula", "Solution", "Steering", "TuningSet", "sample", "tune", "untuned"]
