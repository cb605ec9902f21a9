"""The Keras model that takes raw columns."""

import contextlib
import dataclasses
import json
import os
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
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
    """Plain JSON values that are stored with a ranker. Keras would wrap a dict that was its own attribute."""

    tuning: dict[str, Any] = dataclasses.field(default_factory=dict)  # what validation requests chose
    warm_start: dict[str, Any] | None = None  # what the next day's heads start from


@keras.saving.register_keras_serializable("drem_tf")
class Ranker(keras.Model):
    """A fusion model as a Keras model, from a request's raw columns to a score for each item.

    `drem_tf.fit` trains one, and saves it as `assets.extra/ranker.keras` in the model's folder. Open that
    with `Ranker.load`. To score a table, `drem_tf.load` is simpler and quicker.

    It is called on a dict for B requests in N slots. Each task and feature of the config is a [B, N] tensor,
    of strings for a categorical feature and otherwise of float32. "num_items" [B] says how many slots of each
    request hold items.

    Args:
        config: Names the inputs, the backbone and the method. `training.seed` fixes the starting weights.
        statistics: The vocabularies, bins and scales of the training requests.
        heads: The model itself, if the backbone is `heads`. Beside another backbone, they only serve the
            report, with the position effects and the forecast.

    Returns:
        When called, the scores [B, N]. Those of the padding mean nothing.

    Example:
        >>> settings = {"data": {"request": "id"}, "tasks": {"pctr": {}, "pltr": {}}}
        >>> config = drem_tf.Config.parse(settings).choosing(backbone="sum")
        >>> Ranker(config, FeatureStatistics(vocabularies={})).save("ranker.keras")
        >>> pxtrs = {"pctr": tf.constant([[0.5, 0.2]]), "pltr": tf.constant([[0.5, 0.9]])}
        >>> Ranker.load("ranker.keras")(pxtrs | {"num_items": tf.constant([2])}).numpy().round(2)
        array([[0.  , 0.81]], dtype=float32)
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
        with _seeded(config.training.seed):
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
        """Turns raw columns into numbers."""
        width = tf.shape(inputs[self.config.inputs[0]])[1]
        return self.encoder(inputs, tf.sequence_mask(inputs["num_items"], width))

    def rank(self, items: EncodedItems) -> tf.Tensor:
        """[B, N] the scores of encoded items."""
        return self.backbone.rank(items)

    def call(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self.rank(self.encode(inputs))

    def on_arrays(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The model as `per_row` calls it: from NumPy inputs to {"scores": [B, N]}."""
        return {"scores": self.rank(self.encode(tf.nest.map_structure(tf.constant, inputs))).numpy()}

    def warm_start(self, earlier: "Ranker") -> bool:
        """Takes `earlier`'s weights if they mean the same here. Embeddings follow their values."""

        def layout(ranker: Ranker) -> tuple:
            kinds = [(task.kind, task.direction) for task in ranker.config.tasks.values()]
            # The embeddings may have another number of rows.
            shapes = [w.shape[1:] if w.name == "embeddings" else w.shape for w in ranker.weights]
            return (
                ranker.config.inputs,
                list(ranker.statistics.vocabularies),
                list(ranker.statistics.edges),
                kinds,
                ranker.config.model,
                shapes,
            )

        if layout(self) != layout(earlier):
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
            "record": json.dumps({"tuning": self.metadata.tuning, "evidence": self.metadata.warm_start}),
        }

    @classmethod
    def from_config(cls, stored: dict[str, Any]) -> "Ranker":
        check_version("The Keras model", stored.get("version"), FORMAT_VERSION)
        heads = FittedHeads.from_dict(json.loads(stored["heads"])) if stored.get("heads") else None
        ranker = cls(Config.from_json(stored["config"]), FeatureStatistics(**stored["statistics"]), heads)
        metadata = json.loads(stored.get("record", "{}"))
        ranker.metadata = Metadata(metadata.get("tuning", {}), metadata.get("evidence"))
        return ranker

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Ranker":
        """Opens a ranker. A file that holds code is refused, and the code is not run.

        Args:
            path: A `.keras` file, on a disk or an object store.

        Returns:
            The `Ranker` that was saved there.
        """
        try:
            with files.local(path) as local:
                return keras.saving.load_model(local, safe_mode=True)
        except (TypeError, ValueError) as error:
            # Keras wraps what `from_config` raised in pages of advice.
            own = error.__context__ if isinstance(error.__context__, InputError) else error
            raise InputError(f"{path} is not a ranker that this release can open. {own}") from error


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Layers that are made inside start the same for the same seed.

    An initialiser with no seed of its own draws one from Python's generator, whose state is put back after.
    """
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
