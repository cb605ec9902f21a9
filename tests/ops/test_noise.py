import numpy as np
import pytest
import tensorflow as tf

from drem_tf import ops
from tests.ops.modes import compiled, every_mode

SEED = np.int32([3, 4])


def test_the_twin_has_the_variance_and_correlation_asked_for():
    correlation = np.float32([[1, 0.6, 1], [0.6, 1, 0.6], [1, 0.6, 1]])
    variance = np.float32([0.09, 0.25, 1])
    noise = ops.perturb(tf.zeros([200, 200, 3]), variance, SEED, correlation).numpy().reshape(-1, 3)
    np.testing.assert_allclose(noise.var(0), variance, rtol=0.03)
    np.testing.assert_allclose(np.corrcoef(noise.T), correlation, atol=0.02)


@every_mode
def test_a_seed_gives_the_same_twin_in_every_mode(mode):
    logits = np.float32([[[0, 1], [np.nan, 2], [3, 4]]])
    twin = compiled(lambda z, seed: ops.perturb(z, [0.5, 0], seed[0], np.eye(2)), mode, logits, SEED[None])(
        logits, SEED[None]
    ).numpy()
    np.testing.assert_allclose(twin, ops.perturb(logits, [0.5, 0], SEED), atol=1e-5)
    assert (twin == logits).tolist() == [[[False, True]] * 3]
    assert np.isnan(twin).sum() == 1


def test_flip_probability_is_the_rate_at_which_twins_reverse_a_pair():
    logits, variance = np.float32([[[0.4], [0.0]]]), np.float32([[[0.1], [0.3]]])
    twins = ops.perturb(np.repeat(logits, 50_000, 0), variance, SEED).numpy()
    flips = ops.flip_probability(logits, variance)[0, :, :, 0]
    rate = np.mean(twins[:, 0] < twins[:, 1])
    np.testing.assert_allclose(flips, [[0.5, rate], [rate, 0.5]], atol=0.005)


@pytest.mark.parametrize("convert", [ops.to_logits, ops.from_logits])
@pytest.mark.parametrize("kind", ["probability", "amount", "logit"])
def test_padding_stays_nan_through_a_change_of_scale_under_xla(convert, kind):
    random = np.random.default_rng(0)
    values, mask = random.random((128, 16, 7), np.float32), random.random((128, 16)) < 0.7
    missing = tf.function(lambda v, m: tf.math.is_nan(convert(ops.masked(v, m), kind)), jit_compile=True)
    np.testing.assert_array_equal(missing(values, mask), np.repeat(~mask[..., None], 7, -1))
