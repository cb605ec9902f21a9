"""Which of two items of one request gets the feedback: the regression behind the pair-slope estimator."""

from dataclasses import dataclass

import numpy as np

from drem_tf.noise.links import Link
from drem_tf.noise.model import Z90, Estimate
from drem_tf.noise.task_data import TaskData

_NEWTON_STEPS = 12  # at most; a logistic regression from 0 needs about five
# Newton's method stops once its step would gain under 0.001 in log-likelihood for each group. The last step
# is still taken, by whoever maximises the quadratic form.
_CONVERGED = 0.002
_MAX_WEIGHT = 10  # times the median inverse propensity, so that a few rare rows cannot decide the fit
# A dispersion from G groups is itself uncertain, so it is raised by the factor 1 + _EXTRA_GROUPS / G.
_EXTRA_GROUPS = 10


@dataclass(frozen=True)
class Likelihood:
    """The log-likelihood of coefficients b, as a quadratic form about their best fit: g.b - b.H.b / 2."""

    information: np.ndarray  # H, the negated Hessian
    gradient: np.ndarray  # g, the gradient of the form at b = 0

    def of(self, offset: np.ndarray, matrix: np.ndarray) -> "Likelihood":
        """The same likelihood as a function of x, where b = offset + matrix . x."""
        return Likelihood(
            matrix.T @ self.information @ matrix, matrix.T @ (self.gradient - self.information @ offset)
        )


class FeedbackPairs:
    """The pairs of shown items whose feedback on one task says something about their order."""

    def __init__(self, data: TaskData) -> None:
        sample, self._link = data.feedback, data.calibration.link
        labels, logits = sample.labels[:, data.index], sample.logits[:, data.index]
        if self._link is not Link.IDENTITY:
            labels = np.clip(labels, 0, 1 if self._link is Link.LOGISTIC else None)
        first, second = sample.pairs()
        weights, outcomes = self._link.pair_outcomes(labels[first], labels[second])
        kept = np.flatnonzero(weights)
        self._first, self._second, self._outcomes = first[kept], second[kept], outcomes[kept]
        self._groups = sample.group_ids[self._first]
        self.groups = int(np.count_nonzero(np.bincount(self._groups)))
        inverse = sample.rows["weight"].to_numpy()
        inverse = np.minimum(inverse / np.median(inverse), _MAX_WEIGHT) if self.groups else inverse
        # An item of a group of n is in n - 1 pairs. Dividing by n (Mantel and Haenszel) evens that out.
        pair_weights = 2 / sample.sizes[self._groups] * inverse[self._first] * inverse[self._second]
        self._weights = (weights[kept] * pair_weights).astype(np.float32)
        self._pair_weights = pair_weights
        self._agreement = np.sign(self._gaps(labels)), np.sign(self._gaps(logits))

    def _gaps(self, values: np.ndarray) -> np.ndarray:
        return values.take(self._first, axis=0) - values.take(self._second, axis=0)

    def accuracy(self) -> Estimate | None:
        """How often the item with more feedback has the higher prediction. Ties count a half."""
        feedback, predicted = self._agreement
        weights = self._pair_weights * np.abs(feedback)
        if not weights.any():
            return None
        right = (1 + feedback * predicted) / 2
        mean = np.average(right, weights=weights)
        errors = np.bincount(self._groups, weights * (right - mean)) / weights.sum()
        # The variance is the sum of the groups' squared errors, as pairs within a group are not independent.
        # The second term keeps a few lucky groups from giving an interval of no width.
        margin = Z90 * np.sqrt(errors @ errors + 1 / self.groups**2)
        return Estimate(value=mean, low=max(mean - margin, 0), high=min(mean + margin, 1))

    def likelihood(self, features: np.ndarray, scales: np.ndarray) -> Likelihood:
        """Regresses the outcomes on the gaps in [M, P] features, of which the first is the task's logit.

        This is quasi-likelihood, fitted by Newton's method. With gaps d, weights w and mean outcome m(d.b),

            g = sum w (outcome - m) d / dispersion          H = sum w m' d d' / dispersion
            dispersion = sum over groups of (sum w (outcome - m) d_0)^2 / sum w m' d_0^2

        `scales` are the coefficients' likely sizes. They steady the search, and are not part of the result.
        """
        gaps = self._gaps(features)
        ridge = np.diag(scales**-2.0)
        fit = np.zeros(len(scales))
        for _ in range(_NEWTON_STEPS):
            expected, slopes = self._link.expected(gaps @ fit.astype(np.float32))
            residuals = self._weights * (self._outcomes - expected)
            scaled = gaps * np.sqrt(self._weights * slopes)[:, None]
            information, gradient = (scaled.T @ scaled).astype(np.float64), residuals @ gaps
            # Pairs that share a request are not independent, and amounts vary more than coin flips do. The
            # variance of whole groups' gradients says by how much, as in a sandwich estimator.
            scatter = np.square(np.bincount(self._groups, residuals * gaps[:, 0])).sum()
            dispersion = (scatter + 1e-12) / (information[0, 0] + 1e-12) * (1 + _EXTRA_GROUPS / self.groups)
            found = Likelihood(information / dispersion, (gradient + information @ fit) / dispersion)
            step = np.linalg.solve(found.information + ridge, found.gradient) - fit
            if step @ found.information @ step < _CONVERGED * self.groups:
                break
            fit += step
        return found
