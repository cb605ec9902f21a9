"""What Transform runs: analyzers for the feature statistics.

It writes no examples. The model does its own encoding from the statistics, so no Transform graph is served.
"""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tensorflow_transform as tft

from drem_tf.config import Config
from drem_tf.io import cells
from drem_tf.models.statistics import FeatureStatistics, summarised

# Transform hands on a number only as a feature, so the moments are its one output, under this name.
_MOMENTS = "drem_tf.moments"
# Transform's stand-in for an empty vocabulary.
_NO_VALUE = "49d0cd50-04bb-48c0-bc6f-5b575dce351a"


def preprocessing_fn(inputs: Mapping[str, tf.SparseTensor], custom_config: dict[str, Any]) -> dict[str, Any]:
    config = Config.from_json(custom_config["config"])
    features = config.features
    for index, name in enumerate(features.categorical):
        values = inputs[name].values
        tft.vocabulary(
            tf.boolean_mask(values, tf.not_equal(values, "")),
            top_k=features.max_vocabulary,
            frequency_threshold=features.min_count,
            vocab_filename=f"vocabulary_{index}",
            file_format="tfrecord_gzip",  # The text format drops values that hold a line break.
        )
    moments = _moments(summarised(config, {name: _numbers(inputs[name].values) for name in _numeric(config)}))
    return {_MOMENTS: tf.cast(moments, tf.float32)[None]}


def read_statistics(graph: str, config: Config) -> FeatureStatistics:
    """The analyzers' results, from Transform's graph."""
    output = tft.TFTransformOutput(graph)
    vocabularies = {}
    for index, name in enumerate(config.features.categorical):
        values = map(bytes.decode, output.vocabulary_by_name(f"vocabulary_{index}"))
        vocabularies[name] = [value for value in values if value != _NO_VALUE]
    moments = output.transform_raw_features({})[_MOMENTS][0].numpy().tolist()
    names = summarised(config, dict.fromkeys(_numeric(config), tf.zeros([0])))
    return FeatureStatistics(vocabularies, *(dict(zip(names, row, strict=True)) for row in moments))


def _numeric(config: Config) -> list[str]:
    return [*config.tasks, *config.features.numeric]


def _numbers(values: tf.Tensor) -> tf.Tensor:
    """A numeric feature that is also a slice or a segment is stored as text."""
    if values.dtype != tf.string:
        return values
    values = tf.strings.lower(tf.strings.strip(values))
    for word, number in cells.WORDS.items():
        values = tf.where(tf.equal(values, word), number, values)
    return tf.strings.to_number(values)


def _moments(scaled: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """[2, C] means, then variances. From sums, as `tft.mean` turns NaN once two batches lack a column."""
    values = tf.cast(tf.stack(list(scaled.values()), -1), tf.float64)
    present = ~tf.math.is_nan(values)
    values = tf.where(present, values, tf.zeros_like(values))
    terms = tf.stack([tf.cast(present, tf.float64), values, tf.square(values)], 1)
    count, total, squares = tf.unstack(tft.sum(terms, reduce_instance_dims=False), 3)
    means, mean_squares = tf.math.divide_no_nan(total, count), tf.math.divide_no_nan(squares, count)
    return tf.stack([means, tf.nn.relu(mean_squares - tf.square(means))])
