"""The one path from raw columns to numbers, in training and in serving."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from drem_tf.config import Config
from drem_tf.data import columns as table_columns
from drem_tf.data.requests import Requests
from drem_tf.models.statistics import FeatureStatistics, summarised


class Items(NamedTuple):
    """Encoded candidates. Where `mask` is false, the other tensors may hold anything."""

    logits: tf.Tensor  # [..., K], NaN where missing
    categories: tf.Tensor  # [..., C] int32 rows of the embedding table
    numeric: tf.Tensor  # [..., F] standardised, NaN where missing
    mask: tf.Tensor  # [...] bool


def raw_columns(requests: Requests, config: Config) -> dict[str, np.ndarray]:
    """[M] values of each input of a model made for `config`, which need not be the requests' own.

    A column that the table lacks, or holds only as text where the model wants numbers, is missing.
    """
    rows, numbers, values = requests.table.num_rows, table_columns.numeric(requests.config), {}
    for name in config.inputs:
        if name in config.features.categorical:
            logged = name in requests.table.column_names
            values[name] = requests.text(name).to_numpy(False) if logged else np.full(rows, "", object)
        else:
            values[name] = requests.numbers(name) if name in numbers else np.full(rows, np.nan, np.float32)
    return values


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
