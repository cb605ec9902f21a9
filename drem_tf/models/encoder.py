"""The one path from raw columns to numbers, in training and in serving."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from drem_tf import ops
from drem_tf.config import Config
from drem_tf.data.statistics import FeatureStatistics


class EncodedItems(NamedTuple):
    """Encoded candidates. Where `mask` is false, the other tensors may hold anything."""

    logits: tf.Tensor  # [..., K], NaN where missing
    categories: tf.Tensor  # [..., C] int32 rows of the lookup table
    numeric: tf.Tensor  # [..., F] standardised, NaN where missing
    mask: tf.Tensor  # [...] bool


def standardise(values: tf.Tensor, names: Iterable[str], statistics: FeatureStatistics) -> tf.Tensor:
    """[..., C] columns in standard deviations from their means."""
    names = list(names)
    means = np.array([statistics.means[name] for name in names], np.float32)
    deviations = np.sqrt(np.array([statistics.variances[name] for name in names], np.float32))
    return (values - means) * (1 / np.where(deviations > 1e-4, deviations, np.float32(1)))


class Encoder:
    """Looks up categories and bins numbers. It has no weights, and stays outside XLA, which has no strings.

    All categorical features share one table. Each has a row for missing and unseen values, followed by a row
    per value of its vocabulary. With `bins_as_categories`, the numeric features follow in the same way.
    Otherwise a number becomes its bin's number, standardised, so that its unit and outliers do not matter.
    """

    def __init__(
        self, config: Config, statistics: FeatureStatistics, bins_as_categories: bool = False
    ) -> None:
        self._config, self._statistics, self._bins_as_categories = config, statistics, bins_as_categories
        self.rows: list[tuple[str, str]] = []  # the feature and the value of each categorical row
        self.tables: list[tf.lookup.StaticHashTable] = []  # from values to rows, for each such feature
        for name in config.features.categorical:
            values, first = ["", *statistics.vocabularies[name]], len(self.rows)
            entries = tf.lookup.KeyValueTensorInitializer(values, tf.range(first, first + len(values)))
            self.tables.append(tf.lookup.StaticHashTable(entries, default_value=first))
            self.rows += [(name, value) for value in values]

    def __call__(self, columns: Mapping[str, tf.Tensor], mask: tf.Tensor) -> EncodedItems:
        features = self._config.features

        def stack(tensors: list[tf.Tensor], dtype: tf.DType) -> tf.Tensor:
            return tf.stack(tensors, -1) if tensors else tf.zeros_like(mask, dtype)[..., None][..., :0]

        tables = zip(self.tables, features.categorical, strict=True)
        codes = [table.lookup(tf.convert_to_tensor(columns[name])) for table, name in tables]
        numbers = {name: tf.convert_to_tensor(columns[name], tf.float32) for name in features.numeric}
        if self._bins_as_categories:
            starts = self._statistics.starts[len(codes) : -1].tolist()
            for (name, values), start in zip(numbers.items(), starts, strict=True):
                codes.append(tf.where(tf.math.is_nan(values), start, self._bins(name, values) + (start + 1)))
            numbers = {}
        numeric = stack([self._scaled(name, values) for name, values in numbers.items()], tf.float32)
        return EncodedItems(self._logits(columns), stack(codes, tf.int32), numeric, mask)

    def _logits(self, columns: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """All tasks of a kind are converted at once, as each op has a fixed cost."""
        kinds = np.array([task.kind for task in self._config.tasks.values()])
        logits = values = tf.stack([columns[name] for name in self._config.tasks], -1)
        for kind in dict.fromkeys(kinds):
            converted = ops.to_logits(values, kind)
            logits = converted if (kinds == kind).all() else tf.where(kinds == kind, converted, logits)
        return logits

    def _bins(self, name: str, values: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.Bucketize(input=values, boundaries=self._statistics.edges[name])

    def _scaled(self, name: str, values: tf.Tensor) -> tf.Tensor:
        if name not in self._statistics.edges:  # A model of version 1
            return standardise(tf.sign(values) * tf.math.log1p(tf.abs(values)), [name], self._statistics)
        bins = np.arange(len(self._statistics.edges[name]) + 1)
        scaled = (tf.cast(self._bins(name, values), tf.float32) - bins.mean()) / (bins.std() or 1)
        return tf.where(tf.math.is_nan(values), np.nan, scaled)
