"""What was measured on some test requests, in a form that merges."""

import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from drem_tf.config import Config
from drem_tf.data.hashing import hash_text, mix
from drem_tf.data.requests import Requests
from drem_tf.evaluation import names
from drem_tf.evaluation.grouped_sums import GroupedSums, adder, run_starts
from drem_tf.evaluation.intervals import UserValues, ratio

# Users times tasks. Past this a sample of users is kept, which takes about 30 MB for each scorer.
MAX_CELLS = 500_000
# Of each slice column, only the values with the most requests are checked and reported.
MAX_SLICE_VALUES = 100
# Requests with a blank user id may all be one person's, so each counts as this part of a user in `min_count`.
_ANONYMOUS = 1 / 16

Sums = dict[Hashable, np.ndarray]


@dataclass(frozen=True, eq=False)
class Measurements:
    """The sums behind every measure, as `evaluation.measure` gives them.

    `a.merge(b)` is what measuring both sets of requests at once would give.

    Attributes:
        scorers: The names of the scorers.
        production: The scorer that stands for production.
        strengths: The standard deviations of noise with which the GAUCs were taken.
        users: Sums for each user and slice. A measure's numerator is under (measure, scorer) and its
            denominator under its name. One that is corrected for position also has its plain count of pairs
            or requests, under ("count", measure).
        totals: Sums over all the requests.
        items: Sums for each item.
        missing_inputs: The incumbent's inputs that the requests do not hold. It then has no scores.
        corrected: Whether the feedback was corrected for position.
    """

    config: Config
    scorers: tuple[str, ...]
    production: str
    strengths: tuple[float, ...]
    users: GroupedSums
    totals: Mapping[Hashable, np.ndarray]
    items: GroupedSums | None = None
    missing_inputs: frozenset[str] = frozenset()
    corrected: bool = False

    def merge(self, other: "Measurements") -> "Measurements":
        return replace(
            self,
            users=self.users.merge(other.users),
            totals={name: value + other.totals[name] for name, value in self.totals.items()},
            items=self.items and other.items and self.items.merge(other.items),
            missing_inputs=self.missing_inputs | other.missing_inputs,
            corrected=self.corrected or other.corrected,
        )

    @property
    def user_count(self) -> int:
        return self._by_user.shape[0]

    @property
    def request_count(self) -> int:
        """The number of requests that the sample of users made."""
        return int(self.users.sums["requests"].sum(dtype=np.float64))

    def has(self, measure: str, scorer: str) -> bool:
        """Whether the measure was taken for the scorer. A logged score has none under noise."""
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
            anonymous = self.users.sums["anonymous"][firsts, 0]
            users = np.bincount(codes[firsts], np.where(anonymous, _ANONYMOUS, 1))
            sizes = np.bincount(codes, self.users.sums["requests"][:, 0])
            largest = np.argsort(-sizes, kind="stable")
            for code in largest[users[largest] >= least][:MAX_SLICE_VALUES]:
                part = replace(self, users=self.users.take(np.flatnonzero(codes == code)))
                found.append((column, values[code], part))
        return found

    @functools.cached_property
    def _by_user(self) -> sparse.csr_array:
        """The matrix that adds up each user's rows in `users`, of which there is one for each slice."""
        cells = len(self.users.keys)
        return adder(np.arange(cells), run_starts(self.users.keys), cells).astype(np.float64)


def metric_sums(
    measure: str, scorers: Iterable[str], values: np.ndarray, total: np.ndarray, count: np.ndarray
) -> Sums:
    """One measure's entries in `Measurements.users`, from `values` [R, S, K] and the two [R, K] divisors."""
    sums: Sums = {(measure, name): values[:, s] for s, name in enumerate(scorers)}
    return sums | {measure: total} | ({} if count is total else {("count", measure): count})


def by_user(requests: Requests, sums: Sums) -> GroupedSums:
    """Adds up each request's `sums` [R, K] by user and slice, which gives `Measurements.users`."""
    config = requests.config
    counts = {
        "requests": np.ones(len(requests)),
        "anonymous": _is_anonymous(requests),
        "impressions": impressions(requests),
    }
    sums = sums | {name: values[:, None].astype(np.float32) for name, values in counts.items()}
    groups = np.zeros(len(requests), np.uint64)
    labels = np.empty((len(requests), len(config.evaluation.slices)), object)
    for c, column in enumerate(config.evaluation.slices):
        labels[:, c] = _slice_values(requests, column)
        groups = mix(groups, hash_text(pa.array(labels[:, c], pa.string())))
    # Splits go by the same hashes, so the test requests' own would not be spread evenly.
    keys = mix(user_keys(requests), 0x5A3)
    return GroupedSums(keys, groups, sums, labels, MAX_CELLS // len(config.tasks)).compact()


def gauc_weights(impressions: np.ndarray, total: np.ndarray, number: np.ndarray) -> np.ndarray:
    """[U, K] each user's weight in a GAUC: the impressions, times the mean weight of the user's pairs.

    So a user's right pairs are divided by the plain number of pairs. Dividing by their weight would cancel
    the correction for a user with one pair.
    """
    return impressions * np.nan_to_num(ratio(total, number))


def impressions(requests: Requests) -> np.ndarray:
    """[R] the shown rows of each request, at least 1; or its candidates, in logs with no feedback."""
    config = requests.config
    if config.data.shown or any(task.label for task in config.tasks.values()):
        return np.maximum(requests.shown_sizes, 1)
    return requests.sizes


def user_keys(requests: Requests) -> np.ndarray:
    """[R] a hash of each request's user. A request with no user id counts as a user of its own."""
    if not (column := requests.config.data.user):
        return requests.keys
    return np.where(_is_anonymous(requests), requests.keys, hash_text(requests.first(column)))


def _is_anonymous(requests: Requests) -> np.ndarray:
    """[R] whether a request's user id is blank."""
    if not (column := requests.config.data.user):
        return np.zeros(len(requests), bool)
    return pc.equal(requests.first(column), "").to_numpy(zero_copy_only=False)


def _slice_values(requests: Requests, column: str) -> np.ndarray:
    """[R] the value that each request's rows share, or the word for a blank one or for several."""
    codes = requests.text(column).dictionary_encode().indices.to_numpy()
    values = requests.first(column).to_numpy(zero_copy_only=False)
    values[values == ""] = names.MISSING
    values[requests.segment_ids[codes != codes[requests.offsets[requests.segment_ids]]]] = names.MIXED
    return values
