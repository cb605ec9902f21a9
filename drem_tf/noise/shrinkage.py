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
_BLOCK = 50


class Posterior:
    """Belief about x = (the parameters of `design`, then free coefficients of size `free_scales`)."""

    def __init__(
        self, design: Design, shares: np.ndarray, likelihood: Likelihood, free_scales: np.ndarray
    ) -> None:
        self._priors, self._likelihood = _Priors(design, shares, free_scales), likelihood
        # With many tasks or segments, the matrices of all the models would take gigabytes.
        models = np.arange(len(self._priors.log_chances))
        blocks = [self._regress(block)[:2] for block in np.array_split(models, len(models) // _BLOCK)]
        self._means, evidence = map(np.concatenate, zip(*blocks, strict=True))
        self._log_weights = (self._priors.log_chances + evidence).reshape(len(_COVARIANCES), -1)

    def _regress(self, models: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each model's mean of x and log-likelihood, and the Cholesky factor of the precision of its e.

        With x = mean + root . e and e standard normal, each model is a ridge regression in e.
        """
        likelihood, roots = self._likelihood, self._priors.roots(models)
        means, transposed = roots[:, :, 0] * USUAL_SHARE / SHARE_DOUBT, roots.transpose(0, 2, 1)
        pulls = transposed @ (likelihood.pull - means @ likelihood.curvature)[:, :, None]
        precisions = np.eye(roots.shape[2]) + transposed @ likelihood.curvature @ roots
        factors, fits = np.linalg.cholesky(precisions), np.linalg.solve(precisions, pulls)
        at_prior_mean = np.sum(means * (likelihood.pull - means @ likelihood.curvature / 2), axis=1)
        complexity = np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        evidence = at_prior_mean + np.sum(pulls * fits, axis=(1, 2)) / 2 - complexity
        return means + (roots @ fits)[:, :, 0], evidence, factors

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
        parameters, sources = self._priors.base.shape
        normal = np.random.default_rng(0).standard_normal((len(models), sources))
        steps = np.empty((len(models), parameters))
        for model in np.unique(models)[:, None]:
            [factor], [root] = self._regress(model)[2], self._priors.roots(model)
            steps[models == model] = normal[models == model] @ linalg.solve_triangular(
                factor, root.T, lower=True
            )
        return np.concatenate([self._means[models] + steps, self._means[models] - steps])


class _Priors:
    """Every model, by size of covariance."""

    def __init__(self, design: Design, shares: np.ndarray, free_scales: np.ndarray) -> None:
        spread, knots = design.covariance[0, 0], len(design.knots)
        segments, others = len(design.segment_columns), len(design.other_spreads)
        # Wandering, outliers and segments move variance about, and leave its mean as it is.
        varying = linalg.block_diag(np.tril(np.ones((knots, knots)))[:, 1:], np.eye(1 + segments))
        varying[:knots] -= shares @ varying
        # Other tasks' noise covaries with this one's partly alike, and partly each in its own way.
        crossed = np.sqrt(spread * design.other_spreads / 2)[:, None] * np.c_[np.ones(others), np.eye(others)]
        self.base = linalg.block_diag(
            np.c_[np.zeros(len(shares)), spread * varying], crossed, np.diag(free_scales)
        )
        widths = [1, knots - 1, 1, segments, others + 1, len(free_scales)]

        choices = _COVARIANCES, _TRENDS, _WANDERS, _OUTLIERS, _SEGMENT_GAPS if segments else {0.0: 1.0}
        covariance, trend, wander, outlier, gap = np.array(list(itertools.product(*choices))).T
        chances = np.array(list(itertools.product(*(choice.values() for choice in choices[1:]))))
        sizes = np.stack([0 * gap, wander, outlier, gap, covariance, np.ones_like(gap)], -1)
        self._scales = np.repeat(sizes, widths, axis=1)
        shapes = np.exp(np.outer(trend, design.standard_knots))
        self._levels = SHARE_DOUBT * spread * shapes / (shapes @ shares[:knots])[:, None]
        self.log_chances = np.tile(np.log(chances).sum(axis=1), len(_COVARIANCES))

    def roots(self, models: np.ndarray) -> np.ndarray:
        """A root of each model's covariance. Its first column is the shape of the model's mean."""
        roots = self.base * self._scales[models, None, :]
        roots[:, : self._levels.shape[1], 0] = self._levels[models]
        return roots
