"""The least extra weight with which each limited task meets its limit.

The mix with weights w is the best for the sum of w times each task's GAUC. So limits act as Lagrange
multipliers: a task whose limit binds gets just enough extra weight to meet it, and the others keep theirs.
The search is over each multiplier's logarithm, in units of the goals' total weight.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from drem_tf.steering.leads import Lead

# How often chance may make the limits look met when one is not. It is shared equally among them.
_ERROR_RATE = 0.05
# A multiplier runs from a thousandth of the total weight, which stands for none, to a thousand times it.
_LEAST, _MOST = -7.0, 7.0
# The bisections find it to 1.4%, and the search ends when none moves by over 3%.
_BISECTIONS, _TOLERANCE = 10, 0.03
_ROUNDS = 6
# In GAUC. The search aims this far inside a limit, as meeting one limit moves the others a little.
_SPARE = 5e-5


class Trial(NamedTuple):
    """Some weights, and how they fare on the L limited tasks."""

    log_multipliers: np.ndarray  # [L]
    weights: np.ndarray  # [K]
    losses: np.ndarray  # [L] against production
    margins: np.ndarray  # [L] for chance


class MultiplierSearch:
    """Searches the weights for some goals and limits.

    Args:
        goals: [K] the weights to start from.
        directions: [L, K] for each limited task, 1 in its place, or -1 if it is to be avoided.
        leads: Each limited task's lead over production.
        max_losses: [L] the limits.
    """

    def __init__(
        self, goals: np.ndarray, directions: np.ndarray, leads: Sequence[Lead], max_losses: np.ndarray
    ) -> None:
        self._goals, self._steps = goals, directions * np.abs(goals).sum()
        self._leads, self._max_losses = leads, max_losses

    def run(self) -> Trial:
        """The trial with the least extra weight that meets every limit, or else the closest one."""
        trials = [self._trial(np.full(len(self._leads), _LEAST))]
        # The margins depend on the weights too, so this goes on until both have settled.
        for _ in range(_ROUNDS if self._shortfall(trials[0]) else 0):
            last = trials[-1]
            trials.append(self._trial(self._meet_all(last.log_multipliers, last.margins)))
            if np.abs(trials[-1].log_multipliers - last.log_multipliers).max() < _TOLERANCE:
                break
        return min(trials, key=lambda t: (self._shortfall(t), special.logsumexp(t.log_multipliers)))

    def _weights(self, logs: np.ndarray) -> np.ndarray:
        """They are rounded to 4 digits here, so that the weights which a user reads are the ones measured."""
        exact = self._goals + np.where(logs > _LEAST, np.exp(logs), 0) @ self._steps
        return np.array([float(f"{weight:.4g}") for weight in exact])

    def _trial(self, logs: np.ndarray) -> Trial:
        weights = self._weights(logs)
        losses, errors = np.array([(-lead(weights), lead.standard_error(weights)) for lead in self._leads]).T
        return Trial(logs, weights, losses, -special.ndtri(_ERROR_RATE / len(logs)) * errors)

    def _shortfall(self, trial: Trial) -> float:
        """By how much the worst limit is missed, or 0."""
        return max((trial.losses + trial.margins - self._max_losses).max(), 0)

    def _slack(self, logs: np.ndarray, margins: np.ndarray, limit: int) -> float:
        """How far a task is inside its limit, after its margin."""
        return self._leads[limit](self._weights(logs)) + self._max_losses[limit] - margins[limit]

    def _meet_all(self, logs: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """Meets the limits in turn until all hold. Failing that, it maximises the least slack."""

        def least_slack(logs: np.ndarray) -> float:
            return min(self._slack(logs.clip(max=_MOST), margins, limit) for limit in range(len(logs)))

        for _ in range(_ROUNDS):
            for limit in range(len(logs)):
                logs = self._meet_one(logs, margins, limit)
            if least_slack(logs) >= 0:
                return logs
            if logs.max() >= _MOST:
                break
        start = max([logs, *(np.full(len(logs), level) for level in (-2.0, 0.0, 2.0, 4.0))], key=least_slack)
        simplex = start - np.vstack([0 * start, np.eye(len(start))])
        options = {"initial_simplex": simplex, "maxfev": 30 * len(start)}
        found = optimize.minimize(
            lambda logs: -least_slack(logs), start, method="Nelder-Mead", options=options
        )
        return found.x.clip(_LEAST, _MOST)

    def _meet_one(self, logs: np.ndarray, margins: np.ndarray, limit: int) -> np.ndarray:
        """`logs`, with the least multiplier for one limit that meets it, found by bisection."""

        def changed_to(value: float) -> np.ndarray:
            return np.where(np.arange(len(logs)) == limit, value, logs)

        def is_met(value: float) -> bool:
            return self._slack(changed_to(value), margins, limit) >= _SPARE

        low, high = _LEAST, _MOST
        if is_met(low):
            return changed_to(low)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (low, middle) if is_met(middle) else (middle, high)
        return changed_to(high)
