"""The Keras model that takes raw columns."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from drem_tf import catalog
from drem_tf.config import Config
from drem_tf.errors import InputError, check_version
from drem_tf.models.backbone import Blueprint
from drem_tf.models.encoder import Encoder, Items
from drem_tf.models.statistics import FeatureStatistics

FORMAT_VERSION = 1


def input_specs(config: Config) -> dict[str, tf.TensorSpec]:
    """What a Ranker and its export take: [B, N] per column, and how many slots of each request are items."""
    text = config.features.categorical
    columns = {n: tf.TensorSpec([None, None], tf.string if n in text else tf.float32) for n in config.inputs}
    return columns | {"num_items": tf.TensorSpec([None], tf.int32)}


def check_options(config: Config) -> None:
    """Refuses a wrong method or backbone option before any data is read, by building a blank model."""
    vocabularies: dict[str, list[str]] = {name: [] for name in config.features.categorical}
    Ranker(config, FeatureStatistics(vocabularies, defaultdict(float), defaultdict(float)))


@keras.saving.register_keras_serializable("drem_tf")
class Ranker(keras.Model):
    """The config's backbone behind an Encoder. Called on `input_specs(config)`, it gives scores [B, N]."""

    def __init__(self, config: Config, statistics: FeatureStatistics) -> None:
        super().__init__(name="ranker", dtype="float32")
        self.config, self.statistics = config, statistics
        model = config.model
        self.encoder = Encoder(config, statistics)
        self.method = catalog.create(catalog.METHODS, model.method, **model.method_options)
        blueprint = Blueprint(config, statistics, len(self.encoder.rows), self.method)
        self.backbone = catalog.create(
            catalog.BACKBONES, model.backbone, blueprint=blueprint, **model.backbone_options
        )
        one_item = {n: tf.zeros([1] * s.shape.rank, s.dtype) for n, s in input_specs(config).items()}
        self.rank(self.encode(one_item))  # Layers make their weights when first called.
        self.built = True

    @property
    def learning_rate(self) -> float:
        return self.config.training.learning_rate or self.backbone.learning_rate

    def encode(self, inputs: Mapping[str, tf.Tensor]) -> Items:
        width = tf.shape(inputs[self.config.inputs[0]])[1]
        return self.encoder(inputs, tf.sequence_mask(inputs["num_items"], width))

    def rank(self, items: Items) -> tf.Tensor:
        return self.method.rank(self.backbone(items), items.mask)

    def call(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self.rank(self.encode(inputs))

    def warm_start(self, earlier: "Ranker") -> bool:
        """Takes `earlier`'s weights if they mean the same here. Embeddings follow their values."""

        def meaning(ranker: Ranker) -> tuple:
            kinds = [task.kind for task in ranker.config.tasks.values()]
            shapes = [w.shape[w.name == "embeddings" :] for w in ranker.weights]
            return (
                ranker.config.inputs,
                list(ranker.statistics.vocabularies),
                kinds,
                ranker.config.model,
                shapes,
            )

        if meaning(self) != meaning(earlier):
            return False
        for weight, source in zip(self.weights, earlier.weights, strict=True):
            values = source.numpy()
            if weight.name == "embeddings":
                # A value that is new to the vocabulary starts where it was: on its column's unseen row.
                known = {key: row for row, key in enumerate(earlier.encoder.rows)}
                rows = [known.get(key, known[key[0], ""]) for key in self.encoder.rows]
                values = values[np.array(rows, int)]
            weight.assign(values)
        return True

    def get_config(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "config": self.config.model_dump_json(),
            "statistics": dataclasses.asdict(self.statistics),
        }

    @classmethod
    def from_config(cls, stored: dict[str, Any]) -> "Ranker":
        check_version("The Keras model", stored.get("version"), FORMAT_VERSION)
        return cls(Config.from_json(stored["config"]), FeatureStatistics(**stored["statistics"]))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Ranker":
        """Opens a `.keras` file, whose code, if it has any, is refused and not run."""
        try:
            return keras.saving.load_model(path, safe_mode=True)
        except (TypeError, ValueError) as error:
            # Keras wraps what `from_config` raised in pages of advice.
            own = error.__context__ if isinstance(error.__context__, InputError) else error
            raise InputError(f"{path} is not a ranker that this release can open. {own}") from error
