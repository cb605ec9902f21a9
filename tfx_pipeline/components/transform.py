"""What Transform runs: an analyzer that turns the shards' counts into vocabularies, bins and scales.

ExampleGen counts each shard while it has the rows in memory, which spares Transform a pass over all of them.
No examples are transformed: the model encodes raw ones itself, so no Transform graph is served.
"""

import dataclasses
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
from tensorflow_metadata.proto.v0 import schema_pb2

from beam.merging import MergeFn
from drem_tf.config import Config
from drem_tf.data.statistics import FeatureCounts, FeatureStatistics
from drem_tf.io import spill
from tfx_pipeline import progress

_COUNTS, _STATISTICS = "counts", "statistics"
# Of Transform's input: an example for each shard, whose one feature holds the parts of its `FeatureCounts`.
SCHEMA = schema_pb2.Schema(feature=[schema_pb2.Feature(name=_COUNTS, type=schema_pb2.BYTES)])


def encode(counts: FeatureCounts) -> bytes:
    """The example for one shard's counts."""
    np.savez(arrays := io.BytesIO(), sums=counts.sums, keys=counts.keys, sample=counts.sample)
    parts = [arrays.getvalue(), *(spill.serialize(table) for [table] in counts.category_users.values())]
    feature = tf.train.Feature(bytes_list=tf.train.BytesList(value=parts))
    return tf.train.Example(features=tf.train.Features(feature={_COUNTS: feature})).SerializeToString()


def preprocessing_fn(inputs: Mapping[str, tf.SparseTensor], custom_config: dict[str, Any]) -> dict[str, Any]:
    """Its one output is the JSON of the `FeatureStatistics`, which `read_statistics` takes from the graph."""
    progress.announce("Transform")
    analyzer = _Analyze(custom_config["config"])
    [text] = tft.experimental.ptransform_analyzer(
        [tf.sparse.to_dense(inputs[_COUNTS])], analyzer, [tf.string], [[1]]
    )
    return {_STATISTICS: tf.identity(text)}


def read_statistics(graph: str) -> FeatureStatistics:
    """The analyzer's result, from the folder of Transform's graph."""
    [text] = tft.TFTransformOutput(graph).transform_raw_features({})[_STATISTICS].numpy()
    return FeatureStatistics(**json.loads(text))


class _Analyze(beam.PTransform):
    def __init__(self, config: str) -> None:
        super().__init__()
        self._config = config

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        counts = batches | beam.FlatMap(_decode, Config.from_json(self._config))
        return counts | beam.CombineGlobally(MergeFn()).without_defaults() | beam.Map(_statistics)


def _decode(batch: Sequence[np.ndarray], config: Config) -> Iterator[FeatureCounts]:
    for arrays, *tables in batch[0]:
        holders = {
            name: [spill.deserialize([t])]
            for name, t in zip(config.features.categorical, tables, strict=True)
        }
        yield FeatureCounts(config, holders, **np.load(io.BytesIO(arrays)))


def _statistics(counts: FeatureCounts) -> np.ndarray:
    return np.array([json.dumps(dataclasses.asdict(counts.statistics())).encode()], object)
