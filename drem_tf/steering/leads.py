"""How far any mix is ahead of production on one task, with less noise than counting right pairs has.

Feedback GAUC counts pairs: lead = sum of a y (sign(mix) - sign(production)), where a is a pair's weight and
y = ±1 says which of its items got the better feedback. Most of the noise in that sum is of no use for
choosing between mixes. So y is replaced by its expectation under a small logistic regression, on the pair's
differences in each task's term and in production's score. That regression is fitted on these same held-out
requests, so a head that is too steep, or a production score that knows something of its own, is found out.
"""

import numpy as np
from scipy import special, stats

from drem_tf.steering.tuning_set import TuningSet

_NEWTON_STEPS = 6
# A prior on each standardised coefficient, worth this many pairs. It only keeps a tiny fit finite.
_RIDGE = 1.0


class Lead:
    """The lead over production on the task number `task`, for weighted sums of `terms` [M, K]."""

    def __init__(self, validation: TuningSet, terms: np.ndarray, task: int) -> None:
        gauc = validation.gauc
        used = np.flatnonzero(gauc.gains[:, task])
        first, second, gains = gauc.first[used], gauc.second[used], gauc.gains[used, task]
        self._requests, self._weights = validation.requests.segment_ids[first], np.abs(gains)
        # Normal scores, since production's own scale may be anything.
        scores = validation.production[1]
        production = special.ndtri(stats.rankdata(scores) / (len(scores) + 1)).astype(np.float32)
        self._differences = np.ascontiguousarray((terms[first] - terms[second]).T)
        self._production = np.sign(production[first] - production[second])

        x = np.vstack([self._differences, production[first] - production[second]])
        self._inputs = x = x / (np.sqrt(np.square(x).mean(axis=1, keepdims=True)) + np.float32(1e-12))
        ridge, slopes = _RIDGE * self._weights.mean(), np.zeros(len(x))
        for _ in range(_NEWTON_STEPS):
            expected = np.tanh(slopes.astype(np.float32) @ x)
            self._curvature = self._weights * (1 - expected**2)
            self._hessian = (x * self._curvature) @ x.T + ridge * np.eye(len(x))
            self._gains = self._weights * expected
            self._residuals = gains - self._gains
            move = np.linalg.solve(self._hessian, x @ self._residuals - ridge * slopes)
            slopes += move
            if np.abs(move).max() < 1e-4:
                break

    def __call__(self, weights: np.ndarray) -> float:
        return float(self._gains @ self._changes(weights))

    def standard_error(self, weights: np.ndarray) -> float:
        """From each request's influence on the lead, directly and through the regression's coefficients."""
        changes = self._changes(weights)
        through = np.linalg.solve(self._hessian, self._inputs @ (self._curvature * changes)).astype(
            np.float32
        )
        direct = self._gains * changes
        direct -= self._weights * direct.sum() / self._weights.sum()
        return float(
            np.linalg.norm(np.bincount(self._requests, direct + self._residuals * (through @ self._inputs)))
        )

    def _changes(self, weights: np.ndarray) -> np.ndarray:
        """[P] the mix's order of each pair, less production's."""
        margins = weights.astype(np.float32) @ self._differences
        return (margins > 0).astype(np.float32) - (margins < 0) - self._production
