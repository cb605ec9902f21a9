"""How a task's noise bends the slope of its feedback.

For Gaussian noise e in a logit z, and any function f of the logits, Stein's identity says that
E[e f] = E[variance * df/dz] + the sum over other tasks y of E[covariance with y's noise * df/dz_y].
So the candidates alone tell what the regression of e on a set of features would be, for any given noise:
the features' inverse covariance times those expectations. The true logit is z - e, which feedback reveals.
"""

import numpy as np
from scipy import special

from drem_tf.noise.evidence import Evidence
from drem_tf.noise.sample import Sample

_KNOTS = np.array([0.005, 0.2, 0.5, 0.8, 0.995])  # quantiles between which the variance is a straight line
_POSITION_KNOTS = 12
_DUPLICATE = 1e-3  # share of a task's spread that the other tasks must leave unexplained


def hats(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """[M, knots] weights that interpolate between the knots, and are level beyond them."""
    return np.stack([np.interp(values, knots, unit).astype(np.float32) for unit in np.eye(len(knots))], -1)


class Design:
    """One task's features, and the map from its noise parameters to their coefficients.

    The parameters are the variance at each knot, what each segment adds to it, and the covariance with each
    other task's noise. The features are the task's logit (first), the other tasks' logits, the level of each
    knot and segment, and the task's surprise (what the others do not predict of it) at each of those.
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
        self._tasks = [own, *others]
        self._surprise = np.concatenate([[1], -explained]).astype(np.float32)
        self.other_spreads = spreads[others]
        knots = evidence.calibration.quantiles(_KNOTS, evidence.logits)
        self.knots = knots if len(knots) else np.zeros(1)

        features, self.levels = self._features(candidates)
        self.shares = self.levels.mean(axis=0, dtype=np.float64)
        self.standard_knots = np.clip((self.knots - evidence.logits.mean()) / evidence.logits.std(), -5, 5)
        self.covariance = candidates.covariance(features)
        inverse = _inverse(self.covariance)
        self.noise_slopes = inverse @ self._expectations()
        self._baseline_slopes = np.zeros(len(inverse), np.float32)
        if (baseline := self._baseline(candidates)) is not None:
            shared = candidates.centred(baseline[:, None])[:, 0] @ features / candidates.freedom.sum()
            self._baseline_slopes = (inverse @ shared).astype(np.float32)

    @property
    def level_columns(self) -> slice:
        """Where the levels of the knots, then of the segments, lie among the features."""
        return slice(len(self._tasks), len(self._tasks) + self.levels.shape[1])

    def _features(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        logits = sample.logits[:, self._evidence.index]
        levels = np.hstack([hats(logits, self.knots), self._evidence.membership(sample)])
        deviations = sample.deviations[:, self._tasks]
        return np.hstack([deviations, levels, levels * (deviations @ self._surprise)[:, None]]), levels

    def _expectations(self) -> np.ndarray:
        """[features, parameters] the right side of Stein's identity, for one unit of each parameter."""
        candidates, knots = self._evidence.candidates, self.knots
        weights = candidates.freedom / candidates.freedom.sum()
        surprise = candidates.deviations[:, self._tasks] @ self._surprise
        # The levels' derivatives in the logit: steps between knots, and 0 beyond them and for segments.
        steps = np.zeros((len(knots) + 1, self.levels.shape[1]), np.float32)
        steps[1:-1, : len(knots)] = np.diff(np.eye(len(knots)), axis=0) / np.diff(knots)[:, None]
        rises = steps[np.searchsorted(knots, self._evidence.logits)]
        weighted = self.levels * weights[:, None]
        shares, others = weighted.sum(axis=0, dtype=np.float64), len(self._tasks) - 1
        return np.block(
            [
                [shares[None], np.zeros((1, others))],
                [np.zeros((others, len(shares))), np.eye(others)],
                [rises.T @ weighted, np.zeros((len(shares), others))],
                [
                    (self.levels + rises * surprise[:, None]).T @ weighted,
                    np.outer(shares, self._surprise[1:]),
                ],
            ]
        )

    def _baseline(self, sample: Sample) -> np.ndarray | None:
        """The production score, made Gaussian over the candidates, as it may be on any scale."""
        if "baseline" not in sample.rows.column_names:
            return None
        known = self._evidence.candidates.rows["baseline"].to_numpy()
        known = known[np.isfinite(known)]
        if not len(known):
            return None
        normal = np.linspace(-3.5, 3.5, 29)
        scores = np.interp(
            sample.rows["baseline"].to_numpy(), np.quantile(known, special.ndtr(normal)), normal
        )
        return np.nan_to_num(scores).astype(np.float32)

    def regressors(self) -> np.ndarray:
        """The feedback rows' features, then what else moves feedback and is no noise.

        That is the position, and whatever the production score knew beyond the predictions.
        """
        sample = self._evidence.feedback
        features, _ = self._features(sample)
        columns = [features]
        if (baseline := self._baseline(sample)) is not None:
            columns.append((baseline - features @ self._baseline_slopes)[:, None])
        if "position" in sample.rows.column_names:
            positions = sample.rows["position"].to_numpy()
            logged = np.isfinite(positions)
            knots = np.unique(positions[logged])
            if len(knots) > _POSITION_KNOTS:  # attention falls fastest at the top, so knots crowd there
                knots = knots[np.unique(np.geomspace(1, len(knots), _POSITION_KNOTS).round().astype(int)) - 1]
            if len(knots):
                columns.append(np.nan_to_num(hats(positions, knots)))
        return np.hstack(columns)


def _inverse(covariance: np.ndarray) -> np.ndarray:
    """A pseudo-inverse that drops features which repeat others, whatever their units."""
    variances = np.diag(covariance)
    scales = np.where(variances > 1e-12, 1 / np.sqrt(np.maximum(variances, 1e-12)), 0)
    units = np.outer(scales, scales)
    return np.linalg.pinv(covariance * units, 1e-5, hermitian=True) * units if len(scales) else covariance
