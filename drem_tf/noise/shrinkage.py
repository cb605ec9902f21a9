"""Bayesian model averaging over noise models from plain to rich, so that thin feedback gets a plain answer.

The plainest model has one variance for the task, and noise independent of other tasks'. Richer ones let the
variance trend with the logit or follow a random walk along it, rise on outliers, differ by segment, and
covary with other tasks' noise. Each is a Gaussian prior, weighted by its marginal likelihood.

The parameters are x = (a, n). The L weights a give the variances (`stein.NoiseParameters`). The nuisance n
holds the covariances with other tasks, then the free coefficients. The log-likelihood is g.x - x.H.x / 2.
For a prior x = m + R e with e standard normal, the posterior is a ridge regression in e:

    P = I + R' H R          b = R' (g - H m)          E[x] = m + R P^-1 b          Cov[x] = R P^-1 R'
    log marginal likelihood = g.m - m.H.m / 2 + b.P^-1.b / 2 - log det(P) / 2

The priors of a and n are independent, and n has only five. So n is integrated out first, once for each. The
hundreds of priors of a then cost the same however many tasks there are.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from drem_tf.noise.pairs import Likelihood
from drem_tf.noise.stein import TaskFeatures

# The prior of the mean variance, as a share of the task's spread. Its mean is about the middle of the shares
# measured on KuaiRand's seven tasks (6 to 27%), and its deviation leaves anything up to 80% plausible.
PRIOR_SHARE = 0.2
PRIOR_SHARE_DEVIATION = 0.3

# Each table maps a size to its prior probability. The plain choice has the most, so that a richer one wins
# only where the feedback asks for it, and the other sizes run from negligible to dominant.
# A trend is the change in log(variance) for each standard deviation of the logit. The 16 trends share 0.4,
# and each step is 0.7 times as likely as the last.
_TRENDS = {0.0: 0.6} | {
    sign * step / 8: 0.0645 * 0.7 ** (step - 1) for step in range(1, 9) for sign in (-1, 1)
}
# The other sizes are standard deviations, as shares of the spread: of a step between two knots, of what an
# outlier adds, of what a segment adds, and of a covariance.
_WALK_STEPS = {0.0: 0.75, 0.04: 0.15, 0.15: 0.1}
_OUTLIERS = {0.0: 0.8, 1.0: 0.2}
_SEGMENT_GAPS = {0.01: 0.4, 0.05: 0.3, 0.25: 0.3}
_COVARIANCES = {0.0: 0.4, 0.015: 0.15, 0.04: 0.15, 0.1: 0.15, 0.3: 0.15}
_DRAWS = 4000  # puts the ends of a 90% interval within about 2% of its half-width


class Posterior:
    """The posterior of x, given free coefficients whose priors have the deviations `free_scales`.

    The tasks share an upstream model, and so one size of covariance. The argument `evidence` is the log
    marginal likelihood of each size: the sum of `log_evidence` over all the tasks.
    """

    def __init__(
        self, features: TaskFeatures, basis_means: np.ndarray, likelihood: Likelihood, free_scales: np.ndarray
    ) -> None:
        self._priors = priors = _Priors(features, basis_means)
        # Half of the prior variance of the covariances is common to all the other tasks. With standard
        # normal e:  c_y = size sqrt(spread spread_y / 2) (e_0 + e_y).
        others, scales = len(features.other_spreads), np.sqrt(features.spread * features.other_spreads / 2)
        crossed = scales[:, None] * np.c_[np.ones(others), np.eye(others)]
        self._marginals = [
            _integrate_out(likelihood, linalg.block_diag(size * crossed, np.diag(free_scales)))
            for size in _COVARIANCES
        ]
        fits = [priors.regress(marginal.likelihood)[:2] for marginal in self._marginals]
        self._means, log_likelihoods = map(np.stack, zip(*fits, strict=True))  # [sizes, models, ...]
        constants = np.array([[marginal.constant] for marginal in self._marginals])
        self._log_weights = priors.log_probabilities + log_likelihoods + constants

    @property
    def log_evidence(self) -> np.ndarray:
        """[sizes] the log marginal likelihood of each size of covariance, from this task alone."""
        return special.logsumexp(self._log_weights, axis=1)

    def _weights(self, evidence: np.ndarray) -> np.ndarray:
        """[sizes, models] the posterior probability of each noise model."""
        sizes = special.softmax(evidence + np.log(list(_COVARIANCES.values())))
        return sizes[:, None] * special.softmax(self._log_weights, axis=1)

    def mean(self, evidence: np.ndarray) -> np.ndarray:
        """E[x], averaged over the models."""
        parts = []
        for weights, means, given in zip(self._weights(evidence), self._means, self._marginals, strict=True):
            a = weights @ means
            parts.append(np.concatenate([a, weights.sum() * given.intercept + given.slopes @ a]))
        return np.sum(parts, axis=0)

    def draws(self, evidence: np.ndarray) -> np.ndarray:
        """[draws, L] of a, in antithetic pairs. The same data always get the same draws."""
        weights, pairs = self._weights(evidence), _DRAWS // 2
        chosen = np.searchsorted(np.cumsum(weights), (np.arange(pairs) + 0.5) / pairs)
        sizes, models = np.unravel_index(chosen, weights.shape)
        steps = np.random.default_rng(0).standard_normal((pairs, self._means.shape[-1]))
        for size in np.unique(sizes):
            used = np.unique(models[sizes == size])
            factors = self._priors.regress(self._marginals[size].likelihood, used)[2]
            # With P = F F', the rows of F^-1 R' turn standard normals into draws of covariance R P^-1 R'.
            roots = np.linalg.solve(factors, self._priors.roots(used).transpose(0, 2, 1))
            for model, root in zip(used, roots, strict=True):
                rows = (sizes == size) & (models == model)
                steps[rows] = steps[rows] @ root
        return np.concatenate([self._means[sizes, models] + steps, self._means[sizes, models] - steps])


class _Marginal(NamedTuple):
    likelihood: Likelihood  # of a alone
    constant: float  # to add to its logarithm
    intercept: np.ndarray  # E[n | a] = intercept + slopes . a
    slopes: np.ndarray


def _integrate_out(likelihood: Likelihood, root: np.ndarray) -> _Marginal:
    """Integrates out the last parameters n, whose prior is `root` times a standard normal.

    With P = I + R' H_nn R and W = R P^-1 R', what is left for a is the Schur complement:

        H = H_aa - H_an W H_na      g = g_a - H_an W g_n      constant = (g_n.W.g_n - log det P) / 2
    """
    split = len(likelihood.gradient) - len(root)
    a, n, h, g = slice(split), slice(split, None), likelihood.information, likelihood.gradient
    precision = np.eye(root.shape[1]) + root.T @ h[n, n] @ root
    covariance = root @ np.linalg.solve(precision, root.T)
    intercept, slopes = covariance @ g[n], -covariance @ h[n, a]
    constant = (g[n] @ intercept - np.linalg.slogdet(precision)[1]) / 2
    marginal = Likelihood(h[a, a] + h[a, n] @ slopes, g[a] - h[a, n] @ intercept)
    return _Marginal(marginal, constant, intercept, slopes)


class _Priors:
    """The prior of a under every model: each combination of a trend, a walk, outliers and segment gaps.

    With standard normal e, and t_j the standardised logit at knot j, a is in units of the spread

        knot j:     (PRIOR_SHARE + PRIOR_SHARE_DEVIATION e_0) exp(trend t_j) / E[exp(trend t)]
                    + walk (e_1 + ... + e_j)
        outliers:   outlier e
        segment:    gap e

    and then whatever the last three add to the mean variance is taken off every knot.
    """

    def __init__(self, features: TaskFeatures, basis_means: np.ndarray) -> None:
        spread, knots, segments = features.spread, len(features.knots), len(features.segment_columns)
        # A column for each step of the walk, for outliers and for each segment. Taking their mean off the
        # knots makes them move variance between candidates, and leave the task's mean as it is.
        varying = linalg.block_diag(np.tril(np.ones((knots, knots)))[:, 1:], np.eye(1 + segments))
        varying[:knots] -= basis_means @ varying
        self._columns = np.c_[np.zeros(len(basis_means)), spread * varying]

        choices = _TRENDS, _WALK_STEPS, _OUTLIERS, _SEGMENT_GAPS if segments else {0.0: 1.0}
        trend, walk, outlier, gap = np.array(list(itertools.product(*choices))).T
        probabilities = np.array(list(itertools.product(*(choice.values() for choice in choices))))
        self.log_probabilities = np.log(probabilities).sum(axis=1)
        self._scales = np.repeat(np.c_[0 * gap, walk, outlier, gap], [1, knots - 1, 1, segments], axis=1)
        # The first column is the variance at each knot, in proportion to exp(trend * standardised logit).
        shapes = np.exp(np.outer(trend, features.standard_knots))
        self._trends = PRIOR_SHARE_DEVIATION * spread * shapes / (shapes @ basis_means[:knots])[:, None]

    def roots(self, models: np.ndarray | slice) -> np.ndarray:
        """[models, L, L] R. The prior mean m is a multiple of its first column."""
        roots = self._columns * self._scales[models, None, :]
        roots[:, : self._trends.shape[1], 0] = self._trends[models]
        return roots

    def regress(
        self, likelihood: Likelihood, models: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each model, E[a], the log marginal likelihood and the Cholesky factor of P."""
        roots, h, g = self.roots(models), likelihood.information, likelihood.gradient
        means, transposed = roots[:, :, 0] * PRIOR_SHARE / PRIOR_SHARE_DEVIATION, roots.transpose(0, 2, 1)
        b = transposed @ (g - means @ h)[:, :, None]
        precisions = np.eye(roots.shape[2]) + transposed @ h @ roots
        factors, fits = np.linalg.cholesky(precisions), np.linalg.solve(precisions, b)
        at_prior_mean = np.sum(means * (g - means @ h / 2), axis=1)
        half_log_det = np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        log_likelihoods = at_prior_mean + np.sum(b * fits, axis=(1, 2)) / 2 - half_log_det
        return means + (roots @ fits)[:, :, 0], log_likelihoods, factors
