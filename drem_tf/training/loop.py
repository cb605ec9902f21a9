"""Epochs, validation and early stopping."""

import logging
import math
import os
import tempfile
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
    """The ranker at its best epoch on the validation requests, and the losses of each epoch.

    With `checkpoints`, a folder that belongs to these inputs, a second call goes on where the first stopped.
    """
    strategy = strategy or workers.default_strategy()
    keras.utils.set_random_seed(config.training.seed)
    with strategy.scope():
        ranker = Ranker(config, statistics)
    if warm_start is not None:
        taken = ranker.warm_start(warm_start)
        log.info(
            "Starting from the last model" if taken else "The last model has another shape: starting afresh"
        )
    if not ranker.trainable_weights:
        return ranker, []

    log.info("Training %s on the %s backbone", config.model.method, config.model.backbone)
    with strategy.scope():
        objective = Objective(ranker, noise)
    batcher = Batcher(
        ranker, noise, objective, strategy.num_replicas_in_sync, workers.local_replicas(strategy)
    )
    with tempfile.TemporaryDirectory() as folder:
        lessons, exam = (
            _batches(chunks, batcher, folder, name)
            for name, chunks in [("train", train), ("validation", validation)]
        )
        stepper = Stepper(ranker, objective, strategy, horizon=min(lessons.count, _LONGEST_AVERAGE))
        resumed = checkpoint.restore(checkpoints, stepper.variables) if checkpoints else None
        progress = resumed or Progress(ranker.get_weights())
        if resumed:
            log.info("Resuming after epoch %d", len(progress.history))
        while not _finished(progress.history, config.training):
            _epoch(ranker, stepper, lessons, exam, progress)
            if checkpoints and workers.is_chief(strategy):
                checkpoint.save(checkpoints, progress, stepper.variables)

    if strategy.num_replicas_in_sync > 1:  # What is saved and served needs no replicas.
        ranker = Ranker(config, statistics)
    ranker.set_weights(progress.best)
    return ranker, progress.history


def _batches(chunks: Iterable[Requests], batcher: Batcher, folder: str, split: str) -> Batches:
    batches = Batches(chunks, batcher, os.path.join(folder, split))
    if not batches.count:
        raise InputError(
            f"No {split} request has two items, so there are no pairs. Check data.request and the split."
        )
    return batches


def _epoch(ranker: Ranker, stepper: Stepper, lessons: Batches, exam: Batches, progress: Progress) -> None:
    start, seed, epoch = time.perf_counter(), ranker.config.training.seed, len(progress.history) + 1

    def mean_loss(batches: Batches, epoch: int) -> float:
        # Validation is "epoch 0" each time, so that it always meets the same noise.
        steps = enumerate(batches.shuffled([seed, epoch]), epoch * batches.count)
        losses = [
            float(stepper(stack, index, (seed, step), learn=epoch > 0)) for step, (stack, index) in steps
        ]
        return sum(losses) / batches.items

    training_loss = mean_loss(lessons, epoch)
    with stepper.averaged():
        validation_loss = mean_loss(exam, 0)
        if validation_loss < min((row["validation_loss"] for row in progress.history), default=math.inf):
            progress.best = ranker.get_weights()
    if not math.isfinite(training_loss + validation_loss):
        raise InputError(f"The loss is not finite in epoch {epoch}. Lower training.learning_rate.")
    losses = {"training_loss": training_loss, "validation_loss": validation_loss}
    progress.history.append({"epoch": epoch, **losses, "seconds": time.perf_counter() - start})
    log.info("Epoch %d: loss %.4f in training, %.4f in validation", epoch, training_loss, validation_loss)


def _finished(history: History, settings: Training) -> bool:
    best = np.minimum.accumulate([row["validation_loss"] for row in history])
    if len(best) >= settings.epochs:
        return True
    wait = settings.patience
    return len(best) > wait and best[-1 - wait] - best[-1] < _LEAST_GAIN * abs(best[-1])
