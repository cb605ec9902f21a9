"""What only a simulation knows: the feedback GAUC that a score would really get."""

import numpy as np
from scipy import special

from drem_tf.data.requests import Requests
from drem_tf.evaluation import pairs


def true_gauc(requests: Requests, true_logits: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[K] the expected share of pairs that `scores` get right, over all candidates and with no position bias.

    An amount is taken as a probability with the same logit. A task to avoid counts so that higher is better.
    """
    first, second = pairs.sample(requests.offsets, requests.row_keys, partners=4)
    a, b = special.expit(true_logits[first]), special.expit(true_logits[second])
    lead = np.sign(scores[first] - scores[second]) @ (a - b) / (a * (1 - b) + b * (1 - a)).sum(axis=0)
    return 0.5 + np.array(requests.config.directions) * lead / 2


def in_three(whole: Requests, train: int, validation: int) -> list[Requests]:
    """The first `train` requests, the next `validation`, and the rest."""
    return list(map(whole.take, np.split(np.arange(len(whole)), [train, train + validation])))
