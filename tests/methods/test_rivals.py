"""Each rival method against its formula, written pair by pair."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from drem_tf import catalog
from drem_tf.methods import Lists

N, K, VARIANCE = 5, 2, 0.3
SEED = tf.constant([0, 1])
seeded = given(st.integers(0, 10_000))
few = settings(max_examples=5)


def softplus(x):
    return np.logaddexp(0, x)


def draw(seed):
    """One request's logits (with ties), scores and raw variances."""
    random = np.random.default_rng(seed)
    return random.normal(size=(N, K)).round(1), random.normal(size=N), random.normal(size=N)


def padded(values, fill):
    return tf.constant(np.concatenate([values, np.full((2, *values.shape[1:]), fill)])[None], tf.float32)


def loss_of(name, z, score, **options):
    lists = Lists(padded(z, 0.0), tf.sequence_mask([N], N + 2), tf.fill([1, N + 2, K], VARIANCE), tf.ones(K))
    method = catalog.create(catalog.METHODS, name, **options)
    return float(method.loss(lists, method.prepare(lists), score, SEED)[0])


def fixed(scores, **others):
    outputs = {name: padded(values, 7.0) for name, values in {"scores": scores, **others}.items()}
    return lambda logits: outputs


def over_pairs(z, term):
    pairs = list(itertools.permutations(range(N), 2))
    return np.mean([np.mean([term(i, j, k) for i, j in pairs if z[i, k] > z[j, k]]) for k in range(K)])


@few
@seeded
@pytest.mark.parametrize("name", ["uame", "uame_no_regulariser", "uame_no_weights", "uame_drem"])
def test_uame_and_its_ablations(name, seed):
    z, mean, raw = draw(seed)
    v, pairs = softplus(raw), list(itertools.permutations(range(N), 2))
    u = [v[i] + v[j] for i, j in pairs]

    def term(i, j, k):
        weight = 1 if name == "uame_no_weights" else 2 * (v[i] + v[j] - min(u)) / np.ptp(u)
        margin = (mean[i] - mean[j]) / np.sqrt(v[i] + v[j])
        if name != "uame_drem":
            return -weight * stats.norm.logcdf(margin)
        e, margin = (
            min(stats.norm.cdf((z[j, k] - z[i, k]) / np.sqrt(2 * VARIANCE)), 0.4),
            5 * np.tanh(margin / 5),
        )
        return -weight * ((1 - e) * stats.norm.logcdf(margin) - e * stats.norm.logcdf(-margin)) / (1 - 2 * e)

    expected = over_pairs(z, term) + (name != "uame_no_regulariser") * 0.02 * np.log1p(u).mean()
    score = fixed(mean, variance=raw[:, None])
    found = loss_of(name, z, score, consistency_weight=0.0, conflict_weight=0.0)
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_uame_asks_for_more_variance_where_tasks_conflict():
    z = np.array([[4, 0], [3, 4], [2, 3], [1, 2], [0, 1]], float)

    def conflict_term(raw):
        score = fixed(np.zeros(N), variance=np.array(raw, float)[:, None])
        return loss_of("uame", z, score) - loss_of("uame_no_conflict", z, score)

    assert conflict_term([2, 0, 0, 0, 0]) == pytest.approx(
        0.1 * softplus(softplus(0) - softplus(2)), rel=1e-3
    )
    assert conflict_term([0, 2, 2, 2, 2]) > conflict_term([2, 0, 0, 0, 0])


@few
@seeded
@pytest.mark.parametrize(
    ("name", "threat"), [("ssm", lambda d: np.exp(d / 0.2)), ("psl", lambda d: (1 + d) ** 5)]
)
def test_softmax_losses(name, threat, seed):
    z, s, _ = draw(seed)
    t = np.tanh(s)
    per_task = [
        np.mean([np.log1p(threat((t[c < c[i]] - t[i]) / 2).sum()) for i in range(N) if (c < c[i]).any()])
        for c in z.T
    ]
    assert loss_of(name, z, fixed(s)) == pytest.approx(np.mean(per_task), rel=1e-4)


