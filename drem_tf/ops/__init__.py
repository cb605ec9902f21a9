"""The maths of the losses, layers and metrics, as pure functions on tensors. They check no argument.

B is requests, N item slots and K tasks. Scores are [B, N]; logits and labels are [B, N, K], and NaN in them
means missing or padded. Everything is computed in float32, and B and N may be unknown when tracing.
"""

from drem_tf.ops.losses import consistency_loss, head_pair_loss, pair_loss, squash, task_mean
from drem_tf.ops.noise import flip_probability, perturb, standard_normal
from drem_tf.ops.pairs import count_pairs, pair_counts, pair_sums
from drem_tf.ops.ranking import hit_rate, in_top_k, ndcg, ranks, reciprocal_rank, top_k_overlap
from drem_tf.ops.scales import from_logits, masked, request_mean, to_logits
from drem_tf.ops.wins import Wins, hard_wins, robust_wins, soft_wins

__all__ = [
    "Wins",
    "consistency_loss",
    "count_pairs",
    "flip_probability",
    "from_logits",
    "hard_wins",
    "head_pair_loss",
    "hit_rate",
    "in_top_k",
    "masked",
    "ndcg",
    "pair_counts",
    "pair_loss",
    "pair_sums",
    "perturb",
    "ranks",
    "reciprocal_rank",
    "request_mean",
    "robust_wins",
    "soft_wins",
    "squash",
    "standard_normal",
    "task_mean",
    "to_logits",
    "top_k_overlap",
]
