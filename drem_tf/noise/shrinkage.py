"""Bayesian averaging over noise models from plain to rich, so that thin feedback gets a plain answer.

The plainest has one variance for the task and noise independent of other tasks'. Richer ones let the
variance trend or wander with the logit, differ by segment, and covary with other tasks' noise. Each is a
Gaussian prior, and is weighted by how well it explains the feedback.
"""

import itertools

import numpy as np
from scipy import linalg, special

from drem_tf.noise.pairs import Likelihood
from drem_tf.noise.stein import Design

# What is believed before any feedback: the mean variance, as a share of the task's spread.
USUAL_SHARE = 0.2
SHARE_DOUBT = 0.3

# Each choice is a size and its prior probability. Trends are the change in the log of the variance per
# standard deviation of the logit. The other sizes are standard deviations, as shares of the spread.
_TRENDS = {0.0: 0.6} | {
    sign * step / 8: 0.0645 * 0.7 ** (step - 1) for step in range(1, 9) for sign in (-1, 1)
}
_WANDERS = {0.0: 0.75, 0.04: 0.15, 0.15: 0.1}
_OUTLIERS = {0.0: 0.8, 1.0: 0.2}
_SEGMENT_GAPS = {0.01: 0.4, 0.05: 0.3, 0.25: 0.3}
_COVARIANCES = {0.0: 0.4, 0.015: 0.15, 0.04: 0.15, 0.1: 0.15, 0.3: 0.15}
_DRAWS = 4000


class Posterior:
    """Belief about x = (the parameters of `design`, then free coefficients of size `free_scales`)."""

    def __init__(
        self, design: Design, shares: np.ndarray, likelihood: Likelihood, free_scales: np.ndarray
    ) -> None:
        means, roots, log_priors = _priors(design, shares, free_scales)
        # With x = mean + root . e and e standard normal, each model is a ridge regression in e.
        transposed = roots.transpose(0, 2, 1)
        pulls = transposed @ (likelihood.pull - means @ likelihood.curvature)[:, :, None]
        precisions = np.eye(roots.shape[2]) + transposed @ likelihood.curvature @ roots
        self._factors, self._roots = np.linalg.cholesky(precisions), roots
        fits = np.linalg.solve(precisions, pulls)
        self._means = means + (roots @ fits)[:, :, 0]
        at_prior_mean = np.sum(means * (likelihood.pull - means @ likelihood.curvature / 2), axis=1)
        complexity = np.log(np.diagonal(self._factors, axis1=1, axis2=2)).sum(axis=1)
        log_weights = log_priors + at_prior_mean + np.sum(pulls * fits, axis=(1, 2)) / 2 - complexity
        self._log_weights = log_weights.reshape(len(_COVARIANCES), -1)

    @property
    def covariance_support(self) -> np.ndarray:
        """The log-likelihood of each size of covariance. Tasks share an upstream, so they pool it."""
        return special.logsumexp(self._log_weights, axis=1)

    def _weights(self, support: np.ndarray) -> np.ndarray:
        sizes = special.softmax(support + np.log(list(_COVARIANCES.values())))
        return (sizes[:, None] * special.softmax(self._log_weights, axis=1)).ravel()

    def mean(self, support: np.ndarray) -> np.ndarray:
        return self._weights(support) @ self._means

    def draws(self, support: np.ndarray) -> np.ndarray:
        """[draws, parameters], the same for the same evidence."""
        models = np.searchsorted(
            np.cumsum(self._weights(support)), (np.arange(_DRAWS // 2) + 0.5) * 2 / _DRAWS
        )
        normal = np.random.default_rng(0).standard_normal((len(models), self._roots.shape[2]))
        steps = np.empty((len(models), self._roots.shape[1]))
        for model in np.unique(models):
            spread = linalg.solve_triangular(self._factors[model], self._roots[model].T, lower=True)
            steps[models == model] = normal[models == model] @ spread
        return np.concatenate([self._means[models] + steps, self._means[models] - steps])


def _priors(
    design: Design, shares: np.ndarray, free_scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every model's mean, a root of its covariance, and its log-probability, by size of covariance."""
    spread, knots = design.covariance[0, 0], len(design.knots)
    segments, others = len(design.segment_columns), len(design.other_spreads)
    # Wandering, outliers and segments move variance about, and leave its mean as it is.
    varying = linalg.block_diag(np.tril(np.ones((knots, knots)))[:, 1:], np.eye(1 + segments))
    varying[:knots] -= shares @ varying
    # Other tasks' noise covaries with this one's partly alike, and partly each in its own way.
    crossed = np.sqrt(spread * design.other_spreads / 2)[:, None] * np.c_[np.ones(others), np.eye(others)]
    base = linalg.block_diag(np.c_[np.zeros(len(shares)), spread * varying], crossed, np.diag(free_scales))
    widths = [1, knots - 1, 1, segments, others + 1, len(free_scales)]

    choices = _COVARIANCES, _TRENDS, _WANDERS, _OUTLIERS, _SEGMENT_GAPS if segments else {0.0: 1.0}
    covariance, trend, wander, outlier, gap = np.array(list(itertools.product(*choices))).T
    chances = np.array(list(itertools.product(*(choice.values() for choice in choices[1:]))))
    sizes = np.stack([0 * gap, wander, outlier, gap, covariance, np.ones_like(gap)], -1)
    roots = base * np.repeat(sizes, widths, axis=1)[:, None, :]
    shapes = np.exp(np.outer(trend, design.standard_knots))
    roots[:, :knots, 0] = SHARE_DOUBT * spread * shapes / (shapes @ shares[:knots])[:, None]
    log_priors = np.tile(np.log(chances).sum(axis=1), len(_COVARIANCES))
    return roots[:, :, 0] * USUAL_SHARE / SHARE_DOUBT, roots, log_priors
