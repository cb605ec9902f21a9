"""What was measured on some test requests, in a form that merges."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from drem_tf.config import Config
from drem_tf.evaluation import names
from drem_tf.evaluation.tally import Tally, adder, run_starts
from drem_tf.evaluation.user_values import UserValues, ratio

# Of each slice column, only the values with the most requests are judged and reported.
MAX_SLICE_VALUES = 100
# An id with more than a thirtieth of the requests, and over thirty, may be shared, as "guest" is. Were it one
# user, chance would explain any loss on it. So it counts as one for each time that it holds that many.
_CROWD = 30


@dataclass(frozen=True, eq=False)
class Measurements:
    """Made by `measure`. `a.merge(b)` is what measuring both sets of requests at once would give.

    For each user and slice, `users` holds a measure's numerator under (measure, scorer) and its denominator
    under the measure's name. `totals` and `items` are sums over all requests, and for each item.
    """

    config: Config
    scorers: tuple[str, ...]
    strengths: tuple[float, ...]
    users: Tally
    totals: Mapping[Hashable, np.ndarray]
    items: Tally | None = None
    incumbent_lacks: tuple[str, ...] = ()  # its inputs that the config no longer has; it then takes no part

    def merge(self, other: "Measurements") -> "Measurements":
        return replace(
            self,
            users=self.users.merge(other.users),
            totals={name: value + other.totals[name] for name, value in self.totals.items()},
            items=self.items and other.items and self.items.merge(other.items),
        )

    @property
    def user_count(self) -> int:
        return len(run_starts(self.users.keys))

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
        sums, cells = self.users.sums, len(self.users.keys)
        add = adder(np.arange(cells), run_starts(self.users.keys), cells).astype(np.float64)
        counts = add @ sums[measure]
        values = ratio(np.mean([add @ sums[measure, scorer] for scorer in scorers], axis=0), counts)
        weights = 1.0 if measure in (names.NDCG, names.HIT_RATE, names.MRR) else add @ sums["impressions"]
        requests = add @ sums["requests"]
        crowds = np.maximum(requests / max(requests.sum() / _CROWD, _CROWD), 1)
        return UserValues(
            np.nan_to_num(values), (counts > 0) * weights, np.array(self.config.task_weights), crowds
        )

    def slices(self) -> Iterator[tuple[str, str, "Measurements"]]:
        """Each slice's column, value and per-user measurements, the largest of a column first."""
        for column, labels in zip(self.config.evaluation.slices, self.users.labels.T, strict=True):
            values, codes = np.unique(labels, return_inverse=True)
            sizes = np.bincount(codes, self.users.sums["requests"][:, 0])
            for code in np.argsort(-sizes, kind="stable")[:MAX_SLICE_VALUES]:
                yield (
                    column,
                    values[code],
                    replace(self, users=self.users.take(np.flatnonzero(codes == code))),
                )
