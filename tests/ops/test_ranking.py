import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from sklearn import metrics

from drem_tf import ops
from drem_tf.data import scales
from tests.ops import literal
from tests.ops.modes import compiled, every_mode


def each_list(function, scores, labels):
    """[B, K] `function` of the labelled items' scores and labels."""
    result = np.full((len(labels), labels.shape[-1]), np.nan)
    for b, k in np.ndindex(result.shape):
        known = ~np.isnan(labels[b, :, k])
        result[b, k] = function(scores[b, known], labels[b, known, k])
    return result


def over_tied_orders(measure):
    def mean(scores, labels):
        if not (labels > 0).any():
            return np.nan
        orders = [
            list(o) for o in itertools.permutations(range(len(scores))) if all(np.diff(scores[list(o)]) <= 0)
        ]
        return np.mean([measure(1 + np.argmax(labels[order] > 0)) for order in orders])

    return mean


def sklearn_ndcg(scores, labels):
    if not (labels > 0).any():
        return np.nan
    return metrics.ndcg_score([np.maximum(labels, 0)], [scores], k=3) if len(labels) > 1 else 1


MEASURES = {
    "ndcg": (lambda s, y: ops.ndcg(s, y, 3), sklearn_ndcg),
    "hit_rate": (lambda s, y: ops.hit_rate(s, y, 2), over_tied_orders(lambda rank: rank <= 2)),
    "reciprocal_rank": (ops.reciprocal_rank, over_tied_orders(lambda rank: 1 / rank)),
    "pairs": (lambda s, y: ops.pair_counts(s, y)[1], lambda s, y: (y[:, None] > y).sum()),
    "right": (
        lambda s, y: ops.pair_counts(s, y)[0],
        lambda s, y: ((y[:, None] > y) * (1 + np.sign(s[:, None] - s)) / 2).sum(),
    ),
}


@every_mode
@pytest.mark.parametrize("name", MEASURES)
def test_measures_match_plain_versions(name, mode):
    fast, slow = MEASURES[name]
    b = literal.batch(2, requests=12, slots=5)
    scores = np.round(b.scores / 2)
    result = compiled(fast, mode, scores, b.logits)(scores, b.logits)
    np.testing.assert_allclose(result, each_list(slow, scores, b.logits), atol=1e-6)


@pytest.mark.parametrize("compile", [False, True])
def test_the_top_of_long_lists_with_ties_and_gaps_matches_plain_versions(compile):
    b = literal.batch(6, requests=6, slots=40)
    scores = np.round(b.scores * 2)
    ndcg, top = tf.function(lambda s, y, m: (ops.ndcg(s, y, 3), ops.in_top_k(s, m, 3)), jit_compile=compile)(
        scores, b.logits, b.mask
    )
    np.testing.assert_allclose(ndcg, each_list(sklearn_ndcg, scores, b.logits), atol=1e-6)
    above, tied = (
        ((f(scores[:, None], scores[..., None])) & b.mask[:, None]).sum(-1) for f in (np.greater, np.equal)
    )
    np.testing.assert_allclose(top, b.mask * np.clip((3 - above) / np.maximum(tied, 1), 0, 1), atol=1e-6)


@every_mode
@pytest.mark.parametrize("slots", [1, 9, 300])
def test_ranks_average_ties_and_skip_what_is_missing(mode, slots):
    logits = literal.batch(3, slots=slots).logits
    expected = stats.rankdata(-logits, axis=1, nan_policy="omit") / (~np.isnan(logits)).sum(1, keepdims=True)
    np.testing.assert_allclose(compiled(ops.ranks, mode, logits)(logits), np.nan_to_num(expected), atol=1e-6)


@every_mode
def test_top_k_overlap_gives_tied_scores_their_chance(mode):
    a = np.float32([[4, 3, 2, 1, 9], [0, 0, 0, 0, 0], [1, 2, 3, 4, 5], [1, 2, 3, 4, 5]])
    b = np.float32([[4, 1, 2, 3, 9], [0, 0, 0, 0, 0], [5, 4, 3, 2, 1], [1, 2, 3, 4, 5]])
    mask = np.arange(5) < np.array([[4], [5], [1], [0]])
    overlap = compiled(lambda *x: ops.top_k_overlap(*x, 2), mode, a, b, mask)(a, b, mask)
    np.testing.assert_allclose(overlap, [0.5, 0.4, 1, np.nan], atol=1e-6)


@every_mode
@pytest.mark.parametrize("kind", ["probability", "logit", "amount"])
def test_logits_are_those_of_the_data_package(kind, mode):
    values = np.float32([[0, 1e-9, 0.001, 0.5, 0.999999, 1, np.nan]])
    logits = compiled(lambda x: ops.to_logits(x, kind), mode, values)(values).numpy()
    np.testing.assert_allclose(logits, scales.to_logits(values, kind), rtol=1e-6)
    np.testing.assert_allclose(ops.from_logits(logits, kind), scales.from_logits(logits, kind), rtol=1e-5)


def test_pair_counts_of_several_rankers_are_those_of_each():
    b = literal.batch(4)
    rankers = [b.scores, -b.scores, b.scores * 0]
    right, pairs = ops.pair_counts(np.stack(rankers, -1), b.logits, b.item_weights)
    each = [ops.pair_counts(scores, b.logits, b.item_weights)[0] for scores in rankers]
    np.testing.assert_array_equal(right, np.stack(each, 1))
    np.testing.assert_array_equal(right[:, 2], pairs / 2)
