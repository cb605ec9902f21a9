"""Requests as tf.Examples and back, a batch at a time.

An example is one request. It has each column under the column's own name, as a float list or a bytes list
with a value per item. The `examples` signature of a SavedModel reads the same layout.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import tensorflow as tf
from tfx.types import Artifact, artifact_utils
from tfx_bsl.coders import example_coder

from drem_tf.config import Config
from drem_tf.data import columns, grouping, logs
from drem_tf.data.requests import Requests, as_text
from drem_tf.io import files

# Examples are parsed in batches of about this size, which bounds the memory that reading takes.
_PARSED_BYTES = 2**25


def encode(requests: Requests) -> list[bytes]:
    """A serialized example for each request."""
    offsets, lists = pa.array(requests.offsets, pa.int64()), []
    for column in requests.table.columns:
        stored = pa.large_binary() if column.type == pa.string() else pa.float32()
        lists.append(pa.LargeListArray.from_arrays(offsets, column.combine_chunks().cast(stored, safe=False)))
    batch = pa.RecordBatch.from_arrays(lists, requests.table.column_names)
    return example_coder.RecordBatchToExamplesEncoder().encode(batch)


def decode(records: Sequence[bytes], config: Config, also: Sequence[str] = ()) -> Requests:
    """The config's columns of the examples, and those of the columns `also` that the examples have."""
    stored = tf.train.Example.FromString(records[0]).features.feature
    kinds = {
        name: tf.string if feature.HasField("bytes_list") else tf.float32 for name, feature in stored.items()
    }
    types = {field.name: field.type for field in columns.schema(config)}
    for name in (each for column in also for each in (column, as_text(column)) if each in kinds):
        types.setdefault(name, pa.string() if kinds[name] == tf.string else pa.float32())
    # The config that wrote the examples may have used a column in more ways than this one does.
    sources = {
        n: as_text(n) if type == pa.string() and as_text(n) in kinds else n for n, type in types.items()
    }
    # TensorFlow's parser skips the other columns, and is several times as fast as tfx_bsl's.
    features = {name: tf.io.RaggedFeature(kinds[name]) for name in sources.values()}
    lists = tf.io.parse_example(tf.constant(records), features)
    arrays = [_to_arrow(lists[sources[name]].values, type) for name, type in types.items()]
    offsets = lists[sources[config.data.request_id]].row_splits.numpy().astype(np.int64)
    return Requests(pa.table(arrays, list(types)), offsets, config)


def _to_arrow(values: tf.Tensor, type: pa.DataType) -> pa.Array:
    if values.dtype != tf.string:
        return pa.array(values.numpy()).cast(type)
    # As two buffers, so that no Python object is made for each string.
    ends = tf.pad(tf.cumsum(tf.strings.length(values)), [[1, 0]]).numpy()
    text = tf.strings.reduce_join(values).numpy()
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(ends), pa.py_buffer(text))


def write(records: Sequence[bytes], artifact_uri: str, split: str, shard: int, source: str) -> None:
    """Writes one file of a split. It appears whole, and is no more readable than the logs in `source`."""
    path = os.path.join(artifact_uri, f"Split-{split}", f"requests-{shard:05d}.gz")
    options = tf.io.TFRecordOptions("GZIP", compression_level=1)
    with files.replacing_path(path, [source]) as partial, tf.io.TFRecordWriter(partial, options) as writer:
        for record in records:
            writer.write(record)


def split_files(examples: Artifact, split: str) -> list[str]:
    """The files of one split of an artifact."""
    return files_in(artifact_utils.get_split_uri([examples], split))


def files_in(folder: str) -> list[str]:
    """The files of examples in a split's folder."""
    return [os.path.join(folder, name) for name in files.children(folder) if name.endswith(".gz")]


@dataclass(frozen=True)
class ExampleReader:
    """Iterates, any number of times, over the requests in some files, in the chunks that `drem fit` has.

    `also` names more columns to read, if the examples have them.
    """

    paths: Sequence[str]
    config: Config
    also: Sequence[str] = ()

    def __iter__(self) -> Iterator[Requests]:
        return logs.prefetch(grouping.rechunk(self._parsed()))

    def _parsed(self) -> Iterator[Requests]:
        held: list[bytes] = []
        size = 0
        # A TensorFlow call waits for Python's lock while the other thread trains, so calls are kept few.
        for batch in tf.data.TFRecordDataset(self.paths, "GZIP").batch(256).prefetch(8).as_numpy_iterator():
            held.extend(batch)
            size += sum(map(len, batch))
            if size >= _PARSED_BYTES:
                yield decode(held, self.config, self.also)
                held, size = [], 0
        if held:
            yield decode(held, self.config, self.also)
