"""Requests as the padded inputs of a model, and its outputs as a value for each row."""

from collections.abc import Callable, Mapping

import numpy as np

from drem_tf.config import Config
from drem_tf.data.requests import Requests

Arrays = Mapping[str, np.ndarray]

# The most padded items, and pairs of them, in one call. Attention needs memory for every pair.
_SLOTS, _PAIRS = 2**14, 2**22


def raw_columns(requests: Requests, config: Config) -> dict[str, np.ndarray]:
    """[M] values of each input of a model made for `config`, which need not be the requests' own."""
    text = config.features.categorical
    return {n: requests.text(n).to_numpy(False) if n in text else requests.numbers(n) for n in config.inputs}


def per_row(
    model: Callable[[Arrays], Arrays], requests: Requests, config: Config, shapes: Mapping[str, tuple]
) -> list[np.ndarray]:
    """The outputs named in `shapes`, each [M, *shape]. They are NaN where the output "valid" is false."""
    columns = raw_columns(requests, config)
    results = [np.full((requests.num_rows, *shape), np.nan, np.float32) for shape in shapes.values()]
    for indices, all_rows in requests.by_length():
        width = all_rows.shape[1]
        step = max(1, min(_SLOTS // width, _PAIRS // width**2))
        for start in range(0, len(indices), step):
            sizes = requests.sizes[indices[start : start + step]].astype(np.int32)
            rows = all_rows[start : start + step, : sizes.max()]
            outputs = model({name: values[rows] for name, values in columns.items()} | {"num_items": sizes})
            real = (rows >= 0) & np.reshape(outputs.get("valid", True), (-1, 1))
            for result, name in zip(results, shapes, strict=True):
                result[rows[real]] = outputs[name][real]
    return results
