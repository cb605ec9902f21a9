"""Small tables and scorers that the evaluation's and the report's tests share."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import special

from drem_tf import evaluation
from drem_tf.config import Config
from drem_tf.data import columns, grouping
from drem_tf.data.table_counts import TableCounts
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
        return formulas.filled_logits(requests) * self.weights, np.zeros(requests.num_rows)


class KnownHeads:
    """Heads that know the simulator's position bias, and take each logit at `slope` times its word."""

    def __init__(self, tasks, position_bias=0.4, slope=1.0, shift=-0.8, amounts=False):
        self.position_bias, self.slope, self.shift = position_bias, slope, shift
        self.is_amount = np.broadcast_to(amounts, tasks)

    def effects(self, positions):
        """0 on average over six positions."""
        effects = self.position_bias * (np.log(np.arange(1, 7)).mean() - np.log(positions))
        return np.nan_to_num(effects)[:, None] * np.ones(len(self.is_amount))

    def expected(self, requests, positions=None):
        logits = self.slope * formulas.filled_logits(requests) + self.shift
        logits = logits if positions is None else logits + self.effects(positions)
        return np.where(self.is_amount, np.exp(logits), special.expit(logits))

    def logged(self, requests):
        return self.expected(
            requests, requests.numbers("position") if requests.config.data.position else None
        )

    def position_effects(self, requests):
        return self.effects(requests.numbers("position"))


def configured(requests, **sections):
    return replace(requests, config=requests.config.replace(**sections))


def with_columns(requests, **values):
    """The requests with these columns added or replaced."""
    table = {name: requests.table[name] for name in requests.table.column_names}
    return replace(requests, table=pa.table(table | values))


def results_of(requests, scorers, noise=None, faults=(), earlier=None, heads=None):
    noise = noise or flat_noise(requests.config)
    history = [
        {"epoch": e, "training_loss": 0.5 + 0.1 / e, "validation_loss": 0.52 + 0.1 / e, "seconds": 1.0}
        for e in (1, 2, 3)
    ]
    measurements = evaluation.measure(requests, scorers, noise, heads=heads)
    return evaluation.results(measurements, noise, TableCounts.of(requests), history, faults, earlier)
