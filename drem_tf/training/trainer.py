"""Epochs, validation and early stopping."""

import logging
import math
import time
from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

from drem_tf.config import Config, Training
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.models import FeatureStatistics, Ranker
from drem_tf.noise import NoiseModel
from drem_tf.training import checkpoint, workers
from drem_tf.training.batches import Batcher, Batches
from drem_tf.training.checkpoint import Progress
from drem_tf.training.objective import Objective
from drem_tf.training.stepper import Stepper

log = logging.getLogger(__name__)

History = list[dict[str, float]]

# An epoch that lowers the validation loss by less than this share of it does not renew the patience.
_LEAST_GAIN = 2e-4
_LONGEST_AVERAGE = 500


class Trainer:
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
        self._stepper = Stepper(
            self._ranker, objective, strategy, min(self._train.count, _LONGEST_AVERAGE), samples
        )

    def fit(
        self, seed: int, warm_start: Ranker | None = None, checkpoints: str | None = None
    ) -> tuple[Ranker, History]:
        """The ranker at its best epoch on the validation requests, and the losses of each epoch.

        With `checkpoints`, a folder that belongs to these inputs, a second call resumes the first.
        """
        keras.utils.set_random_seed(seed)
        ranker = Ranker(self._ranker.config.replace(training={"seed": seed}), self._ranker.statistics)
        if not ranker.trainable_weights:
            return ranker, []
        if warm_start is not None:
            taken = ranker.warm_start(warm_start)
            log.info("Starting from the last model" if taken else "The last model differs: starting afresh")

        self._stepper.restart(ranker.get_weights())
        resumed = checkpoint.restore(checkpoints, self._stepper.variables) if checkpoints else None
        progress = resumed or Progress(ranker.get_weights())
        if resumed:
            log.info("Resuming after epoch %d", len(progress.history))
        while not _finished(progress.history, ranker.config.training):
            self._epoch(seed, progress)
            if checkpoints and workers.is_chief(self._strategy):
                checkpoint.save(checkpoints, progress, self._stepper.variables)
        ranker.set_weights(progress.best)
        return ranker, progress.history

    def _epoch(self, seed: int, progress: Progress) -> None:
        start, epoch = time.perf_counter(), len(progress.history) + 1
        training_loss = self._pass(self._train, seed, epoch)
        with self._stepper.averaged():
            validation_loss = self._pass(self._validation, seed, 0)
            if validation_loss < min((row["validation_loss"] for row in progress.history), default=math.inf):
                progress.best = self._ranker.get_weights()
        if not math.isfinite(training_loss + validation_loss):
            raise InputError(f"The loss is not finite in epoch {epoch}. Lower training.learning_rate.")
        losses = {"training_loss": training_loss, "validation_loss": validation_loss}
        progress.history.append({"epoch": epoch, **losses, "seconds": time.perf_counter() - start})
        log.info("Epoch %d: loss %.4f in training, %.4f in validation", epoch, training_loss, validation_loss)

    def _pass(self, batches: Batches, seed: int, epoch: int) -> float:
        """The mean loss. Epoch 0 is validation, which learns nothing and always meets the same noise."""
        steps = enumerate(batches.shuffled([seed, epoch]), epoch * batches.count)
        losses = [float(self._stepper(*batch, (seed, step), learn=epoch > 0)) for step, batch in steps]
        return sum(losses) / batches.items


def train(
    config: Config,
    statistics: FeatureStatistics,
    noise: NoiseModel,
    train: Iterable[Requests],
    validation: Iterable[Requests],
    *,
    warm_start: Ranker | None = None,
    checkpoints: str | None = None,
    strategy: tf.distribute.Strategy | None = None,
) -> tuple[Ranker, History]:
    """One `Trainer.fit`, with the config's seed."""
    trainer = Trainer(config, statistics, noise, train, validation, strategy)
    return trainer.fit(config.training.seed, warm_start, checkpoints)


def _finished(history: History, settings: Training) -> bool:
    best = np.minimum.accumulate([row["validation_loss"] for row in history])
    if len(best) >= settings.epochs:
        return True
    wait = settings.patience
    return len(best) > wait and best[-1 - wait] - best[-1] < _LEAST_GAIN * abs(best[-1])
