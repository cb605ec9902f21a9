"""What competes: a backbone with a method, or LightGBM. Each gets the same number of settings to try."""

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

Settings = dict[str, Any]

# Multiples of the config's learning rate, tried once a method's own options have been.
_RATES = (1 / 3, 3, 1 / 10, 10)


class Learner(Protocol):
    trials: list[Settings]  # in the order in which a budget tries them; the defaults first
    seeded: bool  # whether another seed gives another model

    def train(self, settings: Settings, seed: int, folder: str) -> None: ...

    def load(self, folder: str) -> Scorer: ...


class RankerLearner:
    """One of our rankers."""

    def __init__(
        self, config: Config, logs: Logs, statistics: FeatureStatistics, noise: NoiseModel, tuning_set: Any
    ) -> None:
        self._config, self._logs, self._statistics, self._noise = config, logs, statistics, noise
        self._trainers: dict[str, training.Trainer] = {}
        model = config.model
        method = catalog.create(catalog.METHODS, model.method, **model.method_options)
        fixed = catalog.METHODS[model.method][1].keys() | model.method_options.keys()
        self.trials: list[Settings] = [{}, *(trial for trial in method.trials if not fixed & trial.keys())]
        self.seeded = model.backbone != catalog.HEADS
        if self.seeded:
            ranker = Ranker(config, statistics)
            self.trials += [{"learning_rate": float(f"{ranker.learning_rate * f:.2g}")} for f in _RATES]
            self.trials = self.trials if ranker.trainable_weights else [{}]

    def train(self, settings: Settings, seed: int, folder: str) -> None:
        key = json.dumps(settings)
        if key not in self._trainers:
            options = self._config.model.method_options | settings
            rate = options.pop("learning_rate", self._config.training.learning_rate)
            config = self._config.replace(model={"method_options": options}, training={"learning_rate": rate})
            splits = self._logs.split("train"), self._logs.split("validation")
            self._trainers[key] = training.Trainer(config, self._statistics, self._noise, *splits)
        ranker, _ = self._trainers[key].fit(seed)
        serving.export(ranker, folder, self._noise)
        ranker.save(os.path.join(folder, "ranker.keras"))

    def load(self, folder: str) -> Scorer:
        return serving.ServedModel(folder)
