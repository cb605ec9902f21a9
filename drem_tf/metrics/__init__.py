"""Ranking metrics for `compile()` or a custom loop. docs/api.md has their shapes and formulas."""

from drem_tf.metrics.pairs import GAUC, PairAccuracy
from drem_tf.metrics.top import MRR, NDCG, HitRate, RankStability

__all__ = ["GAUC", "MRR", "NDCG", "HitRate", "PairAccuracy", "RankStability"]
