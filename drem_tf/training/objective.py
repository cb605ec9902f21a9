"""The loss of a Ranker on a batch: its method's objective, plus its backbone's own terms."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from drem_tf.methods.method import Lists, Tensors
from drem_tf.models import Ranker
from drem_tf.models.backbone import Keep
from drem_tf.models.encoder import EncodedItems
from drem_tf.noise import NoiseModel
from drem_tf.training.evolving import EvolvingWeights


class TrainingBatch(NamedTuple):
    """B requests in N slots, for K tasks."""

    items: EncodedItems
    variance: tf.Tensor  # [B, N, K]
    labels: tf.Tensor  # [B, N, K] feedback, NaN where there is none
    answers: tf.Tensor  # [B, N] questionnaire answers, NaN where there is none
    prepared: Tensors  # from `Objective.prepare`


class Objective:
    """Connects a ranker's method to its backbone."""

    def __init__(self, ranker: Ranker, noise: NoiseModel) -> None:
        self._ranker = ranker
        self.evolving = EvolvingWeights(ranker) if ranker.backbone.evolve else None
        # The methods maximise every task, so a task to avoid reaches them with its logits negated.
        self._directions = directions = np.array(ranker.config.directions, np.float32)
        self._rates = tf.constant(noise.rates * (directions > 0))
        correlation = noise.correlation * np.outer(directions, directions)
        self._correlation = (
            None if np.array_equal(correlation, np.eye(len(directions))) else tf.constant(correlation)
        )

    def prepare(self, batch: TrainingBatch) -> Tensors:
        """What `loss` needs in `batch.prepared`. It does not depend on the weights."""
        return self._ranker.method.prepare(self._lists(batch))

    def loss(self, batch: TrainingBatch, seed: tf.Tensor) -> tf.Tensor:
        """The sum of the requests' losses, each times its number of items, as in GAUC."""
        backbone, items = self._ranker.backbone, batch.items
        lists = self._lists(batch)
        if self.evolving:
            lists = lists._replace(task_weights=lists.task_weights * self.evolving(items))
        requests, outputs = tf.shape(items.mask)[0], []

        def score(logits: tf.Tensor, shift: tf.Tensor | None = None, keep: Keep | None = None) -> Tensors:
            def repeated(x: tf.Tensor) -> tf.Tensor:
                return tf.tile(x, [tf.shape(logits)[0] // requests] + [1] * (x.shape.rank - 1))

            # Where the method works on changed logits, the model gets the logged ones with the same noise.
            if lists.logits is not items.logits:
                logits = repeated(items.logits) + (logits - repeated(lists.logits)) * self._directions
            copies = tf.nest.map_structure(repeated, items)._replace(logits=logits)
            outputs.append(backbone(copies, shift=shift, keep=keep))
            return outputs[-1]

        loss = self._ranker.method.loss(lists, batch.prepared, score, seed)
        # Every method scores the unperturbed requests first.
        unperturbed = {name: output[:requests] for name, output in outputs[0].items()}
        loss += backbone.auxiliary_loss(unperturbed, batch.labels, batch.answers)
        return tf.reduce_sum(loss * tf.reduce_sum(tf.cast(items.mask, tf.float32), 1))

    def _lists(self, batch: TrainingBatch) -> Lists:
        logits = self._ranker.backbone.pair_logits(batch.items)
        return Lists(
            logits=logits * self._directions if self._directions.min() < 0 else logits,
            mask=batch.items.mask,
            variance=batch.variance,
            task_weights=tf.abs(self._ranker.config.task_weights),
            correlation=self._correlation,
            rates=self._rates,
        )
