"""The relative change in each task's rate in the top k, were the model to replace production.

The heads give the expected feedback m of an item at the position where a ranker would put it. A ranker is
flattered by its own heads, so m is corrected twice with feedback that the heads have not seen. First, their
errors on the shown rows are regressed on a few traits x of an item, among them both rankers' scores:

    m' = m + v x'b,    b = (sum of v x x' + prior)^-1 (sum of x (y - m)),    v = m (1 - m), or m for an amount

Then each item that was shown adds its own remaining error, over its propensity p (1 if none is logged):

    rate = mean over the top k of  [ m' + shown / p * (y - m' at the logged position) ]

With propensities this is the doubly robust estimator, which is right even if the heads are not. Without them,
an item that was not shown rests on m' alone, and the interval widens with the share of such items.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from drem_tf.data.hashing import mix
from drem_tf.data.requests import Requests
from drem_tf.evaluation import ranks
from drem_tf.evaluation.accumulator import Measurements
from drem_tf.evaluation.grouped_sums import adder
from drem_tf.evaluation.measures.gauc import FeedbackModel, user_keys

# Users are hashed into this many groups, and the interval is a jackknife that leaves out one at a time.
_GROUPS = 100
_TRAITS = 8
# The standard deviation of each coefficient in b before any feedback is seen, in logits.
_PRIOR_SD = 0.3
# How far the heads may be off, as a share, on what no feedback checks: items that were never shown, and the
# gain from showing items at other positions. Heads of the wrong form need this much in the benchmark.
_HEADS_ERROR = 0.15
# Smaller propensities count as this, and what they then leave uncovered counts as never shown.
_MIN_PROPENSITY = 0.01

# What the logs must hold for a number to be given.
MAX_UNSHOWN_SHARE = 0.75
MIN_POSITIVES = 30
MIN_USERS = 20

_NO_NUMBERS: dict[str, Any] = dict.fromkeys(["change", "low", "high", "production", "model", "unshown_share"])
# The sums of one ranker: its top k's places, those that feedback covers, and its feedback before and per b.
_PLACES, _COVERED, _FEEDBACK, _GRADIENT = 0, 1, 2, slice(3, None)


def measure(
    requests: Requests, heads: FeedbackModel, expected: np.ndarray, model: np.ndarray, production: np.ndarray
) -> dict:
    """Sums for each task and group of users. `expected` [M, K] is the feedback at the usual position."""
    config, tasks = requests.config, len(requests.config.tasks)
    totals = {
        "forecast rankers": np.zeros((tasks, _GROUPS, 2, 3 + _TRAITS)),
        "forecast regression": np.zeros((tasks, _GROUPS, _TRAITS, _TRAITS + 1)),
        "forecast unshown": np.zeros(tasks),
        "forecast moved": np.zeros(tasks),
        "forecast variance": np.zeros(tasks),
        "forecast positives": (requests.labels > 0).sum(axis=0),
        "forecast negatives": ((requests.labels < 0) & heads.is_amount).sum(axis=0),
        # Requests in which one ranker can do better than another.
        "forecast choices": np.sum(requests.sizes > (1 if config.data.position else config.evaluation.top_k)),
    }
    if not len(requests):
        return totals
    groups = (mix(user_keys(requests), 0xF0C) % np.uint64(_GROUPS)).astype(np.int64)[requests.segment_ids]
    by_group = np.argsort(groups, kind="stable")
    places = _places(requests, model), _places(requests, production)
    tops = [place <= config.evaluation.top_k for place in places]
    placed = [heads.expected(requests, place) for place in places]
    logged, weights = heads.logged(requests), _inverse_propensities(requests)
    scores = [_standardised(requests, model), _standardised(requests, production)]

    for k in np.flatnonzero((~np.isnan(requests.labels)).any(axis=0)):
        is_amount, labels = heads.is_amount[k], requests.labels[:, k]
        labels = np.clip(labels, 0, None if is_amount else 1)
        level = _link(expected[:, k], is_amount)
        request_level = requests.means(level[:, None])[requests.segment_ids, 0]
        # A constant, the logit within its request and its capped square, the request's mean, and both scores.
        # Then the position's effect, alone and times the logit, as a low place may cost a likely item more.
        curve = np.minimum(np.square(level - request_level), 4)
        effect = _link(logged[:, k], is_amount) - level
        x = np.stack(
            [
                np.ones_like(level),
                level - request_level,
                request_level,
                curve,
                *scores,
                effect,
                effect * level,
            ],
            1,
        )
        observed = ~np.isnan(labels)
        errors, slopes = np.nan_to_num(labels - logged[:, k]), _slope(logged[:, k], is_amount)
        rows = by_group[observed[by_group]]
        for group, part in enumerate(np.split(rows, np.searchsorted(groups[rows], np.arange(1, _GROUPS)))):
            right = np.column_stack([slopes[part, None] * x[part], errors[part]])
            totals["forecast regression"][k, group] = x[part].T @ right

        cover = observed * weights
        for ranker, (top, means) in enumerate(zip(tops, placed, strict=True)):
            rows = by_group[top[by_group]]
            mean, slope = means[rows, k], _slope(means[rows, k], is_amount)
            feedback = mean + cover[rows] * errors[rows]
            effect = _link(mean, is_amount) - level[rows]
            x_placed = np.column_stack([x[rows, :-2], effect, effect * level[rows]])
            gradient = slope[:, None] * x_placed - (cover * slopes)[rows, None] * x[rows]
            add = adder(np.arange(len(rows)), np.searchsorted(groups[rows], np.arange(_GROUPS)), len(rows))
            values = np.column_stack([np.ones(len(rows)), cover[rows], feedback, gradient])
            totals["forecast rankers"][k, :, ranker] = add @ values
            totals["forecast moved"][k] += (1, -1)[ranker] * cover[rows] @ (mean - logged[rows, k])
        changed = np.abs(tops[0] * placed[0][:, k] - tops[1] * placed[1][:, k])
        totals["forecast unshown"][k] = (1 - cover) @ changed
        totals["forecast variance"][k] = 0 if is_amount else np.square(cover * (tops[0] != tops[1])) @ slopes
    return totals


def summarise(measurements: Measurements) -> dict[str, Any]:
    """The entry `forecast`. Where the logs support no number, the numbers are None and `reason` says why."""
    tasks = enumerate(measurements.config.tasks.items())
    no_label = _NO_NUMBERS | {"reason": "no label"}
    return {
        "forecast": {
            name: estimate(measurements.totals, k) if task.label else no_label for k, (name, task) in tasks
        }
    }


def estimate(totals: Mapping, k: int) -> dict[str, Any]:
    """The forecast for task `k`, from the sums that `measure` gave."""
    result = dict(_NO_NUMBERS)
    if "forecast rankers" not in totals:
        return result | {"reason": "no heads"}
    if totals["forecast negatives"][k]:
        return result | {"reason": "negative feedback"}
    if totals["forecast positives"][k] < MIN_POSITIVES:
        return result | {"reason": "too few positives"}
    rankers, regression = totals["forecast rankers"][k], totals["forecast regression"][k]
    used = rankers[:, 0, _PLACES] > 0
    whole = rankers.sum(axis=0)
    result["unshown_share"] = np.clip(1 - whole[:, _COVERED] / whole[:, _PLACES], 0, 1).max()
    if result["unshown_share"] > MAX_UNSHOWN_SHARE:
        return result | {"reason": "mostly never shown"}
    if used.sum() < MIN_USERS:
        return result | {"reason": "too few users"}
    if not totals["forecast choices"]:
        return result | {"reason": "every item is in the top"}

    # The first row is the estimate from all the users, and each other row leaves out one group.
    rankers = np.concatenate([whole[None], whole - rankers[used]])
    regression = regression.sum(axis=0) - np.concatenate([0 * regression[:1], regression[used]])
    inverse = np.linalg.inv(regression[..., :-1] + np.eye(_TRAITS) / _PRIOR_SD**2)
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
    model, production = feedback[0] / whole[:, _PLACES]
    numbers = {"change": changes[0], "low": max(changes[0] - margin, -1), "high": changes[0] + margin}
    return result | numbers | {"production": production, "model": model, "reason": None}


def _places(requests: Requests, scores: np.ndarray) -> np.ndarray:
    """[M] each row's position from 1. Ties are broken by chance, in the same way for every ranker."""
    shuffled = ranks.shuffle(requests.offsets, requests.row_keys)
    places = np.empty(len(scores), np.int64)
    order = shuffled[ranks.argsort(requests.offsets, -scores[shuffled])]
    places[order] = np.arange(len(scores)) - requests.offsets[requests.segment_ids] + 1
    return places


