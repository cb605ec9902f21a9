"""Simulated logs, altered as a test needs."""

import numpy as np
import pyarrow as pa

from drem_tf.data.requests import Requests
from drem_tf.noise import measure_noise


def measure(requests):
    return measure_noise([requests], requests.config)


def altered(requests, columns=(), **settings):
    """The requests with these columns set, and these sections of the config changed."""
    arrays = {name: requests.table[name] for name in requests.table.column_names}
    for name, values in dict(columns).items():
        arrays[name] = np.broadcast_to(values, requests.num_rows).astype(np.float32)
    return Requests(pa.table(arrays), requests.offsets, requests.config.replace(**settings))


def numbers(value):
    """Every number in a JSON value."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [number for item in value for number in numbers(item)]
    return [value] if isinstance(value, int | float) else []
