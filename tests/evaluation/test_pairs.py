import numpy as np
import pytest

from drem_tf.evaluation import pairs


def plain(scores, truth, weights):
    ordered = truth[:, None] > truth
    weighted = np.where(ordered, np.outer(weights, weights), 0)
    right = (scores[:, None] > scores) + (scores[:, None] == scores) / 2
    return (weighted * right).sum(), weighted.sum(), ordered.sum()


@pytest.mark.parametrize("seed", range(12))
def test_counts_on_long_requests_equal_those_of_every_pair(seed):
    random = np.random.default_rng(seed)
    offsets = np.cumsum([0, 0, 150, *random.integers(0, 90, 4), 1, 0])
    scores = random.choice([-np.inf, *range(20), np.inf], (offsets[-1], 4))
    values = [[0, 1, np.nan], [-1, 0], [np.nan], [0, 1, 2] if seed % 3 == 0 else [5]]
    truth = np.stack([random.choice(each, offsets[-1]) for each in values], 1).astype(np.float32)
    weights = random.uniform(0.2, 3, truth.shape).astype(np.float32) if seed % 2 else None
    right, total, number = pairs.count(offsets, scores, truth, weights)
    by_task = pairs.count_by_task(offsets, scores, truth, weights)
    np.testing.assert_allclose(by_task, np.einsum("rkk->rk", right), rtol=1e-4)
    for r, s, k in np.ndindex(right.shape):
        rows = slice(offsets[r], offsets[r + 1])
        own = np.ones(len(truth)) if weights is None else weights[:, k]
        expected = plain(scores[rows, s], truth[rows, k], own[rows])
        np.testing.assert_allclose([right[r, s, k], total[r, k], number[r, k]], expected, rtol=1e-4)