def _standardised(requests: Requests, scores: np.ndarray) -> np.ndarray:
    """[M] scores in standard deviations from their request's mean; 0 where they are not finite."""
    scores = np.where(np.isfinite(scores), scores, np.nan)
    # Scaled first, so that the squares of very large or small scores stay finite and above 0.
    largest = np.fmax.reduceat(np.abs(scores), requests.offsets[:-1])[requests.segment_ids]
    scores = (scores / np.where(largest > 0, largest, 1))[:, None]
    centred = scores - requests.means(scores)[requests.segment_ids]
    return np.nan_to_num(centred / (np.sqrt(requests.means(centred**2))[requests.segment_ids] + 1e-6))[:, 0]


def _inverse_propensities(requests: Requests) -> np.ndarray:
    if not (column := requests.config.data.propensity):
        return np.ones(requests.table.num_rows)
    return 1 / np.maximum(np.nan_to_num(requests.numbers(column), nan=1), _MIN_PROPENSITY)


def _slope(means: np.ndarray, is_amount: bool) -> np.ndarray:
    """The derivative of the expected feedback by its logit, or by its logarithm for an amount."""
    return np.maximum(means if is_amount else means * (1 - means), 1e-9)


def _link(means: np.ndarray, is_amount: bool) -> np.ndarray:
    return np.log(np.maximum(means, 1e-6) / (1 if is_amount else np.maximum(1 - means, 1e-6)))
