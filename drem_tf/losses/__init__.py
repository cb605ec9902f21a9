"""Pair losses for `compile()` or a custom loop. docs/api.md has their shapes and formulas."""

from drem_tf.losses.consistency import ConsistencyLoss
from drem_tf.losses.pairwise import PairwiseLogisticLoss, RobustPairwiseLoss, SoftPairwiseLoss

__all__ = ["ConsistencyLoss", "PairwiseLogisticLoss", "RobustPairwiseLoss", "SoftPairwiseLoss"]
