"""The report's heat map: agreement under noise, by how likely that noise is to flip a pair."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from drem_tf.data.requests import Requests
from drem_tf.evaluation import pairs
from drem_tf.evaluation.accumulator import Measurements
from drem_tf.evaluation.intervals import ratio
from drem_tf.noise import NoiseModel

_BUCKETS = 10
_EDGES = np.linspace(0, 0.5, _BUCKETS + 1)


def measure(requests: Requests, noise: NoiseModel, noisy: Mapping[str, np.ndarray]) -> dict:
    """[K, buckets] counts of sampled pairs, and of those that each score on perturbed inputs gets right."""
    first, second = pairs.sample(requests.offsets, requests.row_keys)
    variances, config = noise.item_variances(requests), requests.config
    orders = {("flip right", name): pairs.order(scores, first, second) for name, scores in noisy.items()}
    totals = {name: np.zeros((len(config.tasks), _BUCKETS)) for name in ["flip pairs", *orders]}
    for k, direction in enumerate(config.directions):
        logits, variance = requests.logits[:, k].copy(), variances[:, k].copy()
        truth = direction * pairs.order(logits, first, second)
        # Eq. 10 of the DrEM paper: the flip probability is Phi(-z), with z = |logit gap| / sqrt(v_i + v_j).
        z = np.abs(logits[first] - logits[second]) / np.sqrt(variance[first] + variance[second] + 1e-30)
        buckets = np.digitize(-z, special.ndtri(_EDGES[1:-1]))
        totals["flip pairs"][k] = count = np.bincount(buckets, np.abs(truth), _BUCKETS)
        for name, order in orders.items():
            totals[name][k] = (count + np.bincount(buckets, truth * order, _BUCKETS)) / 2
    return totals


def summarise(measurements: Measurements) -> dict[str, Any]:
    """The entry `heat_map`, if it was measured."""
    totals = measurements.totals
    if "flip pairs" not in totals:
        return {}
    scorers = [name for name in measurements.scorers if ("flip right", name) in totals]
    right = {name: ratio(totals["flip right", name], totals["flip pairs"]) for name in scorers}
    return {"heat_map": {"flip_edges": _EDGES, "pairs": totals["flip pairs"], "right": right}}
