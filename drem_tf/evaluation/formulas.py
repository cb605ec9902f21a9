"""The hand formulas that every model is shown beside, and production's own score."""

import functools
from collections.abc import Callable, Iterable

import numpy as np
from scipy import special

from drem_tf.config import Config
from drem_tf.data.requests import Requests
from drem_tf.data.scales import EPSILON
from drem_tf.errors import InputError
from drem_tf.evaluation import names
from drem_tf.evaluation.sql_formula import SqlFormula
from drem_tf.noise import NoiseModel

# Gives [M] scores for the rows of some requests.
Scorer = Callable[[Requests], np.ndarray]


def terms(requests: Requests, noise: NoiseModel) -> dict[str, np.ndarray]:
    """The [M, K] terms of each built-in formula. Its score is `terms @ weights`, for weights of either sign.

    With r a prediction over its training mean, the terms are the logit for `sum_of_logits`, log(1 + r) for
    `product` and r for `expected_value`. A raw score enters r as the probability that it stands for. A
    missing prediction takes the mean term of its request, and so moves its item neither way.
    """
    tasks = requests.config.tasks
    kinds = np.array([task.kind for task in tasks.values()])
    means = np.array([noise.tasks[name].mean for name in tasks])
    log_means = np.where(kinds == "logit", special.log_expit(means), np.log(np.maximum(means, EPSILON)))
    logits = requests.logits.astype(np.float64)
    # prediction / mean = 1 / (mean / exp(z) + mean), or without the last term for an amount. The exponent is
    # bounded so that a ratio is at most e^80, which is about the most that a float32 holds.
    offsets = np.where(kinds == "amount", 0, np.exp(log_means))
    ratios = 1 / (np.exp(np.clip(log_means - logits, -80, 700)) + offsets)
    found = {names.SUM_OF_LOGITS: logits, names.PRODUCT: np.log1p(ratios), names.EXPECTED_VALUE: ratios}
    return {name: _filled(values, requests) for name, values in found.items()}


def built_in(config: Config, noise: NoiseModel) -> dict[str, Scorer]:
    """The scorers `sum_of_logits`, `product` and `expected_value`, at the config's weights."""

    # The three formulas share their terms, and are called one after another on the same requests.
    @functools.lru_cache(maxsize=1)
    def scores(requests: Requests) -> dict[str, np.ndarray]:
        return {name: weighted_sum(values, config) for name, values in terms(requests, noise).items()}

    def scorer(name: str) -> Scorer:
        return lambda requests: scores(requests)[name]

    return {name: scorer(name) for name in names.FORMULAS}


def weighted_sum(values: np.ndarray, config: Config) -> np.ndarray:
    """[M] `values` [M, K] times the task weights. Unlike BLAS, it gives equal rows exactly equal sums."""
    return np.einsum("mk,k->m", values, np.array(config.task_weights))


def production(config: Config) -> Scorer | None:
    """The scorer `baseline`: `data.formula`, else the column `data.baseline`, else None.

    Raises:
        InputError: If the formula is not one expression over a row's tasks and features.
    """
    if config.data.formula:
        formula = SqlFormula(config.data.formula, config.inputs)
        return lambda requests: _formula_scores(formula, requests)
    column = config.data.baseline
    return (lambda requests: requests.numbers(column)) if column else None


def check_production(config: Config, chunks: Iterable[Requests] = ()) -> None:
    """Refuses a `data.formula` that is not valid, or that gives some row of `chunks` no finite score."""
    if not config.data.formula:
        return
    formula = SqlFormula(config.data.formula, config.inputs)
    for requests in chunks:
        if len(bad := np.flatnonzero(~np.isfinite(_formula_scores(formula, requests, strict=True)))):
            # Categories are left out, as one may name a person.
            numbers = {name: x[bad[0]] for name, x in _inputs(formula, requests).items() if x.dtype != object}
            where = [f"{name} is {'missing' if np.isnan(x) else f'{x:g}'}" for name, x in numbers.items()]
            raise InputError(
                f"data.formula gives no finite score to a row where {', '.join(where) or 'no case applies'}. "
                "Use coalesce(x, 0) for a missing value, and greatest(x, 1e-9) to keep one from 0."
            )


def filled_logits(requests: Requests) -> np.ndarray:
    """[M, K] logits, with the request's mean for a missing one, which so moves its item neither way."""
    return _filled(requests.logits, requests)


def _filled(values: np.ndarray, requests: Requests) -> np.ndarray:
    missing = np.isnan(values)
    if not missing.any():
        return values
    return np.where(missing, requests.means(values)[requests.segment_ids], values)


def _formula_scores(formula: SqlFormula, requests: Requests, strict: bool = False) -> np.ndarray:
    """[M] scores. A missing prediction is NULL or, if that makes the score NULL, its request's mean logit."""
    scores = formula(_inputs(formula, requests), strict)
    if np.isnan(scores).any() and np.isnan(requests.logits).any():
        filled = formula(_inputs(formula, requests.with_logits(filled_logits(requests))), strict)
        return np.where(np.isnan(scores), filled, scores)
    return scores


def _inputs(formula: SqlFormula, requests: Requests) -> dict[str, np.ndarray]:
    def column(name: str) -> np.ndarray:
        if name in requests.config.features.categorical:
            return requests.text(name).to_numpy(zero_copy_only=False)
        return requests.numbers(name).astype(np.float64)

    return {name: column(name) for name in formula.columns}
