"""How far any mix is ahead of production on one task, with less noise than counting right pairs has.

Feedback GAUC counts pairs: lead = sum of a y (sign(mix) - sign(production)), where a is a pair's weight and
y = ±1 says which of its items got the better feedback. Most of the noise in that sum is of no use for
choosing between mixes. So y is replaced by its expectation tanh(b x) under a small logistic regression, where
x is the pair's differences in each task's term and in production's score. That regression is fitted on these
same held-out requests, so it allows for a head that is too steep, and for what only production knows.
"""

import numpy as np
from scipy import special, stats

from drem_tf.steering.tuning_set import LinearGauc, TuningSet

_NEWTON_STEPS = 6
# A prior on each standardised coefficient, worth this many pairs. It only keeps a tiny fit finite.
_RIDGE = 1.0


class Lead:
    """The lead over production on the task number `task`, for weighted sums of `terms` [M, K]."""

    def __init__(self, tuning_set: TuningSet, terms: np.ndarray, task: int) -> None:
        self._pairs = pairs = LinearGauc(tuning_set, terms, [task])
        [gains] = pairs.gains  # a y
        self._requests, self._weights = tuning_set.requests.segment_ids[pairs.first], np.abs(gains)
        # Normal scores, since production's own scale may be anything.
        scores = tuning_set.production[1]
        production = special.ndtri(stats.rankdata(scores) / (len(scores) + 1)).astype(np.float32)
        production_margins = production[pairs.first] - production[pairs.second]
        self._production_orders = np.sign(production_margins)

        x = np.vstack([pairs.differences, production_margins])
        self._x = x = x / (np.sqrt(np.square(x).mean(axis=1, keepdims=True)) + np.float32(1e-12))
        ridge, slopes = _RIDGE * self._weights.mean(), np.zeros(len(x))
        for _ in range(_NEWTON_STEPS):
            expected = np.tanh(slopes.astype(np.float32) @ x)
            self._curvature = self._weights * (1 - expected**2)
            self._hessian = (x * self._curvature) @ x.T + ridge * np.eye(len(x))
            self._expected_gains = self._weights * expected
            self._residuals = gains - self._expected_gains
            move = np.linalg.solve(self._hessian, x @ self._residuals - ridge * slopes)
            slopes += move
            if np.abs(move).max() < 1e-4:
                break

    def __call__(self, weights: np.ndarray) -> float:
        return float(self._expected_gains @ self._changes(weights))

    def standard_error(self, weights: np.ndarray) -> float:
        """The root of the sum of squares of each request's influence on the lead (the delta method).

        A pair has its own centred part in the lead, and moves b by H^-1 x times its residual.
        """
        changes = self._changes(weights)
        direct = self._expected_gains * changes
        direct -= self._weights * direct.sum() / self._weights.sum()
        by_slopes = self._x @ (self._curvature * changes)
        indirect = self._residuals * (np.linalg.solve(self._hessian, by_slopes).astype(np.float32) @ self._x)
        return float(np.linalg.norm(np.bincount(self._requests, direct + indirect)))

    def _changes(self, weights: np.ndarray) -> np.ndarray:
        """[P] the mix's order of each pair, less production's."""
        return self._pairs.orders(weights) - self._production_orders
