"""A measure's mean over users and tasks, with its confidence interval."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

# An id with more than a thirtieth of the requests, and over thirty, may be shared, as "guest" is. Were it one
# user, chance would explain any loss on it. So it counts as one for each time that it holds that many.
_SHARED_ID = 30


@dataclass(frozen=True, eq=False)
class UserValues:
    """A measure's value for each of U users and K tasks. `a - b` is the paired difference of two.

    Attributes:
        values: [U, K].
        weights: [U, K] each user's weight in the mean over users; 0 where a value is undefined.
        task_weights: [K] each task's weight in the mean over tasks; none is below 0.
        multiplicity: [U, 1] how many independent users each id stands for in an interval.
        paired: Whether the values are differences.

    >>> lead = UserValues(np.full((100, 1), 0.7), np.ones((100, 1)), np.ones(1)) - 0.5
    >>> lead.interval()[0].round(2).tolist()
    [0.16, 0.24]
    """

    values: np.ndarray
    weights: np.ndarray
    task_weights: np.ndarray
    multiplicity: np.ndarray | float = 1.0
    paired: bool = False

    @classmethod
    def of(
        cls, values: np.ndarray, weights: np.ndarray, task_weights: np.ndarray, requests: np.ndarray
    ) -> "UserValues":
        """The values of users who made `requests` [U, 1] each."""
        multiplicity = np.maximum(requests / max(requests.sum() / _SHARED_ID, _SHARED_ID), 1)
        return cls(values, weights, task_weights, multiplicity)

    def __sub__(self, other: "UserValues | float") -> "UserValues":
        values = self.values - (other.values if isinstance(other, UserValues) else other)
        return replace(self, values=values, paired=True)

    @functools.cached_property
    def tasks(self) -> np.ndarray:
        """[K] the mean over users; NaN for a task with no value."""
        return ratio((self.weights * self.values).sum(axis=0), self.weights.sum(axis=0))

    @property
    def mean(self) -> float:
        """The weighted mean of the tasks that have a value; NaN if none has."""
        known = ~np.isnan(self.tasks)
        return float(ratio(np.nan_to_num(self.tasks) @ self.task_weights, known @ self.task_weights))

    @property
    def users(self) -> np.ndarray:
        """[K] how many users have a value."""
        return (self.weights > 0).sum(axis=0)

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The mean plus and minus its `margin`, as (low, high): [2] overall and [K, 2] for the tasks."""
        error_rate, sides = (1 - level) / 2, np.array([-1, 1])
        tasks = self.tasks[:, None] + sides * self.task_margins(error_rate)[:, None]
        return self.mean + sides * self.margin(error_rate), tasks

    def margin(self, error_rate: float) -> float:
        """The half-width of an interval that the mean exceeds on one side with probability `error_rate`.

        The mean is a sum of one term for each user. If two scorers are equally good, each term of their
        difference is as likely to have the other sign, so the sum's variance is the sum of the squared terms.
        Unlike a bootstrap, that holds for three users, or for a task with one positive.

            margin = Phi^-1(1 - error_rate) sqrt(sum over users of term^2 / multiplicity)
        """
        totals = self.weights.sum(axis=0)
        task_weights = self.task_weights * (totals > 0)
        scale = np.nan_to_num(ratio(task_weights, totals * task_weights.sum()))
        return float(-special.ndtri(error_rate) * np.linalg.norm(self._terms @ scale))

    def task_margins(self, error_rate: float) -> np.ndarray:
        """[K] `margin` for each task alone."""
        spreads = np.linalg.norm(self._terms, axis=0)
        return -special.ndtri(error_rate) * ratio(spreads, self.weights.sum(axis=0))

    @functools.cached_property
    def _terms(self) -> np.ndarray:
        """[U, K] each user's weighted deviation: from 0 for a difference, and otherwise from the mean."""
        deviations = self.values if self.paired else self.values - np.nan_to_num(self.tasks)
        return self.weights * deviations / np.sqrt(self.multiplicity)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """`top / bottom`, and NaN where `bottom` is 0."""
    return top / np.where(bottom == 0, np.nan, bottom)
