"""The one path from raw columns to numbers, in training and in serving."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.models.statistics import FeatureStatistics, summarised


class Items(NamedTuple):
    """Encoded candidates. Where `mask` is false, the other tensors may hold anything."""

    logits: tf.Tensor  # [..., K], NaN where missing
    categories: tf.Tensor  # [..., C] int32 rows of the embedding table
    numeric: tf.Tensor  # [..., F] standardised, NaN where missing
    mask: tf.Tensor  # [...] bool


def raw_columns(requests: Requests, config: Config) -> dict[str, np.ndarray]:
    """[M] values of each input of a model made for `config`, which need not be the requests' own."""
    text = config.features.categorical
    return {n: requests.text(n).to_numpy(False) if n in text else requests.numbers(n) for n in config.inputs}


class Encoder:
    """Looks up categories and scales numbers. It has no weights, and stays outside XLA, which has no strings.

    All categorical features share one embedding table. Each has a row for missing and unseen values,
    followed by a row per value of its vocabulary.
    """

    def __init__(self, config: Config, statistics: FeatureStatistics) -> None:
        self._config, self._statistics = config, statistics
        self.rows: list[tuple[str, str]] = []
        self.tables = []
        for name in config.features.categorical:
            values, first = ["", *statistics.vocabularies[name]], len(self.rows)
            self.rows += [(name, value) for value in values]
            entries = tf.lookup.KeyValueTensorInitializer(values, tf.range(first, len(self.rows)))
            self.tables.append(tf.lookup.StaticHashTable(entries, default_value=first))

    def __call__(self, columns: Mapping[str, tf.Tensor], mask: tf.Tensor) -> Items:
        config, features = self._config, self._config.features

        def stack(tensors: list[tf.Tensor], dtype: tf.DType) -> tf.Tensor:
            return tf.stack(tensors, -1) if tensors else tf.zeros_like(mask, dtype)[..., None][..., :0]

        scaled = summarised(config, columns)
        lookups = zip(self.tables, features.categorical, strict=True)
        numeric = stack([scaled[name] for name in features.numeric], tf.float32)
        return Items(
            logits=tf.stack([scaled[name] for name in config.tasks], -1),
            categories=stack(
                [table.lookup(tf.convert_to_tensor(columns[n])) for table, n in lookups], tf.int32
            ),
            numeric=self._statistics.standardise(numeric, features.numeric),
            mask=mask,
        )
