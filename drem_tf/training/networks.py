"""Training a network or a tuned formula: epochs, validation and early stopping."""

import logging
import math
import time
from collections.abc import Iterable, Sequence

import keras
import numpy as np
import tensorflow as tf

from drem_tf.config import Config, Training
from drem_tf.data.batching import per_row
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
from drem_tf.models import Ranker
from drem_tf.noise import NoiseModel
from drem_tf.steering import TuningSet
from drem_tf.training import checkpoint, workers
from drem_tf.training.batches import Batcher, Batches
from drem_tf.training.checkpoint import Progress
from drem_tf.training.objective import Objective
from drem_tf.training.stepper import Stepper

log = logging.getLogger(__name__)

History = list[dict[str, float]]

# An epoch that betters the best so far by less than this share of it does not renew the patience.
_LEAST_GAIN = 2e-4
_LONGEST_AVERAGE = 500
# A model whose validation loss ends this share above where it began is refused, however it happens to rank.
_DIVERGED = 0.25


class NetworkTrainer:
    """Ready batches and compiled steps for one config. Each `fit` starts afresh, so more seeds come cheap.

    The best epoch is the one with the highest feedback GAUC on `held_out`. Without feedback there, it is the
    one with the least validation loss.
    """

    def __init__(
        self,
        config: Config,
        statistics: FeatureStatistics,
        noise: NoiseModel,
        train: Iterable[Requests],
        validation: Iterable[Requests],
        strategy: tf.distribute.Strategy | None = None,
        held_out: TuningSet | None = None,
    ) -> None:
        self._held_out = held_out if held_out and held_out.has_feedback else None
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
        self,
        seed: int,
        warm_start: Ranker | None = None,
        checkpoints: str | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> tuple[Ranker, History]:
        """The ranker at its best epoch on the validation requests, and the losses of each epoch.

        With `checkpoints`, a folder that belongs to these inputs, a second call resumes the first.
        """
        ranker = Ranker(self._ranker.config.replace(training={"seed": seed}), self._ranker.statistics)
        if not ranker.trainable_weights:
            return ranker, []
        if warm_start is not None:
            taken = ranker.warm_start(warm_start)
            log.info("Starting from the last model" if taken else "The last model differs: starting afresh")

        self._stepper.restart(ranker.get_weights())
        untrained = self._pass(self._validation, seed, 0)
        resumed = checkpoint.restore(checkpoints, self._stepper.variables) if checkpoints else None
        progress = resumed or Progress(ranker.get_weights())
        if resumed:
            log.info("Resuming after epoch %d", len(progress.history))
        listeners = keras.callbacks.CallbackList(
            list(callbacks), model=ranker, epochs=ranker.config.training.epochs
        )
        ranker.stop_training = False
        listeners.on_train_begin()
        while not (ranker.stop_training or _finished(progress.history, ranker.config.training)):
            listeners.on_epoch_begin(len(progress.history))
            self._epoch(seed, progress, ranker)
            listeners.on_epoch_end(len(progress.history) - 1, keras_logs(progress.history[-1]))
            if checkpoints and workers.is_chief(self._strategy):
                checkpoint.save(checkpoints, progress, self._stepper.variables)
        ranker.set_weights(progress.best)
        kept = progress.history[int(np.argmax(_merits(progress.history)))]["validation_loss"]
        if kept - untrained > _DIVERGED * abs(untrained):
            ranker.metadata.tuning["faults"] = [
                f"Training diverged: the validation loss rose from {untrained:.3g} to {kept:.3g}. "
                "Lower training.learning_rate."
            ]
        listeners.on_train_end()
        return ranker, progress.history

    def train_for_an_epoch(self, seed: int, epoch: int) -> float:
        """The mean loss of one pass over the training requests. Epochs count from 1."""
        return self._pass(self._train, seed, epoch)

    def _epoch(self, seed: int, progress: Progress, ranker: Ranker) -> None:
        """Trains for an epoch, and leaves its averaged weights in `ranker`."""
        start, epoch = time.perf_counter(), len(progress.history) + 1
        training_loss = self.train_for_an_epoch(seed, epoch)
        with self._stepper.averaged():
            validation_loss = self._pass(self._validation, seed, 0)
            ranker.set_weights(self._ranker.get_weights())
        if not math.isfinite(training_loss + validation_loss):
            raise InputError(f"The loss is not finite in epoch {epoch}. Lower training.learning_rate.")
        row = {"epoch": epoch, "training_loss": training_loss, "validation_loss": validation_loss}
        if self._held_out:
            requests = self._held_out.requests
            [scores] = per_row(ranker.on_arrays, requests, ranker.config, {"scores": ()})
            row["validation_gauc"] = self._held_out.mean_gauc(scores)
        progress.history.append(row | {"seconds": time.perf_counter() - start})
        if np.argmax(_merits(progress.history)) == epoch - 1:
            progress.best = ranker.get_weights()
        log.info("Epoch %d: loss %.4f in training, %.4f in validation", epoch, training_loss, validation_loss)

    def _pass(self, batches: Batches, seed: int, epoch: int) -> float:
        """The mean loss. Epoch 0 is validation, which learns nothing and always meets the same noise."""
        steps = enumerate(batches.shuffled([seed, epoch]), epoch * batches.count)
        losses = [float(self._stepper(*batch, (seed, step), learn=epoch > 0)) for step, batch in steps]
        return sum(losses) / batches.items


def keras_logs(row: dict[str, float]) -> dict[str, float]:
    """A row of the history under the names that Keras's callbacks look for."""
    names = {"training_loss": "loss", "validation_loss": "val_loss", "validation_gauc": "val_gauc"}
    return {name: row[key] for key, name in names.items() if key in row}


def _merits(history: History) -> list[float]:
    """How good each epoch was; higher is better."""
    by_feedback = all("validation_gauc" in row for row in history)
    return [row["validation_gauc"] if by_feedback else -row["validation_loss"] for row in history]


def _finished(history: History, settings: Training) -> bool:
    """Feedback is noisy, so training goes on while either it or the validation loss still improves."""
    wait = settings.patience
    best = np.maximum.accumulate([_merits(history), [-row["validation_loss"] for row in history]], axis=1)
    if len(history) >= settings.epochs:
        return True
    return len(history) > wait and (best[:, -1] - best[:, -1 - wait] < _LEAST_GAIN * abs(best[:, -1])).all()
