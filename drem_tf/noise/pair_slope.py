"""The default estimator. Noise shows as feedback that follows a prediction's gaps less than one for one."""

import numpy as np

from drem_tf.noise.evidence import Evidence, Profile, bounded
from drem_tf.noise.model import Z90, Variance
from drem_tf.noise.pairs import Pairs
from drem_tf.noise.shrinkage import SHARE_DOUBT, USUAL_SHARE, Posterior
from drem_tf.noise.stein import Design

LEAST_GROUPS = 20
_MOST_SHARE = 0.98  # of the spread; a reliability of exactly 0 would leave no order to learn
_FREE_SCALE = 1.0  # likely size, in logits, of the effect of a position or of a segment's bias
_MOST_DOUBT = 1.0  # the correction for it is an expansion in small doubts
_ROUNDS = 3


def estimate(tasks: list[tuple[Evidence, Pairs]]) -> dict[str, Profile]:
    """All tasks at once, as they pool what they show of whether noise is correlated between tasks."""
    fits = {evidence.name: _Fit(evidence, pairs) for evidence, pairs in tasks if pairs.groups >= LEAST_GROUPS}
    support = np.zeros(1)
    for remaining in reversed(range(_ROUNDS)):
        support = sum((fit.posterior.covariance_support for fit in fits.values()), np.zeros(1))
        for fit in fits.values() if remaining else ():
            fit.refine(support)
    too_few = "Feedback tells shown items apart in only {} requests, too few to measure the noise."
    return {
        e.name: fits[e.name].profile(support) if e.name in fits else assumed(e, too_few.format(pairs.groups))
        for e, pairs in tasks
    }


def assumed(evidence: Evidence, reason: str) -> Profile:
    """What stands in where the feedback cannot show the noise."""
    variance = bounded(USUAL_SHARE * evidence.spread, 0, _MOST_SHARE * evidence.spread)
    note = f"{reason} It is assumed to be {USUAL_SHARE:.0%} of the predictions' variance within requests."
    return Profile.constant("assumed", variance, note)


class _Fit:
    def __init__(self, evidence: Evidence, pairs: Pairs) -> None:
        self._spread = evidence.spread
        self._design = design = Design(evidence)
        self._flattening, self._lift = evidence.calibration.blur()
        regressors = design.regressors()
        features, total = len(design.covariance), regressors.shape[1]
        self._free = np.eye(total)[:, [*design.segment_columns, *range(features, total)]]
        scales = np.full(total, _FREE_SCALE)
        scales[:features] = 0.3 / np.sqrt(np.maximum(np.diag(design.covariance), 1e-12))
        scales[0] *= 30
        self._likelihood = pairs.likelihood(regressors, scales)
        self._infer(0, np.zeros(len(evidence.logits)))

    def _infer(self, variance: float, doubts: np.ndarray) -> None:
        """`doubts` are the variance of each candidate's true logit that is left given the predictions."""
        design = self._design
        self._parameters = parameters = design.parameters(variance)
        slope = 1 / (1 + self._flattening * doubts.mean())
        offset = self._lift * design.project(doubts)
        offset[0] += slope
        extra = len(self._free) - len(offset)
        noise = np.pad(parameters.slopes, [(0, extra), (0, 0)])
        likelihood = self._likelihood.of(np.pad(offset, (0, extra)), np.hstack([-slope * noise, self._free]))
        self.posterior = Posterior(
            design, parameters.shares, likelihood, np.full(self._free.shape[1], _FREE_SCALE)
        )

    def refine(self, support: np.ndarray) -> None:
        """Feedback follows a curve, so doubt about the true logit bends it. Corrects for the doubt so far."""
        parameters = self._parameters
        vector = self.posterior.mean(support)[: parameters.slopes.shape[1]]
        variances = np.maximum(parameters.levels @ vector[: len(parameters.shares)].astype(np.float32), 0)
        mean, slopes = variances.mean(), parameters.slopes @ vector
        explained = slopes @ self._design.covariance @ slopes
        # The true logit's own variance, given the other tasks: the value that leaves the right mean doubt.
        signal = (mean - explained) * mean / explained if 0 < explained < mean else 0
        self._infer(mean, np.minimum(variances * signal / (variances + signal + 1e-30), _MOST_DOUBT))

    def profile(self, support: np.ndarray) -> Profile:
        parameters, most = self._parameters, _MOST_SHARE * self._spread
        draws = self.posterior.draws(support)[:, : len(parameters.shares)]
        means = draws @ parameters.shares
        possible = (means >= 0) & (means <= most)
        if possible.mean() < 0.02:
            return self._beyond_bounds(means)

        def over(mask: np.ndarray) -> Variance:
            values = draws @ parameters.levels[mask].mean(axis=0, dtype=np.float64)
            # Draws out of bounds cannot be the answer, but they show that the bound itself can.
            (low, high), (least, middle, highest) = (
                np.quantile(values, [0.05, 0.95]),
                np.quantile(values[possible], [0.05, 0.5, 0.95]),
            )
            return bounded(middle, min(low, least), max(high, highest), most if mask.all() else np.inf)

        notes = []
        if means.std() > SHARE_DOUBT / 4 * self._spread:
            notes.append("Feedback is thin, so the interval is wide. More logs or a replica would narrow it.")
        if np.median(means) > 0.8 * self._spread:
            notes.append(_MOSTLY_NOISE)
        return Profile("pair_slope", over, tuple(notes))

    def _beyond_bounds(self, means: np.ndarray) -> Profile:
        most, reach = _MOST_SHARE * self._spread, Z90 * means.std()
        if np.median(means) > 0:
            return Profile.constant("pair_slope", bounded(most, most - reach, most), _MOSTLY_NOISE)
        note = (
            "Feedback follows the predictions' gaps more than one for one, so the upstream model is "
            "underconfident, or position bias is unaccounted for. That hides any noise, so the variance is "
            "set to 0."
        )
        return Profile.constant("pair_slope", bounded(0, 0, reach), note)


_MOSTLY_NOISE = (
    "Nearly all of the predictions' variance within requests counts as noise. An overconfident model "
    "looks the same."
)
