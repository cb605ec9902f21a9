"""What every method is given, and what it must provide."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import tensorflow as tf

from drem_tf import ops

Tensors = dict[str, tf.Tensor]
# Runs the model on V copies of a batch, stacked: logits [V * B, N, K] -> {"scores": [V * B, N], ...}.
Score = Callable[..., Tensors]


class Lists(NamedTuple):
    """A batch of B requests in N slots, for K tasks."""

    logits: tf.Tensor  # [B, N, K], NaN where missing
    mask: tf.Tensor  # [B, N]
    variance: tf.Tensor  # [B, N, K]
    task_weights: tf.Tensor  # [K] or [B, K]
    correlation: tf.Tensor | None = None  # [K, K]
    item_weights: tf.Tensor | None = None  # [B, N]
    rates: tf.Tensor | None = None  # [K], as `NoiseModel.rates`

    @property
    def real_logits(self) -> tf.Tensor:
        """The logits with NaN on padding, as the ops take them."""
        return ops.masked(self.logits, self.mask)

    @property
    def weights(self) -> tf.Tensor:
        """[B, N] the item weights, 1 unless given, and 0 on padding."""
        return tf.where(self.mask, 1.0 if self.item_weights is None else self.item_weights, 0.0)

    def twin(self, seed: tf.Tensor) -> tf.Tensor:
        """The logits with fresh noise of the measured variance: what another upstream model might give."""
        return ops.perturb(self.real_logits, self.variance, seed, self.correlation)

    def pair_loss(self, scores: tf.Tensor, prepared: Tensors) -> tf.Tensor:
        """[B] the loss that the prepared "wins" and "pairs" stand for."""
        wins = ops.Wins(prepared["wins"], prepared["pairs"])
        return ops.pair_loss(scores, self.real_logits, wins, self.task_weights, self.item_weights)


class Method(abc.ABC):
    """A training objective. The arguments of its constructor are its options."""

    # Asks the backbone for a weighted sum of logits plus a network that starts at zero.
    starts_as_sum: ClassVar[bool] = False
    # Reaches inside one of our neural backbones, so it cannot train a formula or a user's own scorer.
    needs_network: ClassVar[bool] = False

    # Other options that are worth a try, in order. `drem compare` spends its tuning budget on them.
    trials: ClassVar[list[dict[str, float]]] = []

    def extra_outputs(self, tasks: int) -> dict[str, int]:
        """The name and width of each output that the network must give beside the scores."""
        return {}

    def prepare(self, lists: Lists) -> Tensors:
        """Terms that depend on data and noise alone, request axis first, which a trainer may cache."""
        return ops.hard_wins(lists.real_logits, lists.item_weights)._asdict()

    @abc.abstractmethod
    def loss(self, lists: Lists, prepared: Tensors, score: Score, seed: tf.Tensor) -> tf.Tensor:
        """[B] the objective. `seed` is an int32 [2] stateless seed."""

    def rank(self, outputs: Tensors, mask: tf.Tensor) -> tf.Tensor:
        """[B, N] the scores to serve."""
        return outputs["scores"]


def score_together(score: Score, *copies: tf.Tensor) -> list[tf.Tensor]:
    """The [B, N] scores of each copy of the logits, from one forward pass."""
    return tf.split(score(tf.concat(copies, 0))["scores"], len(copies))
