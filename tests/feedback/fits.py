"""Small simulated logs and their fitted heads."""

import numpy as np
import pyarrow as pa

from drem_tf.data.requests import Requests
from drem_tf.data.simulator import simulate
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.evaluation.measures.gauc import FeedbackGauc
from drem_tf.feedback import fitting
from drem_tf.noise import NoiseModel


def logs(requests=600, **options):
    return simulate(requests, **{"items": (6, 10), "tasks": 3, "shown": 5, **options}).requests


def changed(requests, config=None, **columns):
    table = requests.table
    for name, values in columns.items():
        table = table.set_column(table.schema.get_field_index(name), name, pa.array(values))
    return Requests(table, requests.offsets, config or requests.config)


def with_tasks(requests, **settings):
    tasks = requests.config.model_dump()["tasks"]
    return changed(
        requests, requests.config.replace(tasks={n: t | settings.get(n, {}) for n, t in tasks.items()})
    )


def noise_of(requests, variance=0.1):
    return NoiseModel.given(dict.fromkeys(requests.config.tasks, variance))


def fit(requests, method="feedback", earlier=None, variance=0.1, **options):
    """Holds out every fifth request."""
    config = requests.config.replace(model={"method": method, "method_options": options})
    order = np.arange(len(requests))
    train, validation = requests.take(order[order % 5 > 0]), requests.take(order[::5])
    statistics = FeatureStatistics.of([train], config)
    return fitting.fit([train], [validation], config, noise_of(requests, variance), statistics, earlier)


def gauc(requests, scores):
    return FeedbackGauc(requests)(scores)
