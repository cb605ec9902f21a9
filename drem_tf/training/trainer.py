"""From training and validation requests to a Ranker, whatever its method."""

import logging
from collections.abc import Iterable, Sequence

import keras
import tensorflow as tf

from drem_tf import catalog, steering
from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.feedback import fitting
from drem_tf.feedback.warm_start import WarmStart
from drem_tf.models.ranker import Metadata, Ranker
from drem_tf.noise import NoiseModel
from drem_tf.training.networks import History, NetworkTrainer, keras_logs

log = logging.getLogger(__name__)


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
    """Trains the config's model.

    Heads are fitted for every method. They are the default model itself. Beside a network, they give the
    position effects by which its validation and its report are corrected.

    Args:
        config: Names the method and the backbone.
        statistics: Of the training requests.
        noise: The noise of each prediction.
        train: Chunks of requests, which can be gone through several times.
        validation: The same, for the choices that training makes.
        warm_start: An earlier model to start from.
        checkpoints: A folder that belongs to these inputs. A network's second call resumes its first.
        strategy: The devices that train a network. By default, `default_strategy()`.
        callbacks: They get each epoch's losses, as they would from Keras's `fit`.

    Returns:
        The trained ranker, and the losses of each epoch or Newton step.
    """
    noise = noise.select(config.tasks)
    if config.model.backbone != catalog.HEADS:
        heads = fitting.fit_for_evaluation(train, config, noise, statistics)
        tuning_set = steering.TuningSet(validation, config, noise, heads)
        trainer = NetworkTrainer(config, statistics, noise, train, validation, strategy)
        return trainer.fit(config.training.seed, tuning_set, warm_start, checkpoints, callbacks)

    log.info("Fitting the heads to the feedback")
    validation, stored = steering.sample(validation), warm_start and warm_start.metadata.warm_start
    earlier = WarmStart.from_dict(stored) if stored else None
    fitted = fitting.fit(train, validation, config, noise, statistics, earlier)
    tuning = steering.tune(steering.TuningSet(validation, config, noise, fitted.heads), fitted.heads)
    ranker = Ranker(config, statistics, fitted.heads.with_weights(tuning["weights"]))
    ranker.metadata = Metadata(tuning, fitted.warm_start.to_dict())
    _replay(fitted.history, ranker, callbacks)
    return ranker, fitted.history


def without_unused_columns(config: Config) -> Config:
    """`config` without the columns that only the split, the noise estimate and the report read."""
    return config.replace(
        data={"split": None, "time": None, "item": None, "propensity": None},
        tasks={name: task.model_dump() | {"replicas": ()} for name, task in config.tasks.items()},
        evaluation={"slices": ()},
    )


def _replay(history: History, ranker: Ranker, callbacks: Sequence[keras.callbacks.Callback]) -> None:
    """The default's Keras model exists only after its fit, so callbacks are told of the steps afterwards."""
    listeners = keras.callbacks.CallbackList(list(callbacks), model=ranker, epochs=len(history))
    listeners.on_train_begin()
    for epoch, row in enumerate(history):
        listeners.on_epoch_begin(epoch)
        listeners.on_epoch_end(epoch, keras_logs(row))
    listeners.on_train_end()
