"""The relative change in each task's rate in the top k, were the model to replace production.

The heads give the expected feedback m of an item at the position where a ranker would put it. A ranker is
flattered by its own heads, so m is corrected twice with feedback that the heads have not seen. First, their
errors on the shown rows are regressed on a few covariates x of an item, among them both rankers' scores:

    m' = m + v x'b,    b = (sum of v x x' + prior)^-1 (sum of x (y - m)),    v = m (1 - m), or m for an amount

Then each item that was shown adds its own remaining error, over its propensity p (1 if none is logged):

    rate = mean over the top k of  [ m' + shown / p * (y - m' at the logged position) ]

With propensities this is the doubly robust estimator, which is right even if the heads are not. Without them,
an item that was not shown rests on m' alone, and the interval widens with the share of such items. The
weight 1 / p is capped, and what that leaves uncovered counts as never shown.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from drem_tf.data.hashing import mix
from drem_tf.data.requests import Requests
from drem_tf.evaluation import ranks
from drem_tf.evaluation.accumulator import Measurements, Sums, user_keys
from drem_tf.evaluation.grouped_sums import adder
from drem_tf.evaluation.position_bias import FeedbackModel
from drem_tf.noise.statistics import inverse_propensities

# Users are hashed into this many groups, and the interval is a jackknife that leaves out one at a time.
_GROUPS = 100
_COVARIATES = 8  # the length of x, which `measure` lists
# The standard deviation of each coefficient in b before any feedback is seen, in logits.
_PRIOR_SD = 0.3
# How far the heads may be off, as a share, on what no feedback checks: items that were never shown, and the
# gain from showing items at other positions. Heads of the wrong form need this much in the benchmark.
_HEADS_ERROR = 0.15

# What the logs must hold for a number to be given. With less, it would mostly repeat the heads' own claim.
MAX_UNSHOWN_SHARE = 0.75
MIN_POSITIVES = 30
MIN_USERS = 20

_NO_NUMBERS: dict[str, Any] = dict.fromkeys(["change", "low", "high", "production", "model", "unshown_share"])
# One ranker's sums: the slots in its top k, those that feedback covers, and its feedback at b = 0, and
# then the gradient of that feedback in b.
_SLOTS, _COVERED, _FEEDBACK, _GRADIENT = 0, 1, 2, slice(3, None)


def measure(
    requests: Requests, heads: FeedbackModel, expected: np.ndarray, model: np.ndarray, production: np.ndarray
) -> Sums:
    """Sums for each task and group of users, from which `estimate` gives the forecast.

    Args:
        requests: The test requests.
        heads: The model of the feedback.
        expected: [M, K] the feedback that the heads expect at an average position.
        model, production: [M] the two rankers' scores.
    """
    config, tasks = requests.config, len(requests.config.tasks)
    totals: dict = {
        "forecast rankers": np.zeros((tasks, _GROUPS, 2, 3 + _COVARIATES)),
        "forecast regression": np.zeros((tasks, _GROUPS, _COVARIATES, _COVARIATES + 1)),
        # The changes in expected feedback that no feedback checks: on unshown items, and from new positions.
        "forecast unshown": np.zeros(tasks),
        "forecast moved": np.zeros(tasks),
        # The variance that the heads expect of the feedback on the items that only one ranker has on top.
        "forecast variance": np.zeros(tasks),
        "forecast positives": (requests.labels > 0).sum(axis=0),
        "forecast negatives": ((requests.labels < 0) & heads.is_amount).sum(axis=0),
        # Requests in which one ranker can do better than another.
        "forecast choices": np.sum(requests.sizes > (1 if config.data.position else config.evaluation.top_k)),
    }
    if not len(requests):
        return totals
    positions = _positions(requests, model), _positions(requests, production)
    tops = np.array(positions) <= config.evaluation.top_k
    # Only rows that were shown, or are in either top k, add to any sum. They are sorted by group.
    groups = (mix(user_keys(requests), 0xF0C) % np.uint64(_GROUPS)).astype(np.int64)[requests.segment_ids]
    rows = np.flatnonzero(requests.shown | tops.any(axis=0))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    groups, tops, weights = groups[rows], tops[:, rows], inverse_propensities(requests, rows)
    all_logits = _link(expected, heads.is_amount)
    request_logits = requests.means(all_logits)[requests.segment_ids[rows]]
    scores = [_standardised(requests, model)[rows], _standardised(requests, production)[rows]]
    logged, placed = heads.logged(requests)[rows], [heads.expected(requests, at)[rows] for at in positions]

    for k in np.flatnonzero((~np.isnan(requests.labels)).any(axis=0)):
        is_amount, logits = heads.is_amount[k], all_logits[rows, k]
        labels = np.clip(requests.labels[rows, k], 0, None if is_amount else 1)
        observed = ~np.isnan(labels)
        errors, slopes = np.nan_to_num(labels - logged[:, k]), _slope(logged[:, k], is_amount)
        # x is a constant, the logit within its request, the request's mean logit, the square of the former
        # (capped at 2 logits), both scores, and the two covariates of the position.
        within = logits - request_logits[:, k]
        own = [np.ones_like(logits), within, request_logits[:, k], np.minimum(within**2, 4), *scores]
        x = np.stack([*own, *_position_covariates(logged[:, k], logits, is_amount)], 1)
        shown = np.flatnonzero(observed)
        for group, part in enumerate(np.split(shown, np.searchsorted(groups[shown], np.arange(1, _GROUPS)))):
            right = np.column_stack([slopes[part, None] * x[part], errors[part]])
            totals["forecast regression"][k, group] = x[part].T @ right

        cover = observed * weights  # shown / p
        for ranker, sign in enumerate([1, -1]):
            top = np.flatnonzero(tops[ranker])
            means = placed[ranker][top, k]
            x_placed = np.column_stack([x[top, :-2], *_position_covariates(means, logits[top], is_amount)])
            gradient = _slope(means, is_amount)[:, None] * x_placed - (cover * slopes)[top, None] * x[top]
            values = np.column_stack([np.ones(len(top)), cover[top], means + (cover * errors)[top], gradient])
            add = adder(np.arange(len(top)), np.searchsorted(groups[top], np.arange(_GROUPS)), len(top))
            totals["forecast rankers"][k, :, ranker] = add @ values
            totals["forecast moved"][k] += sign * cover[top] @ (means - logged[top, k])
        changed = np.abs(tops[0] * placed[0][:, k] - tops[1] * placed[1][:, k])
        totals["forecast unshown"][k] = (1 - cover) @ changed
        totals["forecast variance"][k] = 0 if is_amount else np.square(cover * (tops[0] != tops[1])) @ slopes
    return totals


def summarise(measurements: Measurements) -> dict[str, Any]:
    """The entry `forecast`. Where the logs support no number, the numbers are None and `reason` says why."""
    forecasts = {
        name: estimate(measurements.totals, k) if task.label else _NO_NUMBERS | {"reason": "no label"}
        for k, (name, task) in enumerate(measurements.config.tasks.items())
    }
    return {"forecast": forecasts}


def estimate(totals: Mapping, k: int) -> dict[str, Any]:
    """The forecast for task `k`, from the sums that `measure` gave.

    With G groups of users, and g the gradient of the change in b, the interval's half-width is the root of

        t^2 ((G - 1) Var[change without one group] + |P^-1 g|^2 / _PRIOR_SD^2) + (_HEADS_ERROR u)^2

    Here t is Student's 97.5% quantile, P is the matrix that is inverted in b, and u is the part of the change
    that no feedback checks.
    """
    result = dict(_NO_NUMBERS)
    if "forecast rankers" not in totals:
        return result | {"reason": "no heads"}
    if totals["forecast negatives"][k]:
        return result | {"reason": "negative feedback"}
    if totals["forecast positives"][k] < MIN_POSITIVES:
        return result | {"reason": "too few positives"}
    rankers, regression = totals["forecast rankers"][k], totals["forecast regression"][k]
    used = rankers[:, 0, _SLOTS] > 0
    whole = rankers.sum(axis=0)
    result["unshown_share"] = np.clip(1 - whole[:, _COVERED] / whole[:, _SLOTS], 0, 1).max()
    if result["unshown_share"] > MAX_UNSHOWN_SHARE:
        return result | {"reason": "mostly never shown"}
    if used.sum() < MIN_USERS:
        return result | {"reason": "too few users"}
    if not totals["forecast choices"]:
        return result | {"reason": "every item is in the top"}

    # The first row is the estimate from all the users, and each other row leaves out one group.
    rankers = np.concatenate([whole[None], whole - rankers[used]])
    regression = regression.sum(axis=0) - np.concatenate([0 * regression[:1], regression[used]])
    inverse = np.linalg.inv(regression[..., :-1] + np.eye(_COVARIATES) / _PRIOR_SD**2)
    feedback = rankers[..., _FEEDBACK] + (rankers[..., _GRADIENT] @ inverse @ regression[..., -1:])[..., 0]
    if (feedback <= 0).any():
        return result | {"reason": "too few positives"}
    changes = feedback[:, 0] / feedback[:, 1] - 1
    gradient = (whole[0, _GRADIENT] - (1 + changes[0]) * whole[1, _GRADIENT]) / feedback[0, 1]
    # A rare action may by luck be absent from the items that changed. So the heads' own variance is a floor.
    variance = max((used.sum() - 1) * changes[1:].var(), totals["forecast variance"][k] / feedback[0, 1] ** 2)
    # The jackknife misses the part of b that the prior decides, as that is the same in every sample.
    variance += np.square(inverse[0] @ gradient).sum() / _PRIOR_SD**2
    margin = special.stdtrit(used.sum() - 1, 0.975) * np.sqrt(variance)
    unobserved = max(totals["forecast unshown"][k], 0) + abs(totals["forecast moved"][k])
    margin = np.hypot(margin, _HEADS_ERROR * unobserved / feedback[0, 1])
    model, production = feedback[0] / whole[:, _SLOTS]
    numbers = {"change": changes[0], "low": max(changes[0] - margin, -1), "high": changes[0] + margin}
    return result | numbers | {"production": production, "model": model, "reason": None}


def _positions(requests: Requests, scores: np.ndarray) -> np.ndarray:
    """[M] each row's position from 1. Ties are broken by chance, in the same way for every ranker."""
    shuffled = ranks.shuffle(requests.offsets, requests.row_keys)
    positions = np.empty(len(scores), np.int64)
    order = shuffled[ranks.argsort(requests.offsets, -scores[shuffled])]
    positions[order] = np.arange(len(scores)) - requests.offsets[requests.segment_ids] + 1
    return positions


