"""The default estimator. Noise shows as feedback that follows a prediction's gaps less than one for one.

`pairs` regresses the feedback on features of the logits, which gives the likelihood of coefficients b.
`stein` says which b any given noise would cause, and `shrinkage` averages over priors of the noise:

    b = slope (unit vector of the own logit - C^-1 D (a, c)) + lift C^-1 E[u f] + free coefficients

Here u is a candidate's conditional variance: that of its true logit, given all its predictions. Feedback is
a curved function of the true logit, so u flattens and lifts it (`Link.attenuation`), and
slope = 1 / (1 + flattening E[u]). As u depends on the noise in turn, the two are found by iteration.
"""

import numpy as np

from drem_tf.noise.model import Z90, Variance
from drem_tf.noise.pairs import FeedbackPairs
from drem_tf.noise.shrinkage import PRIOR_SHARE, PRIOR_SHARE_DEVIATION, Posterior
from drem_tf.noise.stein import TaskFeatures
from drem_tf.noise.task_data import TaskData, VarianceEstimate, bounded

MIN_GROUPS = 20  # with fewer, the dispersion of the regression cannot be estimated
_MAX_SHARE = 0.98  # of the spread; a reliability of exactly 0 would leave no order to learn
_FREE_SCALE = 1.0  # likely size, in logits, of the effect of a position or of a segment's bias
_FEATURE_SCALE = 0.3  # likely effect, in logits, of one standard deviation of another feature
_OWN_SCALE = 9.0  # the same for the task's own logit: so wide that it constrains nothing
_MAX_CONDITIONAL_VARIANCE = 1.0  # the correction for it is a second-order expansion, which fails beyond
_ROUNDS = 3  # each changes the estimate by a small fraction of what the last did
_MIN_POSSIBLE = 0.02  # share of the draws; with fewer within bounds, their quantiles are unreliable
_MOSTLY_NOISE = 0.8  # of the spread; the prior makes more than this implausible
_MOSTLY_NOISE_NOTE = (
    "Nearly all of the predictions' variance within requests counts as noise. An overconfident model "
    "looks the same."
)


def estimate(tasks: list[tuple[TaskData, FeedbackPairs]]) -> dict[str, VarianceEstimate]:
    """Estimates all the tasks together, as they pool their evidence that noise covaries between tasks."""
    fits = {data.name: _Fit(data, pairs) for data, pairs in tasks if pairs.groups >= MIN_GROUPS}
    evidence = np.zeros(1)
    for remaining in reversed(range(_ROUNDS)):
        evidence = sum((fit.posterior.log_evidence for fit in fits.values()), np.zeros(1))
        for fit in fits.values() if remaining else ():
            fit.refine(evidence)
    too_few = "Feedback tells shown items apart in only {} requests, too few to measure the noise."
    return {
        data.name: fits[data.name].result(evidence)
        if data.name in fits
        else assumed(data, too_few.format(pairs.groups))
        for data, pairs in tasks
    }


def assumed(data: TaskData, reason: str) -> VarianceEstimate:
    """What stands in where the feedback cannot show the noise."""
    variance = bounded(PRIOR_SHARE * data.spread, 0, _MAX_SHARE * data.spread)
    note = f"{reason} It is assumed to be {PRIOR_SHARE:.0%} of the predictions' variance within requests."
    return VarianceEstimate.constant("assumed", variance, note)


