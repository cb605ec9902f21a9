"""The Keras model that takes raw columns."""

import dataclasses
import json
import os
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from drem_tf import catalog
from drem_tf.config import Config
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError, check_version
from drem_tf.feedback import FittedHeads, Options
from drem_tf.io import files
from drem_tf.models.backbone import BackboneSpec
from drem_tf.models.encoder import EncodedItems, Encoder
from drem_tf.models.heads import HeadsBackbone
from drem_tf.models.seeding import seeded

FORMAT_VERSION = 2


def input_specs(config: Config) -> dict[str, tf.TensorSpec]:
    """What a Ranker and its export take: [B, N] per column, and how many slots of each request are items."""
    text = config.features.categorical
    columns = {n: tf.TensorSpec([None, None], tf.string if n in text else tf.float32) for n in config.inputs}
    return columns | {"num_items": tf.TensorSpec([None], tf.int32)}


def check_options(config: Config) -> None:
    """Refuses a wrong method or backbone option before any data is read, by building a blank model."""
    if config.model.backbone == catalog.HEADS:
        Options.of(config)
        if config.model.backbone_options:
            raise InputError("The backbone 'heads' has no options. Those of the model are method_options.")
        return
    vocabularies: dict[str, list[str]] = {name: [] for name in config.features.categorical}
    Ranker(config, FeatureStatistics(vocabularies, defaultdict(float), defaultdict(float)))


@dataclasses.dataclass
class Metadata:
    """Plain JSON values that are stored with a ranker."""

    tuning: dict[str, Any] = dataclasses.field(default_factory=dict)  # what validation requests chose
    evidence: dict[str, Any] | None = None  # what the next day's heads start from


@keras.saving.register_keras_serializable("drem_tf")
class Ranker(keras.Model):
    """The config's backbone behind an Encoder. Called on `input_specs(config)`, it gives scores [B, N].

    Args:
        config: Names the inputs, the backbone and the method. `training.seed` fixes the starting weights.
        statistics: Of the training requests.
        heads: The model itself, if the backbone is `heads`. Beside another backbone, they only serve the
            report, with the position effects and the forecast.

    Attributes:
        record: What training found out besides the weights.
    """

    def __init__(
        self, config: Config, statistics: FeatureStatistics, heads: FittedHeads | None = None
    ) -> None:
        super().__init__(name="ranker", dtype="float32")
        self.config, self.statistics, self.heads = config, statistics, heads
        self.metadata = Metadata()
        model = config.model
        if model.backbone != catalog.HEADS:
            self.encoder = Encoder(config, statistics)
        elif heads:
            self.encoder = Encoder(config, heads.features, bins_as_categories=True)
        else:
            raise InputError("The backbone 'heads' is made by fitting. Use drem_tf.fit, or name another.")
        self.method = catalog.create(catalog.METHODS, model.method, **model.method_options)
        spec = BackboneSpec(config, statistics, len(self.encoder.rows), self.method, heads)
        one_item = {n: tf.zeros([1] * s.shape.rank, s.dtype) for n, s in input_specs(config).items()}
        with seeded(config.training.seed):
            self.backbone = catalog.create(
                catalog.BACKBONES, model.backbone, spec=spec, **model.backbone_options
            )
            self.rank(self.encode(one_item))  # Layers make their weights when first called.
        self.built = True

    @property
    def steerable(self) -> bool:
        """Whether the task weights can be changed without training."""
        return isinstance(self.backbone, HeadsBackbone)

    @property
    def learning_rate(self) -> float:
        return self.config.training.learning_rate or self.backbone.learning_rate

    def encode(self, inputs: Mapping[str, tf.Tensor]) -> EncodedItems:
        width = tf.shape(inputs[self.config.inputs[0]])[1]
        return self.encoder(inputs, tf.sequence_mask(inputs["num_items"], width))

    def rank(self, items: EncodedItems) -> tf.Tensor:
        return self.backbone.rank(items)

    def call(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self.rank(self.encode(inputs))

    def on_arrays(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """ "scores" [B, N] for NumPy inputs."""
        return {"scores": self.rank(self.encode(tf.nest.map_structure(tf.constant, inputs))).numpy()}

    def warm_start(self, earlier: "Ranker") -> bool:
        """Takes `earlier`'s weights if they mean the same here. Embeddings follow their values."""

        def meaning(ranker: Ranker) -> tuple:
            kinds = [(task.kind, task.direction) for task in ranker.config.tasks.values()]
            shapes = [w.shape[w.name == "embeddings" :] for w in ranker.weights]
            return (
                ranker.config.inputs,
                list(ranker.statistics.vocabularies),
                list(ranker.statistics.edges),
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
            "heads": self.heads and json.dumps(self.heads.to_dict()),
            # As text, since Keras would walk through every number.
            "record": json.dumps(vars(self.metadata)),
        }

    @classmethod
    def from_config(cls, stored: dict[str, Any]) -> "Ranker":
        check_version("The Keras model", stored.get("version"), FORMAT_VERSION)
        heads = FittedHeads.from_dict(json.loads(stored["heads"])) if stored.get("heads") else None
        ranker = cls(Config.from_json(stored["config"]), FeatureStatistics(**stored["statistics"]), heads)
        ranker.metadata = Metadata(**json.loads(stored.get("record", "{}")))
        return ranker

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Ranker":
        """Opens a `.keras` file, whose code, if it has any, is refused and not run."""
        try:
            with files.local(path) as local:
                return keras.saving.load_model(local, safe_mode=True)
        except (TypeError, ValueError) as error:
            # Keras wraps what `from_config` raised in pages of advice.
            own = error.__context__ if isinstance(error.__context__, InputError) else error
            raise InputError(f"{path} is not a ranker that this release can open. {own}") from error
