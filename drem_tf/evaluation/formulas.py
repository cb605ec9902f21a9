"""The hand formulas that every model is shown beside."""

from collections.abc import Callable

import numpy as np
from scipy import special

from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.data.scales import EPSILON
from drem_tf.noise import NoiseModel

# Gives [M] scores for the rows of some requests.
Scorer = Callable[[Requests], np.ndarray]


def sum_of_logits(config: Config) -> Scorer:
    """The sum over tasks of weight * logit."""
    weights = np.array(config.task_weights)
    return lambda requests: (filled_logits(requests) * weights).sum(axis=1)


def product(config: Config, noise: NoiseModel) -> Scorer:
    """The product over tasks of (1 + prediction / its training mean) ** weight, in logs."""
    weights = np.array(config.task_weights)
    kinds = np.array([task.kind for task in config.tasks.values()])
    means = np.array([noise.tasks[name].mean for name in config.tasks])
    # A logit may be negative, so it enters as the probability that it stands for.
    log_means = np.where(kinds == "logit", special.log_expit(means), np.log(np.maximum(means, EPSILON)))

    def score(requests: Requests) -> np.ndarray:
        logits = filled_logits(requests)
        logs = np.where(kinds == "amount", logits, special.log_expit(logits))
        return (np.logaddexp(0, logs - log_means) * weights).sum(axis=1)

    return score


def filled_logits(requests: Requests) -> np.ndarray:
    """[M, K] logits, with the request's mean for a missing one, which so moves its item neither way."""
    missing = np.isnan(requests.logits)
    if not missing.any():
        return requests.logits
    return np.where(missing, requests.means(requests.logits)[requests.owners], requests.logits)
