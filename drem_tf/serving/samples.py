"""Made-up requests for warm-up, checks and the REST example, so that no logged row ships with a model."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from drem_tf.config import Config


def sample_request(config: Config, items: int) -> dict[str, np.ndarray]:
    """One request, as a batch for `serving_default`. Values in (0, 1) suit every kind of task."""
    random = np.random.default_rng(items)
    columns = {n: random.uniform(0.01, 0.6, (1, items)).astype(np.float32) for n in config.inputs}
    columns |= {name: np.full((1, items), "example", object) for name in config.features.categorical}
    return columns | {"num_items": np.array([items], np.int32)}


def as_examples(request: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The same request, as a batch for the `examples` signature."""
    example = tf.train.Example()
    for name in request.keys() - {"num_items"}:
        feature, values = example.features.feature[name], request[name][0]
        if values.dtype == object:
            feature.bytes_list.value.extend(value.encode() for value in values)
        else:
            feature.float_list.value.extend(values)
    return {"examples": np.array([example.SerializeToString(deterministic=True)], object)}


def rest_body(request: Mapping[str, np.ndarray]) -> dict[str, list[dict[str, object]]]:
    """The same request, as the JSON body of a REST call."""
    plain = {n: v.astype(float).round(3) if v.dtype.kind == "f" else v for n, v in request.items()}
    return {"instances": [{name: values.tolist()[0] for name, values in plain.items()}]}
