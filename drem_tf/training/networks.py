"""Training a network or a tuned formula: epochs, validation and early stopping."""

import logging
import math
import time
from collections.abc import Iterable, Sequence

import keras
import numpy as np
import tensorflow as tf

from drem_tf import steering
from drem_tf.config import Config, Training
from drem_tf.data.batching import per_row
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
from drem_tf.models.ranker import Metadata, Ranker
from drem_tf.noise import NoiseModel
from drem_tf.training import checkpoint, workers
from drem_tf.training.batches import Batcher, Batches
from drem_tf.training.checkpoint import Progress
from drem_tf.training.objective import Objective
from drem_tf.training.train_step import TrainStep

log = logging.getLogger(__name__)

History = list[dict[str, float]]

# An epoch that betters the best so far by less than this share of it does not renew the patience.
_LEAST_GAIN = 2e-4
# The weights are averaged over an epoch, but over no more steps than this, so that the average keeps up.
_LONGEST_AVERAGE = 500
# A model whose validation loss ends this share above where it began is refused, however it happens to rank.
_DIVERGED = 0.25


class NetworkTrainer:
    """Ready batches and compiled steps for one config. Each `fit` starts afresh, so more seeds come cheap."""

    def __init__(
        self,
        config: Config,
        statistics: FeatureStatistics,
        noise: NoiseModel,
        train: Iterable[Requests],
        validation: Iterable[Requests],
        strategy: tf.distribute.Strategy | None = None,
    ) -> None:
        self._strategy = strategy = strategy or workers.default_strategy()
        with strategy.scope():
            self._ranker = Ranker(config, statistics)
            objective = Objective(self._ranker, noise)
        if not self._ranker.trainable_weights:
            return
        log.info("Training %s on the %s backbone", config.model.method, config.model.backbone)
        replicas = strategy.num_replicas_in_sync
        batcher = Batcher(self._ranker, noise, objective, replicas, workers.local_replicas(strategy))
        self._train, self._validation = Batches(train, batcher), Batches(validation, batcher)
        for split, batches in ("training", self._train), ("validation", self._validation):
            if not batches.count:
                raise InputError(f"No {split} request has two items, so it has no pairs. Check data.request.")
        samples = list((self._train.samples | self._validation.samples).values())
        horizon = min(self._train.count, _LONGEST_AVERAGE)
        self._step = TrainStep(self._ranker, objective, strategy, horizon, samples)

    def fit(
        self,
        seed: int,
        tuning_set: steering.TuningSet,
        warm_start: Ranker | None = None,
        checkpoints: str | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> tuple[Ranker, History]:
        """The ranker at its best epoch, and the losses of each epoch. The arguments are as for `train`.

        The best epoch is the one with the highest feedback GAUC on `tuning_set`. Without feedback there, it
        is the one with the least validation loss.
        """
        config = self._ranker.config.replace(training={"seed": seed})
        ranker = Ranker(config, self._ranker.statistics, tuning_set.heads)
        if not ranker.trainable_weights:
            ranker.metadata = Metadata(steering.untuned(tuning_set, faults=[]))
            return ranker, []
        if warm_start is not None:
            taken = ranker.warm_start(warm_start)
            log.info("Starting from the last model" if taken else "The last model differs: starting afresh")

        self._step.restart(ranker.get_weights())
        first_loss = self._mean_loss(self._validation, seed, 0)
        resumed = checkpoint.restore(checkpoints, self._step.variables) if checkpoints else None
        progress = resumed or Progress(ranker.get_weights())
        history = progress.history
        if resumed:
            log.info("Resuming after epoch %d", len(history))

        listeners = keras.callbacks.CallbackList(list(callbacks), model=ranker, epochs=config.training.epochs)
        ranker.stop_training = False
        listeners.on_train_begin()
        while not (ranker.stop_training or _finished(history, config.training)):
            listeners.on_epoch_begin(epoch := len(history))
            history.append(self._epoch(seed, epoch + 1, ranker, tuning_set))
            if np.argmax(_validation_scores(history)) == epoch:
                progress.best = ranker.get_weights()
            listeners.on_epoch_end(epoch, keras_logs(history[-1]))
            if checkpoints and workers.is_chief(self._strategy):
                checkpoint.save(checkpoints, progress, self._step.variables)
        ranker.set_weights(progress.best)
        ranker.metadata = Metadata(steering.untuned(tuning_set, _divergence(first_loss, history)))
        listeners.on_train_end()
        return ranker, history

    def train_for_an_epoch(self, seed: int, epoch: int) -> float:
        """The mean loss of one pass over the training requests. Epochs count from 1."""
        return self._mean_loss(self._train, seed, epoch)

    def _epoch(
        self, seed: int, epoch: int, ranker: Ranker, tuning_set: steering.TuningSet
    ) -> dict[str, float]:
        """Trains for an epoch, leaves its averaged weights in `ranker`, and gives its row of the history."""
        start = time.perf_counter()
        training_loss = self.train_for_an_epoch(seed, epoch)
        with self._step.averaged():
            validation_loss = self._mean_loss(self._validation, seed, 0)
            ranker.set_weights(self._ranker.get_weights())
        if not math.isfinite(training_loss + validation_loss):
            raise InputError(f"The loss is not finite in epoch {epoch}. Lower training.learning_rate.")
        row = {"epoch": epoch, "training_loss": training_loss, "validation_loss": validation_loss}
        if tuning_set.has_feedback:
            [scores] = per_row(ranker.on_arrays, tuning_set.requests, ranker.config, {"scores": ()})
            row["validation_gauc"] = tuning_set.mean_gauc(scores)
        log.info("Epoch %d: loss %.4f in training, %.4f in validation", epoch, training_loss, validation_loss)
        return row | {"seconds": time.perf_counter() - start}

    def _mean_loss(self, batches: Batches, seed: int, epoch: int) -> float:
        """One pass. Epoch 0 is validation, which learns nothing and always has the same noise."""
        steps = enumerate(batches.shuffled([seed, epoch]), epoch * batches.count)
        losses = [float(self._step(*batch, (seed, step), learn=epoch > 0)) for step, batch in steps]
        return sum(losses) / batches.items


def keras_logs(row: dict[str, float]) -> dict[str, float]:
    """A row of the history under the names that Keras's callbacks look for."""
    names = {"training_loss": "loss", "validation_loss": "val_loss", "validation_gauc": "val_gauc"}
    return {name: row[key] for key, name in names.items() if key in row}


def _validation_scores(history: History) -> list[float]:
    """Each epoch's feedback GAUC, or else its negated validation loss. Higher is better."""
    by_feedback = all("validation_gauc" in row for row in history)
    return [row["validation_gauc"] if by_feedback else -row["validation_loss"] for row in history]


def _finished(history: History, settings: Training) -> bool:
    """Feedback is noisy, so training goes on while either it or the validation loss still improves."""
    if len(history) >= settings.epochs:
        return True
    if len(history) <= settings.patience:
        return False
    scores = np.array([_validation_scores(history), [-row["validation_loss"] for row in history]])
    best, best_before = scores.max(axis=1), scores[:, : -settings.patience].max(axis=1)
    return (best - best_before < _LEAST_GAIN * abs(best)).all()


def _divergence(first_loss: float, history: History) -> list[str]:
    """The reason to refuse the model, if its best epoch's validation loss is far above the untrained one."""
    loss = history[int(np.argmax(_validation_scores(history)))]["validation_loss"]
    if loss - first_loss <= _DIVERGED * abs(first_loss):
        return []
    return [
        f"Training diverged: the validation loss rose from {first_loss:.3g} to {loss:.3g}. "
        "Lower training.learning_rate."
    ]
