import hypothesis
import numpy as np
from hypothesis import strategies as st
from scipy import optimize, sparse, special

from drem_tf.feedback import newton
from drem_tf.feedback.newton import Gaussian, Point, Rows


def problem(seed, count=300, twin=0.0):
    random = np.random.default_rng(seed)
    dense = (random.normal(size=(count, 3)) + random.normal(size=(count, 1))).astype(np.float32)
    lookups = sparse.csr_array(np.eye(5, dtype=np.float32)[random.integers(5, size=count)])
    targets = random.random((count, 2)) < special.expit(dense @ random.normal(size=(3, 2)))
    weights = random.random((count, 2), np.float32)
    rows = Rows(dense, lookups, targets.astype(np.float32), weights, np.full((count, 3), twin, np.float32))
    mean = Point(np.zeros((3, 2)), np.zeros((5, 2), np.float32))
    return rows, Gaussian(mean, np.tile(np.eye(3) + 0.3, (2, 1, 1)), np.full((5, 2), 2, np.float32))


def solved(rows, prior, signs):
    point = prior.mean
    for _ in range(12):
        point = newton.step([rows], prior, signs, point).posterior.mean
    return point


def plain_optimum(rows, prior, k, signs, draws):
    """By a general optimiser, with the twin as `draws` [D, M, 3] of noise."""

    def objective(x):
        logits = (rows.dense + draws) @ x[:3] + rows.lookups @ x[3:]
        loss = (np.logaddexp(0, logits) - rows.targets[:, k] * logits).mean(axis=0) @ rows.weights[:, k]
        return loss + x[:3] @ prior.dense_precision[k] @ x[:3] / 2 + x[3:] @ x[3:]

    bounds = [{1: (0, None), -1: (None, 0), 0: (None, None)}[sign] for sign in [*signs[:, k], *[0] * 5]]
    return optimize.minimize(objective, np.zeros(8), bounds=bounds, tol=1e-12).x


@hypothesis.settings(max_examples=10)
@hypothesis.given(st.integers(0, 1000), st.lists(st.sampled_from([-1, 0, 1]), min_size=6, max_size=6))
def test_it_finds_the_optimum_that_a_general_optimiser_finds(seed, signs):
    (rows, prior), signs = problem(seed), np.reshape(signs, (3, 2))
    found = np.vstack(solved(rows, prior, signs))
    for k in range(2):
        np.testing.assert_allclose(
            found[:, k], plain_optimum(rows, prior, k, signs, np.zeros((1, 1, 1))), atol=5e-3
        )


def test_the_twin_without_draws_is_near_the_twin_with_them():
    (rows, prior), signs = problem(0, twin=0.15), np.zeros((3, 2))
    draws = np.sqrt(0.15) * np.random.default_rng(1).normal(size=(40, 300, 3))
    drawn = plain_optimum(rows, prior, 0, signs, np.concatenate([draws, -draws]))[:3]
    found, without = (solved(r, prior, signs).dense[:, 0] for r in (rows, problem(0)[0]))
    assert np.abs(found - drawn).max() < np.abs(without - drawn).max() / 2
