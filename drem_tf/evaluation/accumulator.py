"""What was measured on some test requests, in a form that merges."""

import functools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from drem_tf.config import Config
from drem_tf.evaluation import names
from drem_tf.evaluation.grouped_sums import GroupedSums, adder, run_starts
from drem_tf.evaluation.intervals import UserValues, ratio
from drem_tf.evaluation.measures.gauc import gauc_weights

# Of each slice column, only the values with the most requests are judged and reported.
MAX_SLICE_VALUES = 100
# Requests with a blank user id may all be one person's, so each counts as this part of a user in `min_count`.
_ANONYMOUS = 1 / 16


@dataclass(frozen=True, eq=False)
class Measurements:
    """Made by `measure`. `a.merge(b)` is what measuring both sets of requests at once would give.

    Attributes:
        production: The scorer that stands for production.
        users: Sums for each user and slice. A measure's numerator is under (measure, scorer) and its
            denominator under its name. One that is corrected for position also has its plain count of pairs
            or requests, under ("count", measure).
        totals: Sums over all the requests.
        items: Sums for each item.
        incumbent_lacks: The incumbent's inputs that the requests do not hold. It then has no scores.
        corrected: Whether the feedback was corrected for position.
    """

    config: Config
    scorers: tuple[str, ...]
    production: str
    strengths: tuple[float, ...]
    users: GroupedSums
    totals: Mapping[Hashable, np.ndarray]
    items: GroupedSums | None = None
    incumbent_lacks: frozenset[str] = frozenset()
    corrected: bool = False

    def merge(self, other: "Measurements") -> "Measurements":
        return replace(
            self,
            users=self.users.merge(other.users),
            totals={name: value + other.totals[name] for name, value in self.totals.items()},
            items=self.items and other.items and self.items.merge(other.items),
            incumbent_lacks=self.incumbent_lacks | other.incumbent_lacks,
            corrected=self.corrected or other.corrected,
        )

    @property
    def user_count(self) -> int:
        return self._by_user.shape[0]

    @property
    def request_count(self) -> int:
        """The requests of the users that are held."""
        return int(self.users.sums["requests"].sum(dtype=np.float64))

    def has(self, measure: str, scorer: str) -> bool:
        return (measure, scorer) in self.users.sums

    def values(self, measure: str, *scorers: str) -> UserValues:
        """A measure for each user: of one scorer, or the mean of several, such as one method's seeds.

        A GAUC weighs users by their impressions (Eq. 15), and the other measures weigh them alike.
        """
        sums, add = self.users.sums, self._by_user
        total = add @ sums[measure]
        values = ratio(np.mean([add @ sums[measure, scorer] for scorer in scorers], axis=0), total)
        impressions = np.ones(1) if measure in names.RANKING_METRICS else add @ sums["impressions"]
        weights = gauc_weights(impressions, total, add @ sums.get(("count", measure), sums[measure]))
        task_weights = np.abs(self.config.task_weights)
        return UserValues.of(np.nan_to_num(values), weights, task_weights, add @ sums["requests"])

    def slices(self) -> Iterator[tuple[str, str, "Measurements"]]:
        """Each slice's column, value and per-user measurements, the largest of a column first.

        A value that fewer than `features.min_count` users share may identify one, and is left out.
        """
        return iter(self._slices)

    @functools.cached_property
    def _slices(self) -> list[tuple[str, str, "Measurements"]]:
        found, least = [], max(self.config.features.min_count, 2 if self.config.data.user else 1)
        for column, labels in zip(self.config.evaluation.slices, self.users.labels.T, strict=True):
            values, codes = np.unique(labels, return_inverse=True)
            order = np.lexsort((self.users.keys, codes))
            firsts = order[run_starts(codes[order], self.users.keys[order])]
            users = np.bincount(
                codes[firsts], np.where(self.users.sums["anonymous"][firsts, 0], _ANONYMOUS, 1)
            )
            sizes = np.bincount(codes, self.users.sums["requests"][:, 0])
            largest = np.argsort(-sizes, kind="stable")
            for code in largest[users[largest] >= least][:MAX_SLICE_VALUES]:
                part = replace(self, users=self.users.take(np.flatnonzero(codes == code)))
                found.append((column, values[code], part))
        return found

    @functools.cached_property
    def _by_user(self) -> sparse.csr_array:
        cells = len(self.users.keys)
        return adder(np.arange(cells), run_starts(self.users.keys), cells).astype(np.float64)
