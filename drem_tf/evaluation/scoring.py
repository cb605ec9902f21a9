"""Scores of several scorers on the same requests, as logged and with the same noise added."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import special

from drem_tf.data.hashing import mix, uniform
from drem_tf.data.requests import Requests
from drem_tf.evaluation import formulas, names
from drem_tf.evaluation.formulas import Scorer
from drem_tf.noise import NoiseModel

_SALT = 0x5EA_0000
_LOWEST = np.finfo(np.float32).min


def with_rivals(scorers: Mapping[str, Scorer], requests: Requests, noise: NoiseModel) -> dict[str, Scorer]:
    """`scorers`, then the formulas, then the production score if the table has one."""
    config = requests.config
    rivals = {
        names.SUM_OF_LOGITS: formulas.sum_of_logits(config),
        names.PRODUCT: formulas.product(config, noise),
    }
    if column := config.data.baseline:
        rivals[names.BASELINE] = lambda requests: requests.numbers(column)
    return {**scorers, **{name: rival for name, rival in rivals.items() if name not in scorers}}


def shaken(
    requests: Requests, noise: NoiseModel, strengths: Sequence[float]
) -> Iterator[tuple[str, Requests]]:
    """Each GAUC's name, and the requests with its noise. One set of draws, fixed by the rows, serves all."""
    tasks = [list(noise.tasks).index(name) for name in requests.config.tasks]
    draws = special.ndtri(uniform(mix(requests.row_keys[:, None], _SALT + np.arange(len(tasks)))))
    spreads, axes = np.linalg.eigh(noise.correlation[np.ix_(tasks, tasks)].astype(np.float64))
    linked = draws @ (axes * np.sqrt(np.maximum(spreads, 0))) @ axes.T
    estimated = np.sqrt(noise.item_variances(requests)) * linked
    yield names.SHAKEN_GAUC, requests.with_logits(requests.logits + estimated)
    for strength in filter(None, strengths):
        yield names.gauc_at(strength), requests.with_logits(requests.logits + strength * draws)


def score(scorers: Mapping[str, Scorer], requests: Requests) -> tuple[np.ndarray, np.ndarray]:
    """[M, S] scores, in which one that was not finite comes last, and [S] how many those were."""
    scores = np.zeros((requests.table.num_rows, len(scorers)), np.float32)
    for s, scorer in enumerate(scorers.values() if len(requests) else ()):
        scores[:, s] = scorer(requests)
    finite = np.isfinite(scores)
    return np.where(finite, scores, _LOWEST), (~finite).sum(axis=0)
