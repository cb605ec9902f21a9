"""How a task's noise bends the slope of its feedback.

For Gaussian noise e in a logit z, and any function f of the logits, Stein's identity says that
E[e f] = E[variance * df/dz] + the sum over other tasks y of E[covariance with y's noise * df/dz_y].
So the candidates alone tell what the regression of e on a set of features would be, for any given noise:
the features' inverse covariance times those expectations. The true logit is z - e, which feedback reveals.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from drem_tf.noise.evidence import Evidence
from drem_tf.noise.sample import Sample

_KNOTS = np.array([0.005, 0.2, 0.5, 0.8, 0.995])  # quantiles between which the variance is a straight line
_POSITION_KNOTS = 12
_DUPLICATE = 1e-3  # share of a task's spread that the other tasks must leave unexplained
_OUTLYING = 3.0  # standard deviations of surprise at which a row counts as half an outlier


@dataclass(frozen=True, eq=False)
class Parameters:
    """The noise as a vector: L weights that give the candidates' variances, then the covariances by task.

    The weights are the variance at each knot, what an outlier adds to it, and what each segment adds.
    """

    levels: np.ndarray  # [M, L] times the weights, the candidates' variances
    shares: np.ndarray  # [L] their mean
    slopes: np.ndarray  # [F, parameters] times the vector, the regression of the noise on the features


class Design:
    """One task's F features, and how they depend on its noise.

    They are its logit (first), the other tasks' logits, the levels (of each knot, of being an outlier, and of
    each segment), and each level times the surprise: what the other tasks do not predict of this one.
    """

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        candidates, own = evidence.candidates, evidence.index
        covariance = candidates.covariance(candidates.deviations)
        spreads = np.diag(covariance)
        others = [k for k in np.flatnonzero(spreads > 1e-10) if k != own]
        explained = _inverse(covariance[np.ix_(others, others)]) @ covariance[others, own]
        if spreads[own] - explained @ covariance[others, own] < _DUPLICATE * spreads[own]:
            others, explained = [], explained[:0]
        self._tasks = np.array([own, *others])
        self._contrast = np.concatenate([[1], -explained]).astype(np.float32)
        self.unexplained = float(spreads[own] - explained @ covariance[others, own])
        self.other_spreads = spreads[others]
        knots = evidence.calibration.quantiles(_KNOTS, evidence.logits)
        self.knots = knots if len(knots) else np.zeros(1)
        self.standard_knots = np.clip((self.knots - evidence.logits.mean()) / evidence.logits.std(), -5, 5)

        features, self._levels, self._surprise = self._features(candidates)
        self._centred = candidates.centred(features)
        self.covariance = (self._centred.T @ self._centred).astype(np.float64) / candidates.freedom.sum()
        self._inverse = _inverse(self.covariance)
        self.segment_columns = len(self._tasks) + np.arange(len(self.knots) + 1, self._levels.shape[1])

    def project(self, values: np.ndarray) -> np.ndarray:
        """[F] the regression within requests of the candidates' [M] values on the features."""
        return (
            self._inverse
            @ (values.astype(np.float32) @ self._centred)
            / self._evidence.candidates.freedom.sum()
        )

    def parameters(self, variance: float) -> Parameters:
        """Noise depends on the true logit. Its best guess, given about this `variance`, places each row."""
        logits, knots, surprise = self._evidence.logits, self.knots, self._surprise
        guesses = logits - np.float32(np.clip(variance / self.unexplained, 0, 1)) * surprise
        levels = np.hstack([_hats(guesses, knots), self._levels[:, len(knots) :]])
        weights = self._evidence.candidates.freedom / self._evidence.candidates.freedom.sum()
        weighted = levels * weights[:, None]

        # The derivatives of the levels, and of the levels times the surprise, in the task's own logit.
        steps = np.zeros((len(knots) + 1, levels.shape[1]), np.float32)
        steps[1:-1, : len(knots)] = np.diff(np.eye(len(knots)), axis=0) / np.diff(knots)[:, None]
        rises = steps.take(np.searchsorted(knots, logits), axis=0)
        scale = _OUTLYING**2 * self.unexplained
        rises[:, len(knots)] = 2 * scale * surprise / (surprise**2 + scale) ** 2
        derivatives = np.hstack([rises, self._levels + rises * surprise[:, None]])
        # Other tasks act through the surprise alone, and so not on the knots' levels.
        through_surprise = weights @ derivatives
        through_surprise[: len(knots)] = 0
        through_surprise[levels.shape[1] :][: len(knots)] = weights @ self._levels[:, : len(knots)]

        shares, others = weighted.sum(axis=0, dtype=np.float64), len(self._tasks) - 1
        expectations = np.block(
            [
                [shares[None], np.zeros((1, others))],
                [np.zeros((others, len(shares))), np.eye(others)],
                [derivatives.T @ weighted, np.outer(through_surprise, self._contrast[1:])],
            ]
        )
        return Parameters(levels, levels.mean(axis=0, dtype=np.float64), self._inverse @ expectations)

    def regressors(self) -> np.ndarray:
        """The feedback rows' features, then what else moves feedback and is no noise.

        That is whatever the production score knew beyond the predictions, and the position.
        """
        sample, candidates = self._evidence.feedback, self._evidence.candidates
        columns = [self._features(sample)[0]]
        if "baseline" in sample.rows.column_names:
            scores = candidates.rows["baseline"].to_numpy()
            known = columns[0] @ self.project(_gaussian(scores, scores)).astype(np.float32)
            columns.append((_gaussian(sample.rows["baseline"].to_numpy(), scores) - known)[:, None])
        if "position" in sample.rows.column_names:
            columns.append(_position_effects(sample.rows["position"].to_numpy()))
        elif "baseline" in sample.rows.column_names:  # its order is the best guess at the positions
            order = np.lexsort((-sample.rows["baseline"].to_numpy(), sample.owners))
            columns.append(
                _position_effects(np.argsort(order) - np.searchsorted(sample.owners, sample.owners))
            )
        return np.hstack(columns)

    def _features(self, sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[M, F] features, and the [M, L] levels and [M] surprises in them."""
        deviations = sample.deviations[:, self._tasks]
        surprise = deviations @ self._contrast
        outlying = surprise**2 / (surprise**2 + _OUTLYING**2 * self.unexplained)
        hats = _hats(sample.logits[:, self._evidence.index], self.knots)
        levels = np.hstack([hats, outlying[:, None], self._evidence.membership(sample)])
        return np.hstack([deviations, levels, levels * surprise[:, None]]), levels, surprise


def _hats(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """[M, knots] weights that interpolate between the knots, and are level beyond them."""
    places = np.interp(values, knots, np.arange(len(knots))).astype(np.float32)
    return np.maximum(1 - np.abs(places[:, None] - np.arange(len(knots), dtype=np.float32)), 0)


def _gaussian(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`values` on the scale that makes `reference` standard normal; 0 where missing."""
    reference = reference[np.isfinite(reference)]
    if not len(reference):
        return np.zeros(len(values), np.float32)
    normal = np.linspace(-3.5, 3.5, 29)
    return np.nan_to_num(np.interp(values, np.quantile(reference, special.ndtr(normal)), normal)).astype("f4")


def _position_effects(positions: np.ndarray) -> np.ndarray:
    """[M, E] a free effect for each position, or for each of a few between which the rest lie."""
    knots = np.unique(positions[np.isfinite(positions)])
    if len(knots) > _POSITION_KNOTS:  # attention falls fastest at the top, so the knots crowd there
        knots = knots[np.unique(np.geomspace(1, len(knots), _POSITION_KNOTS).round().astype(int)) - 1]
    return np.nan_to_num(_hats(positions, knots)) if len(knots) else np.empty((len(positions), 0), np.float32)


def _inverse(covariance: np.ndarray) -> np.ndarray:
    """A pseudo-inverse that drops features which repeat others, whatever their units."""
    variances = np.diag(covariance)
    scales = np.where(variances > 1e-12, 1 / np.sqrt(np.maximum(variances, 1e-12)), 0)
    units = np.outer(scales, scales)
    return np.linalg.pinv(covariance * units, 1e-5, hermitian=True) * units if len(scales) else covariance
