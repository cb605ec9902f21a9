"""Made-up requests for warm-up, checks and examples, so that no logged row ships with a model."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf
from numpy.typing import ArrayLike

from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.data.scales import from_logits
from drem_tf.feedback import FittedHeads
from drem_tf.serving import interface

Call = dict[str, np.ndarray]

_EXTREMES = {
    "probability": [0, 1e-30, 1e-9, 1e-7, 0.999999, 1],
    "amount": [0, 1e-30, 1e-7, 1e9, 3e38],
    "logit": [-3e38, -1e9, 0, 1e-30, 1e9, 3e38],
}


def sample_request(config: Config, items: int) -> Call:
    """One request, as a batch for `serving_default`. Values in (0, 1) suit every kind of task."""
    random = np.random.default_rng(items)
    columns = {n: random.uniform(0.01, 0.6, (1, items)).astype(np.float32) for n in config.inputs}
    columns |= {name: np.full((1, items), "example", object) for name in config.features.categorical}
    return columns | {"num_items": np.array([items], np.int32)}


def edge_cases(config: Config, heads: FittedHeads, sizes: Sequence[int] = (1, 2, 5, 8, 24, 200)) -> Requests:
    """Valid requests that mix usual values with missing ones, unseen categories, bin edges and extremes."""
    random, c, rows = np.random.default_rng(0), heads.coefficients, sum(sizes)

    def mixed(usual: np.ndarray, odd: Sequence[object]) -> np.ndarray:
        """The odd values take turns in some of the rows, so that a few rows are enough to meet them all."""
        values, places = usual.copy(), random.permutation(rows)[: rows // 3]
        values[places] = list(itertools.islice(itertools.cycle(odd), len(places)))
        return values

    columns = {}
    for (name, kind), centre, unit in zip(heads.kinds.items(), c.centre, c.unit, strict=True):
        usual = from_logits(np.float32(centre + unit * random.normal(0, 1.5, rows)), kind)
        columns[name] = mixed(np.nan_to_num(usual), [np.nan, *_EXTREMES[kind]])
    for name, edges in heads.features.edges.items():
        on_edges = random.choice(np.array(edges or [0], np.float32), rows)
        usual = np.where(random.random(rows) < 0.5, on_edges, np.nextafter(on_edges, np.float32(-np.inf)))
        # Some processors take the numbers next to 0 for 0.
        columns[name] = mixed(np.where(on_edges == 0, on_edges, usual), [np.nan, *_EXTREMES["logit"]])
    for name, vocabulary in heads.features.vocabularies.items():
        # The ids of users stay out, as these requests may be stored.
        known = vocabulary if vocabulary and name != config.data.user else ["example"]
        usual = np.array(known, object)[random.integers(len(known), size=rows)]
        columns[name] = mixed(usual, ["", "unseen", "未知"])
    return Requests(pa.table(columns), np.cumsum([0, *sizes]), config)


def with_weights(request: Mapping[str, np.ndarray], config: Config, weights: ArrayLike) -> Call:
    """The same batch for the signature `weighted`, with these weights for every request."""
    rows = np.tile(np.array(weights, np.float32), (len(request["num_items"]), 1))
    return {**request, interface.weights_input(config): rows}


def as_examples(request: Mapping[str, np.ndarray]) -> Call:
    """The same request, as a batch for the signature `examples`."""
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
