"""The model average, against Gaussian conditioning on all the parameters at once."""

import types

import numpy as np
import pytest
from scipy import linalg, special, stats

from drem_tf.noise import shrinkage
from drem_tf.noise.pairs import Likelihood


def test_it_matches_a_plain_average_over_every_model():
    random, basis_means = np.random.default_rng(0), np.array([0.3, 0.7, 0.05])
    others, knots = np.array([0.5, 2.0]), np.array([-1.0, 1.0])
    features = types.SimpleNamespace(
        spread=1.5, other_spreads=others, knots=knots, standard_knots=knots, segment_columns=[]
    )
    observed, errors = random.normal(0.3, 0.2, 6), np.cov(random.normal(0, 0.2, (6, 30)))
    information = np.linalg.inv(errors)
    posterior = shrinkage.Posterior(
        features, basis_means, Likelihood(information, information @ observed), [1.0]
    )

    priors, means, variances, log_weights = shrinkage._Priors(features, basis_means), [], [], []
    crossed = np.sqrt(1.5 * np.outer(others, 1.5 * others)) * (1 + np.eye(2)) / 2
    for size, probability in shrinkage._COVARIANCES.items():
        for root, log_probability in zip(priors.roots(slice(None)), priors.log_probabilities, strict=True):
            mean = np.r_[root[:, 0] * 0.2 / 0.3, 0, 0, 0]
            prior = linalg.block_diag(root @ root.T, size**2 * crossed, 1)
            gain = prior @ np.linalg.inv(prior + errors)
            means.append(mean + gain @ (observed - mean))
            variances.append(np.diag(prior - gain @ prior))
            likelihood = stats.multivariate_normal.logpdf(observed, mean, prior + errors)
            log_weights.append(np.log(probability) + log_probability + likelihood)
    weights = special.softmax(log_weights)
    mean = weights @ means
    deviation = np.sqrt(weights @ (variances + (means - mean) ** 2))
    assert posterior.mean(posterior.log_evidence) == pytest.approx(mean)
    assert posterior.draws(posterior.log_evidence).std(axis=0) == pytest.approx(deviation[:3], rel=0.1)
