"""The hand formula that a team could find by searching its weights on feedback, as a rival to the model."""

from dataclasses import dataclass

import numpy as np

from drem_tf.data.requests import Requests
from drem_tf.evaluation import formulas
from drem_tf.noise import NoiseModel
from drem_tf.steering.tuning_set import LinearGauc, TuningSet

# Each sweep tries to move every weight up and down by this share of the mean weight, and to scale it.
_STEPS = (2.0, 1.0, 1.0, 0.5, 0.5, 0.25, 0.1)


@dataclass(frozen=True, eq=False)
class SearchedFormula:
    """One of the built-in formulas with other weights. Calling it on `Requests` gives each row's score."""

    form: str
    weights: np.ndarray
    noise: NoiseModel

    @classmethod
    def of(cls, train: TuningSet, validation: TuningSet, noise: NoiseModel) -> "SearchedFormula":
        """Searches the weights of each form on `train`, and takes the form that is best on `validation`."""
        found = [cls(form, _search(train, terms), noise) for form, terms in train.formula_terms.items()]
        return max(found, key=lambda f: validation.mean_gauc(validation.formula_terms[f.form] @ f.weights))

    def __call__(self, requests: Requests) -> np.ndarray:
        return np.einsum("mk,k->m", formulas.terms(requests, self.noise)[self.form], self.weights)


def _search(train: TuningSet, terms: np.ndarray) -> np.ndarray:
    """Coordinate ascent on the weighted mean of the feedback GAUCs. Each weight keeps its sign."""
    gauc, directions = LinearGauc(train, terms), np.array(train.config.directions)
    sizes = goals = np.abs(train.config.task_weights)
    best = gauc(directions * sizes) @ goals
    for step in _STEPS:
        for k, size in enumerate(sizes):
            move = step * sizes.mean()
            for value in {size + move, max(size - move, 0), size / (1 + step), size * (1 + step)} - {size}:
                trial = np.where(np.arange(len(sizes)) == k, value, sizes)
                if trial.any() and (reached := gauc(directions * trial) @ goals) > best:
                    sizes, best = trial, reached
    return directions * sizes * goals.sum() / sizes.sum()
