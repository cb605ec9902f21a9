"""Small tables and scorers that the evaluation's and the report's tests share."""

import numpy as np
import pyarrow as pa

from drem_tf import evaluation
from drem_tf.config import Config
from drem_tf.data import columns, grouping
from drem_tf.data.census import Census
from drem_tf.evaluation import formulas
from drem_tf.noise import NoiseModel


def requests_of(table, tasks, **sections):
    """Requests from a dict of columns, among which "request" is the request's id."""
    data = {"request": "request", **sections.pop("data", {})}
    config = Config.parse({"data": data, "tasks": tasks, **sections})
    return grouping.group(columns.conform(pa.table(table), config), config)


def flat_noise(config, variance=0.2):
    return NoiseModel.given(dict.fromkeys(config.tasks, variance))


class Linear:
    """A weighted sum of logits, which explains itself as a served model does."""

    def __init__(self, weights):
        self.weights = np.asarray(weights, np.float32)

    def __call__(self, requests):
        return self.explain(requests)[0].sum(axis=1)

    def explain(self, requests):
        return formulas.filled_logits(requests) * self.weights, np.zeros(len(requests.owners))


def results_of(requests, scorers, noise=None, faults=(), earlier=None):
    noise = noise or flat_noise(requests.config)
    history = [
        {"epoch": e, "training_loss": 0.5 + 0.1 / e, "validation_loss": 0.52 + 0.1 / e, "seconds": 1.0}
        for e in (1, 2, 3)
    ]
    measurements = evaluation.measure(requests, scorers, noise)
    return evaluation.results(
        measurements, requests.config, noise, Census.of(requests), history, faults, earlier
    )
