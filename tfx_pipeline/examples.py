"""Requests as tf.Examples and back, a batch at a time.

An example is one request. It has each column under the column's own name, as a float list or a bytes list
with a value per item. The `examples` signature of an export reads the same layout.
"""

import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import tensorflow as tf
from tfx.types import Artifact, artifact_utils
from tfx_bsl.coders import example_coder

from drem_tf.config import Config
from drem_tf.data import columns, grouping
from drem_tf.data.requests import Requests

_PARSED_BYTES = 2**25


def encode(requests: Requests) -> list[bytes]:
    offsets, lists = pa.array(requests.offsets, pa.int64()), []
    for column in requests.table.columns:
        stored = pa.large_binary() if column.type == pa.string() else pa.float32()
        lists.append(pa.LargeListArray.from_arrays(offsets, column.combine_chunks().cast(stored, safe=False)))
    batch = pa.RecordBatch.from_arrays(lists, requests.table.column_names)
    return example_coder.RecordBatchToExamplesEncoder().encode(batch)


def decode(records: Sequence[bytes], config: Config) -> Requests:
    """The config's columns of the examples."""
    # A number is stored as text if the config that wrote it also used it as a category.
    stored = tf.train.Example.FromString(records[0]).features.feature
    kinds = {n: tf.string if stored[n].HasField("bytes_list") else tf.float32 for n in columns.roles(config)}
    # TensorFlow's parser skips the other columns, and is several times as fast as tfx_bsl's.
    lists = tf.io.parse_example(tf.constant(records), {n: tf.io.RaggedFeature(t) for n, t in kinds.items()})
    arrays = [_to_arrow(lists[field.name].values, field.type) for field in columns.schema(config)]
    offsets = lists[config.data.request_id].row_splits.numpy().astype(np.int64)
    return Requests(pa.table(arrays, list(kinds)), offsets, config)


def _to_arrow(values: tf.Tensor, type: pa.DataType) -> pa.Array:
    if values.dtype != tf.string:
        return pa.array(values.numpy()).cast(type)
    # As two buffers, so that no Python object is made for each string.
    ends = tf.pad(tf.cumsum(tf.strings.length(values)), [[1, 0]]).numpy()
    text = tf.strings.reduce_join(values).numpy()
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(ends), pa.py_buffer(text))


def write(requests: Requests, artifact_uri: str, split: str, shard: int) -> None:
    """Writes one file of a split. It appears whole, so a worker that is retried leaves no half beside it."""
    partial = os.path.join(artifact_uri, f"partial-{uuid.uuid4().hex}")
    with tf.io.TFRecordWriter(partial, tf.io.TFRecordOptions("GZIP", compression_level=1)) as writer:
        for record in encode(requests):
            writer.write(record)
    folder = os.path.join(artifact_uri, f"Split-{split}")
    tf.io.gfile.makedirs(folder)
    tf.io.gfile.rename(partial, os.path.join(folder, f"requests-{shard:05d}.gz"), overwrite=True)


def split_files(examples: Artifact, split: str) -> list[str]:
    return files_in(artifact_utils.get_split_uri([examples], split))


def files_in(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in sorted(tf.io.gfile.listdir(folder))]


@dataclass(frozen=True)
class Chunks:
    """The requests in some files, in the chunks of `drem fit`. It can be gone through again."""

    paths: Sequence[str]
    config: Config

    def __iter__(self) -> Iterator[Requests]:
        return grouping.evenly(self._parsed())

    def _parsed(self) -> Iterator[Requests]:
        held: list[bytes] = []
        size = 0
        records = tf.data.TFRecordDataset(self.paths, "GZIP").batch(256).prefetch(8)
        for batch in records.as_numpy_iterator():
            held.extend(batch)
            size += sum(map(len, batch))
            if size >= _PARSED_BYTES:
                yield decode(held, self.config)
                held, size = [], 0
        if held:
            yield decode(held, self.config)
