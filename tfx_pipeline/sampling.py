"""The sample of requests that StatisticsGen describes, in a form that holds no user's values.

The statistics ship with the model, to be compared with the next day's. So predictions become logits, other
numbers their signed logarithms, both rounded, and each text becomes the number of a hash bucket.
"""

import numpy as np
import pyarrow as pa
import tensorflow_data_validation as tfdv

from drem_tf.data.hashing import hash_text, mix, uniform
from drem_tf.data.requests import Requests
from drem_tf.data.table_counts import TableCounts

SPLIT = "sample"
OPTIONS = tfdv.StatsOptions(num_histogram_buckets=30)

# Enough to measure a share to about 1%, also for a column that is the same throughout a request.
_ROWS, _REQUESTS = 50_000, 1_000
_BUCKETS = np.array([f"bucket {number}" for number in range(64)])
_STEP = 0.02  # Numbers are rounded to this, so that no user's exact value is a minimum or a maximum.
_SALT = 0x5A3B1E  # Any number that makes the sample independent of the splits.


def share(table_counts: TableCounts) -> float:
    """The share of a table's requests that are sampled."""
    return max(_ROWS / table_counts.rows, _REQUESTS / table_counts.requests)


def of(requests: Requests, share: float) -> Requests:
    """About `share` of the requests, chosen by their ids. Missing values stay missing."""
    chosen = requests.take(np.flatnonzero(uniform(mix(requests.keys, _SALT)) < share))
    logits = dict(zip(chosen.config.tasks, chosen.logits.T, strict=True))
    columns = []
    for field in chosen.table.schema:
        if field.type == pa.string():
            text = chosen.text(field.name)
            buckets = _BUCKETS[hash_text(text) % np.uint64(len(_BUCKETS))]
            columns.append(
                pa.array(np.where(text.to_numpy(zero_copy_only=False) == "", "", buckets), pa.string())
            )
        else:
            numbers = chosen.numbers(field.name)
            scaled = logits.get(field.name, np.sign(numbers) * np.log1p(np.abs(numbers)))
            columns.append(pa.array(np.round(scaled / _STEP) * _STEP))
    return Requests(pa.table(columns, chosen.table.column_names), chosen.offsets, chosen.config)
