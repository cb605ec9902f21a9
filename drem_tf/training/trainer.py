"""From training and validation requests to a Ranker, whatever its method."""

import logging
from collections.abc import Iterable, Sequence

import keras
import tensorflow as tf

from drem_tf import catalog, steering
from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.feedback import FittedHeads, fitting
from drem_tf.feedback.warm_start import WarmStart
from drem_tf.models import Ranker
from drem_tf.models.ranker import Metadata
from drem_tf.noise import NoiseModel
from drem_tf.training.networks import History, NetworkTrainer, keras_logs

log = logging.getLogger(__name__)


class Trainer:
    """Trains one config on some requests. What no seed changes is done once, so more seeds come cheap.

    Heads are fitted for every method. They are the default model itself. Beside a network, they give the
    position effects by which its validation and its report are corrected.
    """

    def __init__(
        self,
        config: Config,
        statistics: FeatureStatistics,
        noise: NoiseModel,
        train: Iterable[Requests],
        validation: Iterable[Requests],
        strategy: tf.distribute.Strategy | None = None,
    ) -> None:
        self._config, self._statistics, self._strategy = config, statistics, strategy
        self._noise = noise.select(config.tasks)
        self._train, self._validation = train, validation
        self._network: tuple[NetworkTrainer, steering.TuningSet, FittedHeads] | None = None

    def fit(
        self,
        seed: int,
        warm_start: Ranker | None = None,
        checkpoints: str | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> tuple[Ranker, History]:
        """The trained ranker, and the losses of each epoch or Newton step.

        Args:
            seed: Of a network's starting weights and noise. The heads depend on none.
            warm_start: An earlier model to start from.
            checkpoints: A folder that belongs to these inputs. A network's second call resumes its first.
            callbacks: Get each epoch's losses, as they would from Keras's `fit`.
        """
        config = self._config.replace(training={"seed": seed})
        if config.model.backbone == catalog.HEADS:
            return self._fit_heads(config, warm_start, callbacks)
        if self._network is None:
            heads = fitting.fit(self._train, (), config, self._noise, self._statistics).heads
            held_out = steering.TuningSet(self._validation, config, self._noise, heads)
            splits = self._train, self._validation
            trainer = NetworkTrainer(config, self._statistics, self._noise, *splits, self._strategy, held_out)
            self._network = trainer, held_out, heads
        trainer, held_out, heads = self._network
        ranker, history = trainer.fit(seed, warm_start, checkpoints, callbacks)
        ranker.heads, ranker.metadata = (
            heads,
            Metadata(steering.tune(held_out, None) | ranker.metadata.tuning),
        )
        return ranker, history

    def _fit_heads(
        self, config: Config, warm_start: Ranker | None, callbacks: Sequence[keras.callbacks.Callback]
    ) -> tuple[Ranker, History]:
        log.info("Fitting the heads to the feedback")
        stored = warm_start and warm_start.metadata.evidence
        earlier = WarmStart.from_dict(stored) if stored else None
        fitted = fitting.fit(self._train, self._validation, config, self._noise, self._statistics, earlier)
        tuning = steering.tune(
            steering.TuningSet(self._validation, config, self._noise, fitted.heads), fitted.heads
        )
        ranker = Ranker(config, self._statistics, fitted.heads.with_weights(tuning["weights"]))
        ranker.metadata = Metadata(tuning, fitted.evidence.to_dict())

        # The Keras model exists only now, so the callbacks are told of the steps afterwards.
        listeners = keras.callbacks.CallbackList(list(callbacks), model=ranker, epochs=len(fitted.history))
        listeners.on_train_begin()
        for epoch, row in enumerate(fitted.history):
            listeners.on_epoch_begin(epoch)
            listeners.on_epoch_end(epoch, keras_logs(row))
        listeners.on_train_end()
        return ranker, fitted.history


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
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> tuple[Ranker, History]:
    """One `Trainer.fit`, with the config's seed."""
    trainer = Trainer(config, statistics, noise, train, validation, strategy)
    return trainer.fit(config.training.seed, warm_start, checkpoints, callbacks)
