"""What a model must know about the training data before it is built."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from drem_tf import ops
from drem_tf.config import Config, Features, Kind
from drem_tf.data.requests import Requests


def summarised(config: Config, columns: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Raw tasks and numeric features on the scale that the model works in. NaN stays NaN.

    Counts and durations have long tails, so numeric features go through a signed logarithm.
    """
    logits = {name: ops.to_logits(columns[name], task.kind) for name, task in config.tasks.items()}
    numeric = {n: tf.sign(columns[n]) * tf.math.log1p(tf.abs(columns[n])) for n in config.features.numeric}
    sizes = {level_name(name): levels(logits[name], task.kind) for name, task in config.tasks.items()}
    return logits | numeric | sizes


def levels(logits: tf.Tensor, kind: Kind) -> tf.Tensor:
    """A task's positive values, which the product formula divides by their mean."""
    return ops.from_logits(logits, "amount" if kind == "amount" else "probability")


def level_name(task: str) -> str:
    return f"level of {task}"


@dataclass(frozen=True)
class FeatureStatistics:
    """Vocabularies of the categorical features, and moments of the `summarised` columns."""

    vocabularies: dict[str, list[str]]
    means: dict[str, float]
    variances: dict[str, float]

    @classmethod
    def of(cls, chunks: Iterable[Requests], config: Config) -> "FeatureStatistics":
        features = config.features
        counts: dict[str, list[pa.Table]] = {name: [] for name in features.categorical}
        sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
        for requests in chunks:
            for name, parts in counts.items():
                parts.append(pa.table(requests.text(name).value_counts().flatten(), ["value", "count"]))
                if sum(map(len, parts)) > 3 * len(parts[0]):
                    parts[:] = [_added_up(parts)]
            numbers = {name: requests.numbers(name) for name in (*config.tasks, *features.numeric)}
            for name, column in summarised(config, numbers).items():
                x = np.asarray(column, np.float64)
                x = x[~np.isnan(x)]
                sums[name] += len(x), x.sum(), np.square(x).sum()

        moments = {name: (total / max(total[0], 1)).tolist() for name, total in sums.items()}
        return cls(
            {name: _vocabulary(parts, features) for name, parts in counts.items()},
            {name: mean for name, (_, mean, _) in moments.items()},
            {name: max(square - mean**2, 0.0) for name, (_, mean, square) in moments.items()},
        )

    def standardise(self, values: tf.Tensor, names: Iterable[str]) -> tf.Tensor:
        """[..., C] `summarised` columns in standard deviations from their means."""
        names = list(names)
        means = np.array([self.means[name] for name in names], np.float32)
        deviations = np.sqrt(np.array([self.variances[name] for name in names], np.float32))
        return (values - means) * (1 / np.where(deviations > 1e-4, deviations, np.float32(1)))


def _added_up(counts: list[pa.Table]) -> pa.Table:
    totals = pa.concat_tables(counts).group_by("value").aggregate([("count", "sum")])
    return pa.table({"value": totals["value"], "count": totals["count_sum"]})


def _vocabulary(counts: list[pa.Table], features: Features) -> list[str]:
    """The commonest values, in the order that Transform gives them."""
    common = _added_up(counts).filter((pc.field("count") >= features.min_count) & (pc.field("value") != ""))
    ordered = common.sort_by([("count", "descending"), ("value", "descending")])
    return ordered["value"][: features.max_vocabulary].to_pylist()
