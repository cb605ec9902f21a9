"""One measure for each user and task, with its means and their intervals."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from drem_tf.evaluation.tally import adder, run_starts

RESAMPLES = 1000
# Users are resampled in blocks, so that an interval costs the same however many users there are.
BLOCKS = 512
# An id with more than a thirtieth of the requests, and over thirty, may be shared, as "guest" is. Were it one
# user, chance would explain any loss on it. So it counts as one for each time that it holds that many.
_CROWD = 30


@dataclass(frozen=True, eq=False)
class UserValues:
    """`values` [U, K] of U users, and `weights` [U, K] that are 0 where a value is undefined.

    `a - b` is the paired difference between two scorers, or between a scorer and a number. `crowds`
    [U, 1] is how many independent users each stands for in a margin.
    """

    values: np.ndarray
    weights: np.ndarray
    task_weights: np.ndarray
    crowds: np.ndarray | float = 1.0

    @classmethod
    def of(
        cls, values: np.ndarray, weights: np.ndarray, task_weights: np.ndarray, requests: np.ndarray
    ) -> "UserValues":
        """The values of users who made `requests` [U, 1] each."""
        return cls(
            values, weights, task_weights, np.maximum(requests / max(requests.sum() / _CROWD, _CROWD), 1)
        )

    def __sub__(self, other: "UserValues | float") -> "UserValues":
        return replace(self, values=self.values - (other.values if isinstance(other, UserValues) else other))

    @functools.cached_property
    def tasks(self) -> np.ndarray:
        """[K] the mean over users; NaN for a task with no value."""
        return ratio((self.weights * self.values).sum(axis=0), self.weights.sum(axis=0))

    @property
    def mean(self) -> float:
        """The weighted mean of the tasks that have a value; NaN if none has."""
        return float(self._over_tasks(self.tasks))

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Bootstrap intervals over users, as (low, high): [2] for the mean and [K, 2] for the tasks."""
        users = np.arange(len(self.values))
        blocks = users * min(BLOCKS, len(users)) // max(len(users), 1)
        add = adder(users, run_starts(blocks), len(users))
        draws = _resamples(add.shape[0])
        tasks = ratio(draws @ (add @ (self.weights * self.values)), draws @ (add @ self.weights))
        tails = [(1 - level) / 2, (1 + level) / 2]
        bounds = [
            np.quantile(column[~np.isnan(column)], tails) if not np.isnan(column).all() else [np.nan] * 2
            for column in [self._over_tasks(tasks), *tasks.T]
        ]
        return np.array(bounds[0]), np.array(bounds[1:])

    def margin(self, error_rate: float) -> float:
        """How far to one side of 0 chance takes the mean of a paired difference, at most so often.

        If two scorers are equally good, each user's difference is as likely to have the other sign, which
        gives this spread. Unlike a bootstrap, it holds for three users, or a task with one positive.
        """
        totals = self.weights.sum(axis=0)
        task_weights = self.task_weights * (totals > 0)
        scale = np.nan_to_num(ratio(task_weights, totals * task_weights.sum()))
        return float(-special.ndtri(error_rate) * np.linalg.norm(self._terms @ scale))

    def task_margins(self, error_rate: float) -> np.ndarray:
        """[K] `margin` for each task alone."""
        spreads = np.linalg.norm(self._terms, axis=0)
        return -special.ndtri(error_rate) * ratio(spreads, self.weights.sum(axis=0))

    @property
    def _terms(self) -> np.ndarray:
        return self.weights * self.values / np.sqrt(self.crowds)

    def _over_tasks(self, tasks: np.ndarray) -> np.ndarray:
        return ratio(np.nan_to_num(tasks) @ self.task_weights, ~np.isnan(tasks) @ self.task_weights)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """`top / bottom`, and NaN where `bottom` is 0."""
    return top / np.where(bottom == 0, np.nan, bottom)


@functools.lru_cache(maxsize=4)
def _resamples(blocks: int) -> np.ndarray:
    """[RESAMPLES, blocks] how often each resample takes each block."""
    picks = np.random.default_rng(0).integers(max(blocks, 1), size=(RESAMPLES, blocks))
    picks += blocks * np.arange(RESAMPLES)[:, None]
    return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)
