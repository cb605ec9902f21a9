"""The default model as plain JSON, for a port to another language. Lists hold all that has an order."""

import itertools
import json
from dataclasses import replace
from typing import Any

import numpy as np

from drem_tf.data.batching import raw_columns
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.feedback import FittedHeads
from drem_tf.feedback.arithmetic import Coefficients

FORMAT_VERSION = 1
_OF_EACH_TASK = ("centre", "unit", "intercept", "gain", "shift", "floor", "scale")


def serialize(heads: FittedHeads, samples: Requests, sample_scores: np.ndarray) -> bytes:
    """The content of a .json file, with some requests and their scores to check a port against."""
    c, features, count = heads.coefficients, heads.features, len(heads.kinds)
    low, high, slopes = (
        c.low.reshape(-1, count),
        c.high.reshape(-1, count),
        c.slopes.reshape(-1, count, count),
    )
    tables = iter(np.split(c.table, features.starts[1:-1]))
    tasks = [
        {"name": name, "kind": kind, "weight": heads.weights[name]}
        | {key: getattr(c, key)[k] for key in _OF_EACH_TASK}
        | {"low": low[:, k], "high": high[:, k], "slopes": slopes[:, k]}
        | {"missing": c.missing[k], "context": c.context[k]}
        for k, (name, kind) in enumerate(heads.kinds.items())
    ]
    columns = {  # NaN, which differs from itself, becomes null.
        n: np.where(v == v, v, np.array(None)) for n, v in raw_columns(samples, samples.config).items()
    }
    stored = {
        "version": FORMAT_VERSION,
        "mix": heads.mix,
        "most_shown": heads.most_shown,
        "tasks": tasks,
        "categorical": [
            {"name": n, "values": v, "table": next(tables)} for n, v in features.vocabularies.items()
        ],
        "numeric": [{"name": n, "edges": e, "table": next(tables)} for n, e in features.edges.items()],
        "samples": [
            {
                "inputs": {name: v[start:end] for name, v in columns.items()},
                "scores": sample_scores[start:end],
            }
            for start, end in itertools.pairwise(samples.offsets)
        ],
    }
    return json.dumps(stored, allow_nan=False, default=lambda array: array.tolist()).encode()


def scores(content: bytes, like: FittedHeads, requests: Requests) -> np.ndarray:
    """[M] the scores of the model in that content. `like` only supplies what no score depends on."""
    stored = json.loads(content)
    tasks, categorical, numeric = stored["tasks"], stored["categorical"], stored["numeric"]

    def joined(key: str) -> Any:
        return np.array([task[key] for task in tasks], np.float32)

    rows = [row for feature in categorical + numeric for row in feature["table"]]
    coefficients = Coefficients(
        **{key: joined(key) for key in (*_OF_EACH_TASK, "missing", "context")},
        **{key: np.concatenate(joined(key).swapaxes(0, 1)) for key in ("low", "high", "slopes")},
        table=np.array(rows, np.float32).reshape(-1, len(tasks)),
    )
    features = FeatureStatistics(
        {f["name"]: f["values"] for f in categorical}, edges={f["name"]: f["edges"] for f in numeric}
    )
    return replace(
        like,
        kinds={task["name"]: task["kind"] for task in tasks},
        weights={task["name"]: task["weight"] for task in tasks},
        features=features,
        coefficients=coefficients,
        mix=stored["mix"],
        most_shown=stored["most_shown"],
    )(requests)
