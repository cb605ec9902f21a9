"""The papers' formulas pair by pair in float64, and awkward batches to try them on."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import special


class Batch(NamedTuple):
    scores: np.ndarray
    logits: np.ndarray
    mask: np.ndarray
    variance: np.ndarray
    task_weights: np.ndarray
    item_weights: np.ndarray


def batch(seed, requests=3, slots=6, tasks=3):
    """Has padding, tied scores and logits, missing logits and per-item variances, some of them 0."""
    rng = np.random.default_rng(seed)
    shape = (requests, slots, tasks)
    mask = np.arange(slots) < np.append(slots, rng.integers(0, slots + 1, requests - 1))[:, None]
    logits = np.round(rng.normal(size=shape) * 3) / 3
    logits[~mask[..., None] | (rng.random(shape) < 0.1)] = np.nan
    return Batch(
        scores=np.float32(np.round(rng.normal(size=shape[:2]) * 4) / 2),
        logits=np.float32(logits),
        mask=mask,
        variance=np.float32(rng.random(shape) * (rng.random(shape) < 0.7)),
        task_weights=np.float32(rng.random((requests, tasks)) + 0.1),
        item_weights=np.float32(rng.integers(0, 4, shape[:2])),
    )


def plain(a, b):
    return np.logaddexp(0, b - a)


def flip(z, v, i, j):
    return special.ndtr(-(z[i] - z[j]) / np.sqrt(v[i] + v[j])) if v[i] + v[j] else 0.0


def mean_over_pairs(term, logits, task_weights=None, item_weights=None):
    """[B] the mean of term(b, k, i, j) over each task's pairs, then over tasks."""
    requests, slots, tasks = logits.shape
    item_weights = np.ones((requests, slots)) if item_weights is None else item_weights
    means = np.zeros((requests, tasks))
    for b, k in np.ndindex(requests, tasks):
        pairs = [
            (i, j) for i, j in itertools.permutations(range(slots), 2) if logits[b, i, k] > logits[b, j, k]
        ]
        weights = [item_weights[b, i] * item_weights[b, j] for i, j in pairs]
        if sum(weights):
            means[b, k] = np.average([term(b, k, i, j) for i, j in pairs], weights=weights)
    return np.average(
        means, axis=1, weights=np.broadcast_to(1 if task_weights is None else task_weights, means.shape)
    )


def robust(scores, logits, variance, max_flip, *weights):
    def term(b, k, i, j):
        e, s = min(flip(logits[b, :, k], variance[b, :, k], i, j), max_flip), np.float64(scores[b])
        return ((1 - e) * plain(s[i], s[j]) - e * plain(s[j], s[i])) / (1 - 2 * e)

    return mean_over_pairs(term, logits, *weights)


def soft(scores, logits, variance, *weights):
    def term(b, k, i, j):
        e, s = flip(logits[b, :, k], variance[b, :, k], i, j), np.float64(scores[b])
        return (1 - e) * plain(s[i], s[j]) + e * plain(s[j], s[i])

    return mean_over_pairs(term, logits, *weights)


def consistency(scores, twin_scores, logits, twin_logits, *weights):
    def term(b, k, i, j):
        kept = twin_logits[b, i, k] > twin_logits[b, j, k]
        t, s = (1 + np.sign(scores[b, i] - scores[b, j])) / 2, np.float64(twin_scores[b])
        return kept * (t * plain(s[i], s[j]) + (1 - t) * plain(s[j], s[i]))

    return mean_over_pairs(term, logits, *weights)


def gradient(loss, scores, step=1e-4):
    """[B, N] central differences of `loss`, which maps scores to [B]."""
    steps = step * np.eye(scores.shape[1])
    return np.stack([(loss(scores + d) - loss(scores - d)) / (2 * step) for d in steps], -1)
