"""Measures of the top of the list, as means over requests. Tied scores get the mean of their orders.

Only labelled items take a rank. A label above 0 is a positive, and a request without one is left out.
"""

from typing import Any

import keras
import tensorflow as tf

from drem_tf import ops
from drem_tf.inputs.targets import Targets, read_scores, require
from drem_tf.metrics.list_metric import ListMetric, where_defined
from drem_tf.options import check_count


class _AtK(ListMetric):
    label: str

    def __init__(self, k: int = 10, *, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(name=name or f"{self.label}_at_{check_count('k', k)}", **kwargs)
        self.k = check_count("k", k)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"k": self.k}


@keras.saving.register_keras_serializable("drem_tf")
class NDCG(_AtK):
    """The sum over the top k of gain / log2(rank + 1), over the best possible. The gain is the label."""

    label = "ndcg"

    def measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        gains = (
            targets.values
            if targets.item_weights is None
            else targets.values * targets.item_weights[..., None]
        )
        return where_defined(ops.ndcg(targets.scores, gains, self.k))


@keras.saving.register_keras_serializable("drem_tf")
class HitRate(_AtK):
    """Whether a positive is in the top k."""

    label = "hit_rate"

    def measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        return where_defined(ops.hit_rate(targets.scores, targets.values, self.k))


@keras.saving.register_keras_serializable("drem_tf")
class MRR(ListMetric):
    """1 / the rank of the first positive."""

    def __init__(self, *, name: str = "mrr", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)

    def measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        return where_defined(ops.reciprocal_rank(targets.scores, targets.values))


@keras.saving.register_keras_serializable("drem_tf")
class RankStability(_AtK):
    """The share of the top k that stays there when noise shakes the pxtrs. Equal scores get only chance.

    `y_true` is a dict with the "pxtrs" and the "twin_scores" [B, N] of their shaken copy. `DremModel`
    supplies both.
    """

    label = "rank_stability"

    def measure(self, targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
        twin_scores = require(targets.fields, "twin_scores")
        # DremModel passes a function, so that only this metric pays for the forward pass.
        twin_scores = twin_scores() if callable(twin_scores) else twin_scores
        mask = targets.fields.get("items", targets.mask)
        twin_scores = read_scores("twin_scores", twin_scores, targets.values)
        return where_defined(ops.top_k_overlap(targets.scores, twin_scores, mask, self.k)[:, None])
