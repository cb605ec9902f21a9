"""Scores of several scorers on the same requests, as logged and with the same noise added."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import special

from drem_tf.config import Config
from drem_tf.data.hashing import mix, uniform
from drem_tf.data.requests import Requests
from drem_tf.evaluation import formulas, names
from drem_tf.evaluation.formulas import Scorer
from drem_tf.io.cells import BadCell
from drem_tf.noise import NoiseModel

# Keeps these draws unrelated to the others that are made from the rows' keys.
_SALT = 0x5EA_0000


def with_rivals(scorers: Mapping[str, Scorer], config: Config, noise: NoiseModel) -> dict[str, Scorer]:
    """`scorers`, then production's score if the config gives one, then the built-in formulas."""
    production = formulas.production(config)
    rivals = ({names.BASELINE: production} if production else {}) | formulas.built_in(config, noise)
    return {**scorers, **{name: rival for name, rival in rivals.items() if name not in scorers}}


def perturbable(scorers: Mapping[str, Scorer], config: Config) -> list[str]:
    """The scorers that added noise would reach in full: no logged score, and no model of other tasks."""
    return [
        name
        for name, scorer in scorers.items()
        if (name != names.BASELINE or config.data.formula)
        and getattr(scorer, "config", config).tasks.keys() <= config.tasks.keys()
    ]


def missing_inputs(requests: Requests, model: Config) -> list[str]:
    """The inputs of a model with this config that the requests do not hold, or hold with another meaning."""

    def usable(name: str) -> bool:
        if name not in requests.table.column_names:
            return False
        if name in model.tasks and name in requests.config.tasks:
            return model.tasks[name].kind == requests.config.tasks[name].kind
        try:
            return name in model.features.categorical or requests.numbers(name) is not None
        except BadCell:
            return False

    return [name for name in model.inputs if not usable(name)]


def perturbed(
    requests: Requests, noise: NoiseModel, strengths: Sequence[float]
) -> Iterator[tuple[float | None, Requests]]:
    """The requests with the estimated noise (None), then with noise of each standard deviation above 0.

    All of them use the same standard normal draws, which depend on the rows' keys alone.
    """
    tasks = [list(noise.tasks).index(name) for name in requests.config.tasks]
    draws = special.ndtri(uniform(mix(requests.row_keys[:, None], _SALT + np.arange(len(tasks)))))
    # The draws times the symmetric square root of the correlation matrix have that correlation.
    eigenvalues, axes = np.linalg.eigh(noise.correlation[np.ix_(tasks, tasks)].astype(np.float64))
    correlated = draws @ (axes * np.sqrt(np.maximum(eigenvalues, 0))) @ axes.T
    yield None, requests.with_logits(requests.logits + np.sqrt(noise.item_variances(requests)) * correlated)
    for strength in filter(None, strengths):
        yield strength, requests.with_logits(requests.logits + strength * draws)


def score(scorers: Mapping[str, Scorer], requests: Requests) -> dict[str, np.ndarray]:
    """Each scorer's [M] scores. One that is not finite becomes -inf, and so ranks last."""
    scores = np.zeros((len(scorers), requests.num_rows))
    for s, scorer in enumerate(scorers.values() if len(requests) else ()):
        scores[s] = scorer(requests)
    return dict(zip(scorers, np.where(np.isfinite(scores), scores, -np.inf), strict=True))
