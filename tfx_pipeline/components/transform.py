"""What Transform runs: analyzers for the feature statistics, and the trimming of the training examples.

The examples stay raw. The model does its own encoding from the statistics, so no Transform graph is served.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_transform as tft

from drem_tf.config import Config
from drem_tf.data import columns
from drem_tf.models.statistics import FeatureStatistics, summarised
from tfx_pipeline import examples

# Transform hands on a number only as a feature, so each example carries the moments under this name.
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
    requests = inputs[config.data.request].dense_shape[0]
    kept = {name: inputs[name] for name in _training_columns(config)}
    return kept | {_MOMENTS: tf.tile(tf.cast(moments, tf.float32)[None], [requests, 1])}


def read_statistics(graph: str, example_files: list[str], config: Config) -> FeatureStatistics:
    """The analyzers' results, from Transform's two outputs."""
    output = tft.TFTransformOutput(graph)
    vocabularies = {}
    for index, name in enumerate(config.features.categorical):
        values = map(bytes.decode, output.vocabulary_by_name(f"vocabulary_{index}"))
        vocabularies[name] = [value for value in values if value != _NO_VALUE]
    example = tf.train.Example.FromString(next(examples.records(example_files, batch=1))[0])
    moments = np.reshape(example.features.feature[_MOMENTS].float_list.value, (2, -1)).tolist()
    names = summarised(config, dict.fromkeys(_numeric(config), tf.zeros([0])))
    return FeatureStatistics(vocabularies, *(dict(zip(names, row, strict=True)) for row in moments))


def _numeric(config: Config) -> list[str]:
    return [*config.tasks, *config.features.numeric]


def _training_columns(config: Config) -> list[str]:
    """All but those that only the split, the noise estimate or the report reads."""
    tasks = {name: task.model_copy(update={"replicas": ()}) for name, task in config.tasks.items()}
    unused = dict.fromkeys(["baseline", "split", "time", "time_format"])
    return list(columns.roles(config.replace(tasks=tasks, data=unused, evaluation={"slices": ()})))


def _numbers(values: tf.Tensor) -> tf.Tensor:
    """A numeric feature that is also a slice or a segment is stored as text."""
    if values.dtype != tf.string:
        return values
    return tf.strings.to_number(tf.where(tf.equal(values, ""), "nan", values))


def _moments(scaled: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """[2 C] means, then variances. From sums, as `tft.mean` turns NaN once two batches lack a column."""
    values = tf.cast(tf.stack(list(scaled.values()), -1), tf.float64)
    present = ~tf.math.is_nan(values)
    values = tf.where(present, values, tf.zeros_like(values))
    terms = tf.stack([tf.cast(present, tf.float64), values, tf.square(values)], 1)
    count, total, squares = tf.unstack(tft.sum(terms, reduce_instance_dims=False), 3)
    means, mean_squares = tf.math.divide_no_nan(total, count), tf.math.divide_no_nan(squares, count)
    return tf.concat([means, tf.nn.relu(mean_squares - tf.square(means))], 0)
