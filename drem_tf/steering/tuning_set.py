"""Requests on which many scores are compared by their feedback GAUC."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from drem_tf.config import Config
from drem_tf.data import grouping
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.evaluation import formulas, names
from drem_tf.evaluation.measures.gauc import FeedbackGauc
from drem_tf.feedback import FittedHeads
from drem_tf.feedback.fitting import gathered
from drem_tf.noise import NoiseModel

# This bounds the memory and the time of a search.
_MOST_PREDICTIONS = 7_000_000


def sample(chunks: Iterable[Requests]) -> list[Requests]:
    """The first chunks, as many as a `TuningSet` holds. They come in the order of a hash, so that is fair."""
    return next(gathered(chunks, _MOST_PREDICTIONS), [])


class TuningSet:
    """A `sample` of some requests, in memory.

    Attributes:
        heads: They give the position effects.
        gauc: Each task's feedback GAUC, corrected for position, as a function of the scores.
        formula_terms: [M, K] for each built-in formula.
        measured: [K] the tasks on which two shown items of some request got different feedback.
    """

    def __init__(
        self, chunks: Iterable[Requests], config: Config, noise: NoiseModel, heads: FittedHeads
    ) -> None:
        chunks = sample(chunks)
        if not any((chunk.sizes > 1).any() for chunk in chunks):
            raise InputError("No validation request has two items, so it has no pairs. Check data.request.")
        joined = grouping.joined(chunks)
        self.config, self.heads = config, heads
        self.requests = Requests(joined.table, joined.offsets, config)
        self.gauc = FeedbackGauc(self.requests, heads)
        self.formula_terms = formulas.terms(self.requests, noise)
        self.measured = self.gauc.gains.any(axis=0)

    @property
    def has_feedback(self) -> bool:
        """Whether some task with a weight can be measured."""
        return bool(np.abs(self.config.task_weights) @ self.measured)

    def mean_gauc(self, scores: np.ndarray) -> float:
        """The feedback GAUC of `scores` [M], averaged by the task weights. It needs `has_feedback`."""
        weights = np.abs(self.config.task_weights) * self.measured
        return float(np.nan_to_num(self.gauc(scores)) @ weights / weights.sum())

    @functools.cached_property
    def production(self) -> tuple[str, np.ndarray]:
        """The name and the [M] scores of the user's own ranking, or else of the best built-in formula."""
        if scorer := formulas.production(self.config):
            return names.BASELINE, np.nan_to_num(scorer(self.requests), nan=-np.inf)
        scores = {
            name: formulas.weighted_sum(terms, self.config) for name, terms in self.formula_terms.items()
        }
        best = names.SUM_OF_LOGITS
        if self.has_feedback:
            best = max(scores, key=lambda name: self.mean_gauc(scores[name]))
        return best, scores[best]


class LinearGauc:
    """The feedback GAUC of some `tasks` for any weighted sum of `terms` [M, C], in one pass over the pairs.

    Attributes:
        first, second: [P] the rows of each pair whose feedback differs on one of the tasks.
        gains: [tasks, P] what a GAUC gains when the first row is above the second, against a tie.
        differences: [C, P] the first row's terms less the second's.
    """

    def __init__(
        self, tuning_set: TuningSet, terms: np.ndarray, tasks: Sequence[int] | slice = slice(None)
    ) -> None:
        gauc = tuning_set.gauc
        used = np.flatnonzero(gauc.gains[:, tasks].any(axis=1))
        self.first, self.second = gauc.first[used], gauc.second[used]
        self.gains = np.ascontiguousarray(gauc.gains[used][:, tasks].T, np.float32)
        differences = (terms[self.first] - terms[self.second]).clip(-1e30, 1e30)  # Sums stay finite.
        self.differences = np.ascontiguousarray(differences.T, np.float32)

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """Each task's GAUC for `weights` [C]; 0.5 for a task that cannot be measured."""
        return 0.5 + self.gains @ self.orders(weights)

    def orders(self, weights: np.ndarray) -> np.ndarray:
        """[P] 1 where `weights` put the first row above the second, -1 where below, and 0 for a tie."""
        margins = weights.astype(np.float32) @ self.differences
        return (margins > 0).astype(np.float32) - (margins < 0)
