"""A fitted model, its scores in NumPy, and the JSON that holds it."""

import functools
import itertools
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from drem_tf.config import Kind
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError, check_version, suggest
from drem_tf.feedback import arithmetic, description
from drem_tf.feedback.arithmetic import Coefficients
from drem_tf.feedback.transposed import NUMPY, TransposedHeads

FORMAT_VERSION = 1
LARGEST_WEIGHT = 1e9  # Scores then stay finite in float32.
# Values that NumPy works on at a time, so that they stay in the processor's cache.
_BLOCK = 2**16
# For each chunk that is still in use, the last heads that were asked for its logits, and those logits.
_LAST_LOGITS: "weakref.WeakKeyDictionary[Requests, tuple[FittedHeads, np.ndarray]]" = (
    weakref.WeakKeyDictionary()
)


@dataclass(frozen=True, eq=False)
class Positions:
    """What each position adds to the logit of feedback. Scores leave it out."""

    top: float  # the number of the top position in the logs, usually 0 or 1
    effects: np.ndarray  # [P, K] from the top down, and 0 on average; later positions are like the last

    def at(self, from_top: np.ndarray) -> np.ndarray:
        """[M, K] the effects of positions that are counted from 0, and 0 for NaN."""
        rows = np.clip(np.nan_to_num(from_top), 0, len(self.effects) - 1).round().astype(int)
        return self.effects[rows] * ~np.isnan(from_top)[:, None]

    def logged(self, requests: Requests) -> np.ndarray:
        """[M, K] the effects of the positions at which the rows were shown."""
        column = requests.config.data.position
        return self.at(requests.numbers(column) - self.top if column else np.full(requests.num_rows, np.nan))