@few
@seeded
def test_loss_weighting_stresses_hard_pairs(seed):
    z, s, _ = draw(seed)
    t = 5 * np.tanh(s / 5)
    losses = softplus(t[None] - t[:, None])
    mean = np.mean(np.concatenate([losses[c[:, None] > c] for c in z.T]))
    expected = over_pairs(z, lambda i, j, k: losses[i, j] * min(losses[i, j] / mean, 5))
    assert loss_of("loss_weighted", z, fixed(s)) == pytest.approx(expected, rel=1e-4)


@few
@seeded
def test_urem(seed):
    z, s, error = draw(seed)
    agreement = over_pairs(z, lambda i, j, k: np.tanh(z[i, k] - z[j, k]) * np.tanh(s[i] - s[j]))
    outputs = fixed(s, rebuilt=z + error[:, None])(None) | {"standardised": padded(z, np.nan)}
    assert loss_of("urem", z, lambda _: outputs) == pytest.approx(
        0.1 * np.mean(error**2) - agreement, abs=1e-5
    )


@few
@seeded
def test_rank_dist_and_eb_rank_serve_their_own_scores(seed):
    _, mean, raw = draw(seed)
    v, outputs, mask = softplus(raw), fixed(mean, variance=raw[:, None])(None), tf.sequence_mask([N], N + 2)
    beaten = stats.norm.cdf((mean - mean[:, None]) / np.sqrt(v + v[:, None])) * (1 - np.eye(N))
    for name, expected in ("rank_dist", -1 - beaten.sum(1)), ("eb_rank", mean + 0.5 * np.sqrt(v)):
        served = catalog.create(catalog.METHODS, name).rank(outputs, mask)
        np.testing.assert_allclose(served[0, :N], expected, atol=1e-4)


def plain_loss(z, s):
    t = 5 * np.tanh(np.asarray(s) / 5)
    return over_pairs(z, lambda i, j, k: softplus(t[j] - t[i]))


def test_lspr_keeps_the_original_labels_on_its_noisy_copy():
    z, seen = draw(0)[0], []

    def score(logits, keep=None):
        seen.append((logits[0, :N].numpy(), keep))
        return {"scores": tf.reduce_sum(logits, -1)}

    loss = loss_of("lspr", z, score, deviation=2.0, dropout=0.5)
    copy, keep = seen[1]
    assert (copy - z).std() > 1
    assert np.mean(keep([100, 100]) == 0) == pytest.approx(0.5, abs=0.03)
    assert loss == pytest.approx(plain_loss(z, z.sum(1)) + 0.3 * plain_loss(z, copy.sum(1)), rel=1e-4)


def test_gauss_aug_trains_on_its_worst_draw():
    z, seen = draw(0)[0], []
    scale = tf.Variable(1.0)

    def score(logits, shift=0.0):
        embeddings = scale * tf.where(tf.math.is_nan(logits), 0.0, logits)
        seen.append(tf.reduce_sum(embeddings + shift, -1))
        return {"scores": seen[-1], "task_embeddings": embeddings}

    loss = loss_of("gauss_aug", z, score, deviation=0.5)
    draws = [plain_loss(z, scores[:N]) for scores in seen[1]]
    assert len(set(draws)) == 4
    assert np.mean(draws[2:]) > np.mean(draws[:2])
    assert loss == pytest.approx(plain_loss(z, z.sum(1)) + 0.5 * max(draws), rel=1e-4)


@pytest.mark.parametrize(
    "name",
    [name for name in catalog.OBJECTIVES if not catalog.create(catalog.OBJECTIVES, name).needs_network],
)
def test_an_item_of_weight_zero_is_absent(name):
    z, s, _ = draw(0)
    method, kept = catalog.create(catalog.METHODS, name), np.array([[1, 0, 1, 1, 0]], np.float32)
    lists = Lists(np.float32(z[None]), np.ones((1, N), bool), 0.0, tf.ones(K))
    weighted, masked = (
        method.loss(
            some, method.prepare(some), lambda z: {"scores": np.tile(np.float32(s), (len(z), 1))}, SEED
        )
        for some in (lists._replace(item_weights=kept), lists._replace(mask=kept > 0))
    )
    np.testing.assert_allclose(weighted, masked, rtol=1e-5)
