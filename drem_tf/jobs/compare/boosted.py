"""LightGBM's lambdarank on real feedback: what many teams would try in place of a formula."""

import os
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drem_tf.config import Config
from drem_tf.data.logs import Logs, RequestStore
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
from drem_tf.evaluation import Scorer

_GRADES = 32  # LightGBM takes gains as whole numbers.
_FILE = "lightgbm.txt"
_DEFAULTS: dict[str, Any] = {
    "objective": "lambdarank",
    "metric": "ndcg",
    "eval_at": [10],
    "label_gain": [*range(_GRADES)],
    "learning_rate": 0.05,
    "num_leaves": 15,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.8,
    "cat_smooth": 1000,  # Item ids have few rows each.
    "deterministic": True,
    "verbose": -1,
    "balance": 0.5,  # Ours, not LightGBM's.
}


class _ShownRows(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    sizes: np.ndarray  # of the requests


class LightGbmLearner:
    """An item's gain adds up its feedback, each task's divided by its rate to the power `balance`."""

    seeded = True

    def __init__(self, config: Config, logs: Logs, statistics: FeatureStatistics) -> None:
        if not any(task.label for task in config.tasks.values()):
            raise InputError("lightgbm learns from feedback, and no task has a label.")
        self._config, self._logs, self._statistics = config, logs, statistics
        self.trials: list[dict[str, Any]] = [
            {},
            {"cat_smooth": 10},
            {"balance": 1.0},
            {"balance": 0.0},
            {"num_leaves": 63},
        ]

    def train(self, settings: dict[str, Any], seed: int, folder: str) -> None:
        parameters = _DEFAULTS | settings | {"seed": seed}
        balance = parameters.pop("balance")
        train, validation = (self._shown(self._logs.split(name)) for name in ("train", "validation"))
        rates = np.maximum(train.labels.mean(axis=0), 1e-6)
        # On a task to avoid, the less feedback an item got, the greater its gain.
        avoided = np.less(self._config.directions, 0)
        for labels in train.labels, validation.labels:
            labels[:, avoided] = labels[:, avoided].max(axis=0) - labels[:, avoided]
        worth = np.abs(self._config.task_weights) / rates**balance
        # The rare item above the scale gets the top grade.
        unit = max(np.quantile(train.labels @ worth, 0.999), 1e-9) / (_GRADES - 1)
        categorical = list(range(len(self._config.features.categorical)))

        def dataset(features: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> lightgbm.Dataset:
            grades = np.clip(np.ceil(labels @ worth / unit), 0, _GRADES - 1)
            # NDCG scales every request to 1, which would undo the balance between requests.
            weights = np.repeat(np.maximum(np.maximum.reduceat(grades, np.cumsum(sizes) - sizes), 1), sizes)
            return lightgbm.Dataset(
                features, grades, weight=weights, group=sizes, categorical_feature=categorical
            )

        stop = lightgbm.early_stopping(30, verbose=False)
        booster = lightgbm.train(parameters, dataset(*train), 500, [dataset(*validation)], callbacks=[stop])
        booster.save_model(os.path.join(folder, _FILE))

    def load(self, folder: str) -> Scorer:
        booster = lightgbm.Booster(model_file=os.path.join(folder, _FILE))
        return lambda requests: booster.predict(self._features(requests))

    def _features(self, requests: Requests) -> np.ndarray:
        """The networks' inputs, but for ranks: categories, numbers, logits, and logits within the request."""
        vocabularies = self._statistics.vocabularies
        codes = [
            pc.index_in(requests.text(n), value_set=pa.array(v, pa.string())) for n, v in vocabularies.items()
        ]
        columns = [code.fill_null(-1).to_numpy() for code in codes]
        columns += [requests.numbers(name) for name in self._config.features.numeric]
        relative = requests.logits - requests.means(requests.logits)[requests.segment_ids]
        return np.column_stack([*columns, requests.logits, relative]).astype(np.float32)

    def _shown(self, chunks: RequestStore) -> _ShownRows:
        parts = []
        for requests in chunks:
            sizes = requests.shown_sizes
            labels = np.nan_to_num(requests.labels[requests.shown])
            parts.append((self._features(requests)[requests.shown], labels, sizes[sizes > 0]))
        return _ShownRows(*map(np.concatenate, zip(*parts, strict=True)))