class _Fit:
    """One task's regression, and the posterior of its noise so far."""

    def __init__(self, data: TaskData, pairs: FeedbackPairs) -> None:
        self._spread = data.spread
        self._features = features = TaskFeatures(data)
        self._flattening, self._lift = data.calibration.attenuation()
        regressors = features.regressors()
        count, total = len(features.covariance), regressors.shape[1]
        # The coefficients that noise does not explain: each segment's bias, production's and the positions'.
        self._free = np.eye(total)[:, [*features.segment_columns, *range(count, total)]]
        scales = np.full(total, _FREE_SCALE)
        effects = np.r_[_OWN_SCALE, np.full(count - 1, _FEATURE_SCALE)]
        scales[:count] = effects / np.sqrt(np.maximum(np.diag(features.covariance), 1e-12))
        self._likelihood = pairs.likelihood(regressors, scales)
        self._infer(0, np.zeros(len(data.logits)))

    def _infer(self, variance: float, conditional: np.ndarray) -> None:
        """Sets the posterior, given the mean noise `variance` and each candidate's u so far."""
        features = self._features
        self._parameters = parameters = features.parameters(variance)
        slope = 1 / (1 + self._flattening * conditional.mean())
        offset = (
            self._lift * features.project(conditional) if variance else np.zeros(len(features.covariance))
        )
        offset[0] += slope
        extra = len(self._free) - len(offset)
        noise = np.pad(parameters.slopes, [(0, extra), (0, 0)])
        likelihood = self._likelihood.of(np.pad(offset, (0, extra)), np.hstack([-slope * noise, self._free]))
        self.posterior = Posterior(
            features, parameters.basis_means, likelihood, np.full(self._free.shape[1], _FREE_SCALE)
        )

    def refine(self, evidence: np.ndarray) -> None:
        """One round: u = v s / (v + s) for a noise variance v, with s the true logit's own variance."""
        parameters = self._parameters
        vector = self.posterior.mean(evidence)[: parameters.slopes.shape[1]]
        variances = np.maximum(parameters.basis @ vector[: len(parameters.basis_means)].astype(np.float32), 0)
        mean, slopes = variances.mean(), parameters.slopes @ vector
        explained = slopes @ self._features.covariance @ slopes
        # The features explain the part v^2 / (v + s) of the noise, so s = v (v - explained) / explained.
        signal = (mean - explained) * mean / explained if 0 < explained < mean else 0
        self._infer(
            mean, np.minimum(variances * signal / (variances + signal + 1e-30), _MAX_CONDITIONAL_VARIANCE)
        )

    def result(self, evidence: np.ndarray) -> VarianceEstimate:
        """The posterior median and 90% interval, for a mean variance from 0 to nearly all of the spread."""
        parameters, most = self._parameters, _MAX_SHARE * self._spread
        draws = self.posterior.draws(evidence)
        means = draws @ parameters.basis_means
        possible = (means >= 0) & (means <= most)
        if possible.mean() < _MIN_POSSIBLE:
            return self._beyond_bounds(means)

        def mean_over(mask: np.ndarray) -> Variance:
            values = draws @ (mask / np.count_nonzero(mask) @ parameters.basis)
            # Draws out of bounds cannot be the answer, but they show that the bound itself can.
            low, high = np.quantile(values, [0.05, 0.95])
            least, middle, highest = np.quantile(values[possible], [0.05, 0.5, 0.95])
            return bounded(middle, min(low, least), max(high, highest), most if mask.all() else np.inf)

        notes = []
        # The data have not narrowed the prior even fourfold.
        if means.std() > PRIOR_SHARE_DEVIATION / 4 * self._spread:
            notes.append("Feedback is thin, so the interval is wide. More logs or a replica would narrow it.")
        if np.median(means) > _MOSTLY_NOISE * self._spread:
            notes.append(_MOSTLY_NOISE_NOTE)
        return VarianceEstimate("pair_slope", mean_over, tuple(notes))

    def _beyond_bounds(self, means: np.ndarray) -> VarianceEstimate:
        """The nearer bound, for when nearly all the draws of the mean variance lie outside the bounds."""
        most, margin = _MAX_SHARE * self._spread, Z90 * means.std()
        if np.median(means) > 0:
            return VarianceEstimate.constant(
                "pair_slope", bounded(most, most - margin, most), _MOSTLY_NOISE_NOTE
            )
        note = (
            "Feedback follows the predictions' gaps more than one for one, so the upstream model is "
            "underconfident, or position bias is unaccounted for. That hides any noise, so the variance is "
            "set to 0."
        )
        return VarianceEstimate.constant("pair_slope", bounded(0, 0, margin), note)
