"""What `compare` trains: one of our rankers, or LightGBM in boosted.py."""

import json
import os
from typing import Any, Protocol

from drem_tf import catalog, serving, training
from drem_tf.config import Config
from drem_tf.data.logs import Logs
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.evaluation import Scorer
from drem_tf.models import Ranker
from drem_tf.noise import NoiseModel
from drem_tf.steering import TuningSet

Settings = dict[str, Any]

# Multiples of the config's learning rate, tried once a method's own options have been.
_RATE_FACTORS = (1 / 3, 3, 1 / 10, 10)


class Learner(Protocol):
    """A way to train a scorer, with the settings that are worth trying for it."""

    trials: list[Settings]  # in the order in which a budget tries them; the defaults first
    seeded: bool  # whether another seed gives another model

    def train(self, settings: Settings, seed: int, folder: str) -> None: ...

    def load(self, folder: str) -> Scorer: ...


class RankerLearner:
    """The config's backbone and method. A network chooses its epoch on `tuning_set`."""

    def __init__(
        self,
        config: Config,
        logs: Logs,
        statistics: FeatureStatistics,
        noise: NoiseModel,
        tuning_set: TuningSet,
    ) -> None:
        self._config, self._noise, self._tuning_set = config, noise, tuning_set
        self._inputs = statistics, noise, logs.split("train"), logs.split("validation")
        self._trainers: dict[str, training.NetworkTrainer] = {}  # by settings, so that seeds share batches
        model = config.model
        method = catalog.create(catalog.METHODS, model.method, **model.method_options)
        fixed = catalog.METHODS[model.method][1].keys() | model.method_options.keys()
        self.trials: list[Settings] = [{}, *(trial for trial in method.trials if not fixed & trial.keys())]
        self.seeded = model.backbone != catalog.HEADS
        if self.seeded:
            ranker = Ranker(config, statistics)
            rates = [float(f"{ranker.learning_rate * factor:.2g}") for factor in _RATE_FACTORS]
            self.trials += [{"learning_rate": rate} for rate in rates]
            if not ranker.trainable_weights:
                self.trials = [{}]

    def train(self, settings: Settings, seed: int, folder: str) -> None:
        options = self._config.model.method_options | settings
        rate = options.pop("learning_rate", self._config.training.learning_rate)
        config = self._config.replace(
            model={"method_options": options}, training={"learning_rate": rate, "seed": seed}
        )
        if config.model.backbone == catalog.HEADS:
            ranker, _ = training.train(config, *self._inputs)
        else:
            if (key := json.dumps(settings)) not in self._trainers:
                self._trainers[key] = training.NetworkTrainer(config, *self._inputs)
            ranker, _ = self._trainers[key].fit(seed, self._tuning_set)
        serving.export(ranker, folder, self._noise)
        ranker.save(os.path.join(folder, "ranker.keras"))

    def load(self, folder: str) -> Scorer:
        return serving.ServedModel(folder)
