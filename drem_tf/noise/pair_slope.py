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
from drem_tf.noise.pairs import Pairs
from drem_tf.noise.shrinkage import PRIOR_SHARE, PRIOR_SHARE_DEVIATION, Posterior
from drem_tf.noise.stein import Design
from drem_tf.noise.task_data import Profile, TaskData, bounded

LEAST_GROUPS = 20  # with fewer, the dispersion of the regression cannot be estimated
_MOST_SHARE = 0.98  # of the spread; a reliability of exactly 0 would leave no order to learn
_FREE_SCALE = 1.0  # likely size, in logits, of the effect of a position or of a segment's bias
_FEATURE_SCALE = 0.3  # likely effect, in logits, of one standard deviation of another feature
_OWN_SCALE = 9.0  # the same for the task's own logit: so wide that it constrains nothing
_MOST_CONDITIONAL_VARIANCE = 1.0  # the correction for it is a second-order expansion, which fails beyond
_ROUNDS = 3  # each changes the estimate by a small fraction of what the last did
_LEAST_POSSIBLE = 0.02  # share of the draws; with fewer within bounds, their quantiles are unreliable


def estimate(tasks: list[tuple[TaskData, Pairs]]) -> dict[str, Profile]:
    """All tasks at once, as they pool what they show of whether noise is correlated between tasks."""
    fits = {data.name: _Fit(data, pairs) for data, pairs in tasks if pairs.groups >= LEAST_GROUPS}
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


def assumed(data: TaskData, reason: str) -> Profile:
    """What stands in where the feedback cannot show the noise."""
    variance = bounded(PRIOR_SHARE * data.spread, 0, _MOST_SHARE * data.spread)
    note = f"{reason} It is assumed to be {PRIOR_SHARE:.0%} of the predictions' variance within requests."
    return Profile.constant("assumed", variance, note)


class _Fit:
    def __init__(self, data: TaskData, pairs: Pairs) -> None:
        self._spread = data.spread
        self._design = design = Design(data)
        self._flattening, self._lift = data.calibration.attenuation()
        regressors = design.regressors()
        features, total = len(design.covariance), regressors.shape[1]
        self._free = np.eye(total)[:, [*design.segment_columns, *range(features, total)]]
        scales = np.full(total, _FREE_SCALE)
        effects = np.r_[_OWN_SCALE, np.full(features - 1, _FEATURE_SCALE)]
        scales[:features] = effects / np.sqrt(np.maximum(np.diag(design.covariance), 1e-12))
        self._likelihood = pairs.likelihood(regressors, scales)
        self._infer(0, np.zeros(len(data.logits)))

    def _infer(self, variance: float, conditional: np.ndarray) -> None:
        """Sets the posterior, given the mean noise `variance` and each candidate's u so far."""
        design = self._design
        self._parameters = parameters = design.parameters(variance)
        slope = 1 / (1 + self._flattening * conditional.mean())
        offset = self._lift * design.project(conditional) if variance else np.zeros(len(design.covariance))
        offset[0] += slope
        extra = len(self._free) - len(offset)
        noise = np.pad(parameters.slopes, [(0, extra), (0, 0)])
        likelihood = self._likelihood.of(np.pad(offset, (0, extra)), np.hstack([-slope * noise, self._free]))
        self.posterior = Posterior(
            design, parameters.shares, likelihood, np.full(self._free.shape[1], _FREE_SCALE)
        )

    def refine(self, support: np.ndarray) -> None:
        """One round: u = v s / (v + s) for a noise variance v, with s the true logit's own variance."""
        parameters = self._parameters
        vector = self.posterior.mean(support)[: parameters.slopes.shape[1]]
        variances = np.maximum(parameters.levels @ vector[: len(parameters.shares)].astype(np.float32), 0)
        mean, slopes = variances.mean(), parameters.slopes @ vector
        explained = slopes @ self._design.covariance @ slopes
        # s, given the other tasks, is the value for which E[u] = E[v] - Var[the regression of the noise].
        signal = (mean - explained) * mean / explained if 0 < explained < mean else 0
        self._infer(
            mean, np.minimum(variances * signal / (variances + signal + 1e-30), _MOST_CONDITIONAL_VARIANCE)
        )

    def profile(self, support: np.ndarray) -> Profile:
        parameters, most = self._parameters, _MOST_SHARE * self._spread
        draws = self.posterior.draws(support)
        means = draws @ parameters.shares
        possible = (means >= 0) & (means <= most)
        if possible.mean() < _LEAST_POSSIBLE:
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
        # The data have not narrowed the prior even fourfold.
        if means.std() > PRIOR_SHARE_DEVIATION / 4 * self._spread:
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