@dataclass(frozen=True, eq=False)
class FittedHeads:
    """A head for each of K tasks, and the mix of them. Calling it on `Requests` gives a score for each row.

    Attributes:
        kinds: Each task's kind, by name.
        weights: The task weights of the mix.
        features: The vocabularies and bins by which features are looked up.
        coefficients: The numbers that `arithmetic` computes with.
        mix: "item" or "request".
        most_shown: The request mix takes a request to show all its items, up to this many.
        positions: The position effects.
        amounts: For each task whose feedback is not from 0 to 1, some logits and the mean feedback at each.
    """

    kinds: dict[str, Kind]
    weights: dict[str, float]
    features: FeatureStatistics
    coefficients: Coefficients
    mix: str
    most_shown: int
    positions: Positions
    amounts: dict[str, list[list[float]]]

    def __call__(self, requests: Requests) -> np.ndarray:
        # Added task by task, as a matrix product could round equal items differently.
        return functools.reduce(np.add, self.terms(requests).T * self.weight_vector[:, None])

    @property
    def weight_vector(self) -> np.ndarray:
        """[K] the weights in the order of the tasks."""
        return np.array([self.weights[name] for name in self.kinds], np.float32)

    @property
    def is_amount(self) -> np.ndarray:
        """[K] which tasks' feedback is an amount or a grade, and not a probability."""
        return np.array([name in self.amounts for name in self.kinds])

    def with_weights(self, weights: Mapping[str, float]) -> "FittedHeads":
        """The same heads, mixed with other weights. Tasks that are not named keep theirs."""
        if not isinstance(weights, Mapping):
            raise InputError(f"The weights must map task names to numbers, such as {self.weights}.")
        for name, weight in weights.items():
            if name not in self.kinds:
                raise InputError(f"The model has no task {name!r}. {suggest(str(name), self.kinds)}")
            if not isinstance(weight, int | float | np.number) or not abs(weight) <= LARGEST_WEIGHT:
                raise InputError(f"The weight of {name!r} must be a number within ±1e9, not {weight!r}.")
        merged = self.weights | {name: float(weight) for name, weight in weights.items()}
        if not any(merged.values()):
            raise InputError("At least one task needs a weight other than 0.")
        return replace(self, weights=merged)

    @functools.cached_property
    def transposed(self) -> TransposedHeads:
        """The same model for arrays that have the tasks on their first axis."""
        return TransposedHeads(list(self.kinds.values()), self.features, self.coefficients)

    def terms(self, requests: Requests) -> np.ndarray:
        """[M, K] each task's term. A score is their weighted sum."""
        model, terms = self.transposed, np.empty((len(self.kinds), requests.num_rows), np.float32)
        for rows, sizes, heads, x in self._blocks(requests):
            if self.mix == "item":
                terms[:, rows] = model.item_terms(NUMPY, heads, x)
            else:
                shown = np.repeat(np.clip(sizes, 2, self.most_shown).astype(np.float32), sizes)
                mean = functools.partial(_column_means, sizes)
                terms[:, rows] = model.request_terms(NUMPY, heads, x, mean, shown)
        return terms.T

    def item_logits(self, requests: Requests) -> tuple[np.ndarray, np.ndarray]:
        """[M, K] the heads' logits, and [M, K] the standardised predictions."""
        both = np.empty((2, len(self.kinds), requests.num_rows), np.float32)
        for rows, _, heads, x in self._blocks(requests):
            both[0, :, rows], both[1, :, rows] = heads, x
        return both[0].T, both[1].T

    def expected(self, requests: Requests, positions: np.ndarray | None = None) -> np.ndarray:
        """[M, K] each row's mean feedback, were it shown at `positions` [M] (1 is the top) or a usual one."""
        logits = self._request_logits(requests)
        return self._mean_feedback(
            logits if positions is None else logits + self.positions.at(positions - 1.0)
        )

    def logged(self, requests: Requests) -> np.ndarray:
        """[M, K] each row's mean feedback at the position where it was shown."""
        return self._mean_feedback(self._request_logits(requests) + self.positions.logged(requests))

    def position_effects(self, requests: Requests) -> np.ndarray:
        """[M, K] what each row's position added to the logit of its feedback, or to the log of an amount."""
        effects = self.positions.logged(requests)
        # A grade may be 0 or below, where a ratio means nothing.
        by_ratio = self.is_amount & [kind == "amount" for kind in self.kinds.values()]
        if by_ratio.any() and effects.any():
            logs = np.log(np.maximum([self.logged(requests), self.expected(requests)], 1e-9))
            effects = np.where(by_ratio, logs[0] - logs[1], effects)
        return effects

    def describe(self) -> str:
        """The learned formula, as text for a reader."""
        return description.describe(self)

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "kinds": self.kinds,
            "weights": self.weights,
            "mix": self.mix,
            "most_shown": self.most_shown,
            "vocabularies": self.features.vocabularies,
            "edges": self.features.edges,
            "coefficients": {name: values.tolist() for name, values in self.coefficients._asdict().items()},
            "positions": {"top": self.positions.top, "effects": self.positions.effects.tolist()},
            "amounts": self.amounts,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], source: str = "The model") -> "FittedHeads":
        check_version(source, stored.get("version"), FORMAT_VERSION)
        try:
            arrays = {name: np.array(values, np.float32) for name, values in stored["coefficients"].items()}
            features = FeatureStatistics(stored["vocabularies"], edges=stored["edges"])
            arrays["table"] = arrays["table"].reshape(features.starts[-1], len(stored["kinds"]))
            effects = np.array(stored["positions"]["effects"], np.float32)
            positions = Positions(stored["positions"]["top"], effects)
            plain = {name: stored[name] for name in ("kinds", "weights", "mix", "most_shown", "amounts")}
            return cls(features=features, coefficients=Coefficients(**arrays), positions=positions, **plain)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{source} is damaged: its heads cannot be read ({error}).") from error

    def _blocks(self, requests: Requests) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """For a few whole requests at a time: their rows, their sizes and `TransposedHeads.head_logits`."""
        model, offsets = self.transposed, requests.offsets
        columns = [requests.numbers(name) for name in self.kinds]
        codes = (self.features.codes(requests) - self.features.starts[:-1].astype(np.int32)).T
        cuts = np.searchsorted(offsets, np.arange(0, offsets[-1], _BLOCK // len(columns)))
        for first, last in itertools.pairwise(np.union1d(cuts, len(requests))):
            rows = slice(offsets[first], offsets[last])
            found = [
                table.take(c[rows], axis=0) for table, c in zip(model.tables.values(), codes, strict=True)
            ]
            effects = functools.reduce(np.add, found).T if found else None
            values = np.stack([column[rows] for column in columns])
            with np.errstate(over="ignore"):  # What overflows is then clipped.
                heads, x = model.head_logits(NUMPY, values, effects)
            yield rows, requests.sizes[first:last], heads, x

    def _request_logits(self, requests: Requests) -> np.ndarray:
        """[M, K] the logits given the whole request. They are kept, as an evaluation asks many times."""
        heads, logits = _LAST_LOGITS.get(requests, (None, np.zeros(0)))
        if heads is not self:
            mean = functools.partial(row_means, requests)
            logits = arithmetic.request_logits(np, self.coefficients, *self.item_logits(requests), mean)
            _LAST_LOGITS[requests] = self, logits
        return logits

    def _mean_feedback(self, logits: np.ndarray) -> np.ndarray:
        means = arithmetic.sigmoid(np, logits)
        for k, name in enumerate(self.kinds):
            if name in self.amounts:
                means[:, k] = np.interp(logits[:, k], self.amounts[name][0], self.amounts[name][1])
        return means


def row_means(requests: Requests, values: np.ndarray) -> np.ndarray:
    """[M, K] for each row, the mean of `values` over its request."""
    return np.repeat(requests.means(values), requests.sizes, axis=0) if len(requests) else values


def _column_means(sizes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[K, M] as `row_means`, for requests of these sizes with the tasks on the first axis."""
    totals = np.add.reduceat(values, np.cumsum(sizes) - sizes, axis=1)
    return np.repeat(totals / sizes.astype(np.float32), sizes, axis=1)
