"""What a model must know about the training data before it is built."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from drem_tf import ops
from drem_tf.config import Config, Kind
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
        counts: dict[str, Counter[str]] = {name: Counter() for name in features.categorical}
        sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
        for requests in chunks:
            for name, counter in counts.items():
                values, times = requests.text(name).value_counts().flatten()
                counter.update(dict(zip(values.to_numpy(False), times.to_numpy().tolist(), strict=True)))
            numbers = {name: requests.numbers(name) for name in (*config.tasks, *features.numeric)}
            for name, column in summarised(config, numbers).items():
                x = np.asarray(column, np.float64)
                x = x[~np.isnan(x)]
                sums[name] += len(x), x.sum(), np.square(x).sum()

        def vocabulary(counter: Counter[str]) -> list[str]:
            common = [(n, value) for value, n in counter.items() if value and n >= features.min_count]
            return [value for _, value in sorted(common, reverse=True)[: features.max_vocabulary]]

        moments = {name: (total / max(total[0], 1)).tolist() for name, total in sums.items()}
        return cls(
            {name: vocabulary(counter) for name, counter in counts.items()},
            {name: mean for name, (_, mean, _) in moments.items()},
            {name: max(square - mean**2, 0.0) for name, (_, mean, square) in moments.items()},
        )

    def standardise(self, values: tf.Tensor, names: Iterable[str]) -> tf.Tensor:
        """[..., C] `summarised` columns in standard deviations from their means."""
        names = list(names)
        means = np.array([self.means[name] for name in names], np.float32)
        deviations = np.sqrt(np.array([self.variances[name] for name in names], np.float32))
        return (values - means) * (1 / np.where(deviations > 1e-4, deviations, np.float32(1)))
