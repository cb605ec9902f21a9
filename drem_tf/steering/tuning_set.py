"""Held-out requests, ready to judge many scores on their feedback."""

import functools
from collections.abc import Iterable

import numpy as np

from drem_tf.config import Config
from drem_tf.data import grouping
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.evaluation import formulas, names
from drem_tf.evaluation.measures.gauc import FeedbackGauc
from drem_tf.feedback import FittedHeads
from drem_tf.noise import NoiseModel

# Chunks are taken until they hold this many predictions. They come in the order of a hash, so that is fair.
_MOST_PREDICTIONS = 7_000_000


class TuningSet:
    """Feedback GAUC on some requests, corrected for position by `heads`, and the formulas' scores there."""

    def __init__(
        self, chunks: Iterable[Requests], config: Config, noise: NoiseModel, heads: FittedHeads
    ) -> None:
        held: list[Requests] = []
        for requests in chunks:
            held.append(requests)
            if sum(part.table.num_rows for part in held) * len(config.tasks) >= _MOST_PREDICTIONS:
                break
        if not any((part.sizes > 1).any() for part in held):
            raise InputError("No validation request has two items, so it has no pairs. Check data.request.")
        joined = grouping.joined(held)
        self.config, self.requests = config, Requests(joined.table, joined.offsets, config)
        self.gauc = FeedbackGauc(self.requests, heads)
        self.formula_terms = formulas.terms(self.requests, noise)
        # [K] the tasks on which some two shown items got different feedback.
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
        best = max(scores, key=lambda name: self.mean_gauc(scores[name])) if self.has_feedback else None
        return best or names.SUM_OF_LOGITS, scores[best or names.SUM_OF_LOGITS]


class LinearGauc:
    """Each task's feedback GAUC for any weighted sum of `terms` [M, C], in one pass over the pairs."""

    def __init__(
        self, validation: TuningSet, terms: np.ndarray, tasks: np.ndarray | slice = slice(None)
    ) -> None:
        gauc = validation.gauc
        used = np.flatnonzero(gauc.gains[:, tasks].any(axis=1))
        self._gains = np.ascontiguousarray(gauc.gains[used][:, tasks].T, np.float32)
        differences = (terms[gauc.first[used]] - terms[gauc.second[used]]).clip(-1e30, 1e30)
        self._differences = np.ascontiguousarray(differences.T, np.float32)

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """[K] for `weights` [C]; 0.5 for a task that cannot be measured."""
        margins = weights.astype(np.float32) @ self._differences
        return 0.5 + self._gains @ ((margins > 0).astype(np.float32) - (margins < 0))
