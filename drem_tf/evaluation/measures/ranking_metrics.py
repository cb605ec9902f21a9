"""NDCG, hit rate and reciprocal rank of each request's shown items. Ties get the mean over their orders."""

from collections.abc import Mapping

import numpy as np

from drem_tf.config import Config
from drem_tf.data.requests import to_segment_ids
from drem_tf.evaluation import names, ranks
from drem_tf.evaluation.accumulator import Sums, metric_sums
from drem_tf.evaluation.position_bias import Feedback

# A request's weight is a product over its rows, which in a long list could otherwise outweigh all the others.
_MAX_LOG_WEIGHT = 3.0


def cutoff(config: Config) -> int:
    """The k of NDCG and hit rate. They rank the shown items only, where at `top_k` every scorer would hit."""
    return (config.evaluation.top_k + 1) // 2


def sums(feedback: Feedback, scores: Mapping[str, np.ndarray], config: Config) -> Sums:
    """`measure` for each scorer's [M] scores, as entries of `Measurements.users`."""
    shown = np.stack([column[feedback.rows] for column in scores.values()], 1)
    metrics, weights = measure(feedback, shown, cutoff(config))
    found: Sums = {}
    for name, values in metrics.items():
        found |= metric_sums(name, scores, values * weights[:, None], weights, np.sign(weights))
    return found


def measure(feedback: Feedback, scores: np.ndarray, k: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The metrics at the cut-off `k` for `scores` [N, S] of the shown rows.

    A task to avoid is read from the bottom of the list, so that higher is better for it too.

    Returns:
        Each metric's values [R, S, K], and each request's weight [R, K]: the likelihood ratio of all its
        labels, which corrects for position, or 0 if it has no positive.
    """
    count, tasks = len(feedback.offsets) - 1, len(feedback.directions)
    values = np.zeros((3, count, scores.shape[1], tasks), np.float32)
    weights, segment_ids = np.zeros((count, tasks), np.float32), to_segment_ids(feedback.offsets)
    ranked = None
    for task, direction in enumerate(feedback.directions):
        labels = feedback.labels[:, task] * direction
        if not (labels > 0).any():
            continue
        known = ~np.isnan(labels)
        sizes = np.bincount(segment_ids[known], minlength=count)
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        # Tasks are mostly labelled on the same rows, and then share one sort.
        if ranked is None or not np.array_equal(known, ranked):
            ranked, places = known, [ranks.above_and_tied(offsets, column[known]) for column in scores.T]
        positives = np.flatnonzero(labels[known] > 0)
        gains, requests = labels[known][positives], segment_ids[known][positives]
        starts = np.searchsorted(requests, np.arange(count + 1))
        ideal = _dcg(gains, requests, *ranks.above_and_tied(starts, gains), k, count)
        found = np.flatnonzero(ideal)
        for s, (above, tied) in enumerate(places):
            above, tied = above[positives], tied[positives]
            above = above if direction > 0 else sizes[requests] - above - tied
            values[0, found, s, task] = _dcg(gains, requests, above, tied, k, count)[found] / ideal[found]
            values[1:, found, s, task] = _first_positive(starts[found], above, tied, k)
        logs: np.ndarray = np.zeros(count)
        if feedback.weights is not None:
            logs = np.bincount(segment_ids[known], np.log(feedback.weights[known, task]), count)
        weights[found, task] = np.exp(np.minimum(logs[found], _MAX_LOG_WEIGHT))
    return dict(zip(names.RANKING_METRICS, values, strict=True)), weights


def _dcg(
    gains: np.ndarray, requests: np.ndarray, above: np.ndarray, tied: np.ndarray, k: int, count: int
) -> np.ndarray:
    """[count] the sums of gain / log2(1 + rank) down to rank k. Tied rows share their ranks' discounts."""
    last = min(k, (above + tied).max())
    discounts = np.concatenate([[0], np.cumsum(1 / np.log2(np.arange(last) + 2))])
    mean_discounts = (discounts[np.minimum(above + tied, last)] - discounts[np.minimum(above, last)]) / tied
    return np.bincount(requests, gains * mean_discounts, count)


def _first_positive(starts: np.ndarray, above: np.ndarray, tied: np.ndarray, k: int) -> np.ndarray:
    """[2, requests] the hit rate and the reciprocal rank, from the positives, which begin at `starts`."""
    best = np.minimum.reduceat(above, starts)
    is_best = above == np.repeat(best, np.diff(starts, append=len(above)))
    positives, left = np.add.reduceat(is_best, starts), np.maximum.reduceat(tied * is_best, starts)
    # The items tied with the best positive are drawn one by one, without replacement.
    values, none_yet = np.zeros((2, len(starts))), np.ones(len(starts))
    active, drawn = np.arange(len(starts)), 0
    while len(active):
        chance = none_yet[active] * positives[active] / (left[active] - drawn)
        drawn += 1
        rank = best[active] + drawn
        values[:, active] += chance * np.stack([rank <= k, 1 / rank])
        none_yet[active] -= chance
        active = active[left[active] - drawn >= positives[active]]
    return values