def _standardised(requests: Requests, scores: np.ndarray) -> np.ndarray:
    """[M] scores in standard deviations from their request's mean; 0 where they are not finite."""
    scores = np.where(np.isfinite(scores), scores, np.nan)
    # Scaled first, so that the squares of very large or small scores stay finite and above 0.
    largest = np.fmax.reduceat(np.abs(scores), requests.offsets[:-1])[requests.segment_ids]
    scores = (scores / np.where(largest > 0, largest, 1))[:, None]
    centred = scores - requests.means(scores)[requests.segment_ids]
    return np.nan_to_num(centred / (np.sqrt(requests.means(centred**2))[requests.segment_ids] + 1e-6))[:, 0]


def _position_covariates(means: np.ndarray, logits: np.ndarray, is_amount: bool) -> list[np.ndarray]:
    """The position's effect, alone and times the logit, as a low position may cost a likely item more."""
    effects = _link(means, is_amount) - logits
    return [effects, effects * logits]


def _slope(means: np.ndarray, is_amount: bool) -> np.ndarray:
    """The derivative of the expected feedback by its logit, or by its logarithm for an amount."""
    return np.maximum(means if is_amount else means * (1 - means), 1e-9)


def _link(means: np.ndarray, is_amount: np.ndarray | bool) -> np.ndarray:
    """The logit of the expected feedback, or its logarithm for an amount."""
    return np.log(np.maximum(means, 1e-6) / np.where(is_amount, 1, np.maximum(1 - means, 1e-6)))
