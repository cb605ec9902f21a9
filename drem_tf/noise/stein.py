"""How a task's noise changes the regression of its feedback on the predictions.

Let the logit be z = t + e, with t the true logit and e Gaussian noise of variance v. Let c_y be the
covariance of e with the noise of another task y. For any function f of the logits, Stein's identity says

    E[e f] = E[v df/dz] + sum over y of c_y E[df/dz_y]

Take for f each of F features with covariance C, and let v be a sum of L basis functions, v = basis . a.
The right side is then a matrix D times the vector (a, c), and the regression of e on the features is

    C^-1 E[e f] = C^-1 D (a, c)

C and D come from the candidates alone. Feedback reveals the regression of t = z - e, which is 1 on z less
the regression of e. So feedback is a linear measurement of (a, c). All moments are within requests.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from drem_tf.noise.sample import Sample
from drem_tf.noise.task_data import TaskData

# The variance is piecewise linear between these quantiles of the logit. The outer two are far out, so that
# few candidates lie beyond them, where it is flat.
_KNOTS = np.array([0.005, 0.2, 0.5, 0.8, 0.995])
_MAX_STANDARD_KNOT = 5  # standard deviations; a knot further out would dominate exp(trend * knot)
_POSITION_KNOTS = 12  # enough to give each place of a usual screen its own effect
# Other tasks that leave less than this share of a task's spread unexplained repeat it, noise and all.
_DUPLICATE = 1e-3
_OUTLYING = 3.0  # a residual of this many standard deviations, rare in Gaussian noise, is half an outlier
_CONSTANT = 1e-10  # a spread that is float32's rounding of equal logits
_COLLINEAR = 1e-5  # relative eigenvalues below this are the rounding of float32 products


@dataclass(frozen=True, eq=False)
class NoiseParameters:
    """The noise as a vector (a, c): L weights that give the variances, then the covariances by task.

    The weights are the variance at each knot, what an outlier adds to it, and what each segment adds.
    """

    basis: np.ndarray  # [M, L] the candidates' variances are basis @ a
    basis_means: np.ndarray  # [L] the task's mean variance is basis_means @ a
    slopes: np.ndarray  # [F, parameters] C^-1 D


class TaskFeatures:
    """One task's F features, and how they depend on its noise.

    The features are its logit (first), the other tasks' logits, the L basis functions, and each of those
    times the residual r = z - sum over y of beta_y z_y: the part of this task's logit that the others do not
    predict. The basis functions are a linear spline's, one for each knot, then the outlier score
    r^2 / (r^2 + s) with s = _OUTLYING^2 Var[r], then an indicator of each segment.

    Attributes:
        covariance: [F, F] C.
        spread, other_spreads: The variances within requests of its logit, and of the other tasks' logits.
        knots, standard_knots: The spline's knots, as logits and in standard deviations from the mean.
        segment_columns: Which features are the segments' indicators.
    """

    def __init__(self, data: TaskData) -> None:
        self._data = data
        candidates, own = data.candidates, data.index
        covariance = candidates.task_covariance
        spreads = np.diag(covariance)
        others = [k for k in np.flatnonzero(spreads > _CONSTANT) if k != own]
        # Least squares on the others' logits o: beta = Cov[o]^-1 Cov[o, z], Var[r] = Var[z] - beta.Cov[o, z].
        beta = _inverse(covariance[np.ix_(others, others)]) @ covariance[others, own]
        if spreads[own] - beta @ covariance[others, own] < _DUPLICATE * spreads[own]:
            others, beta = [], beta[:0]
        self._tasks = np.array([own, *others])
        self._contrast = np.zeros(len(spreads), np.float32)  # r = logits . contrast
        self._contrast[self._tasks] = [1, *-beta]
        self._residual_variance = float(spreads[own] - beta @ covariance[others, own])
        self.spread, self.other_spreads = spreads[own], spreads[others]
        knots = data.calibration.quantiles(_KNOTS, data.logits)
        self.knots = knots if len(knots) else np.zeros(1)
        standard = (self.knots - data.logits.mean()) / data.logits.std()
        self.standard_knots = np.clip(standard, -_MAX_STANDARD_KNOT, _MAX_STANDARD_KNOT)

        # The logits' block of C is the same for every task, so only the features derived from them are new.
        derived, self._basis, self._residuals = self._derived_features(candidates)
        self._centred = candidates.centred(derived)
        crossed, own_block = self._covariances(self._centred)
        self.covariance = np.block(
            [[covariance[np.ix_(self._tasks, self._tasks)], crossed], [crossed.T, own_block]]
        )
        self._inverse = _inverse(self.covariance)
        self.segment_columns = len(self._tasks) + np.arange(len(self.knots) + 1, self._basis.shape[1])

    def project(self, values: np.ndarray) -> np.ndarray:
        """[F] the regression within requests of the candidates' [M] values on the features."""
        return self._inverse @ np.concatenate(self._covariances(values.astype(np.float32)))

    def _covariances(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariances within requests of [M, ...] values with the logits, and with the other features."""
        candidates = self._data.candidates
        with_logits = (candidates.centred_logits.T @ values)[self._tasks].astype(np.float64)
        with_derived = (self._centred.T @ values).astype(np.float64)
        return with_logits / candidates.degrees_of_freedom, with_derived / candidates.degrees_of_freedom

    def parameters(self, variance: float) -> NoiseParameters:
        """Builds D. `variance` is the task's mean noise variance, as far as it is known.

        The variance depends on the true logit, so a row's basis is taken at the best linear guess of that,
        z - r variance / Var[r]. By Stein's identity, the blocks of D are

                              weight a_l              covariance c_y
            own logit         E[basis_l]              0
            other logit y'    0                       1 if y' = y, else 0
            derived f         E[basis_l df/dz]        -beta_y E[df/dr]
        """
        logits, knots, residuals = self._data.logits, self.knots, self._residuals
        guesses = logits - np.float32(np.clip(variance / self._residual_variance, 0, 1)) * residuals
        basis = np.hstack([_spline_basis(guesses, knots), self._basis[:, len(knots) :]])
        weights = self._data.candidates.centring_factors / self._data.candidates.centring_factors.sum()
        weighted = basis * weights[:, None]

        # df/dz of the basis: the spline's slopes, 2 s r / (r^2 + s)^2 for outliers, and 0 for segments.
        steps = np.zeros((len(knots) + 1, basis.shape[1]), np.float32)
        steps[1:-1, : len(knots)] = np.diff(np.eye(len(knots)), axis=0) / np.diff(knots)[:, None]
        slopes = steps.take(np.searchsorted(knots, logits), axis=0)
        s = _OUTLYING**2 * self._residual_variance
        slopes[:, len(knots)] = 2 * s * residuals / (residuals**2 + s) ** 2
        # d(f r)/dz = f + r df/dz, as dr/dz = 1.
        derivatives = np.hstack([slopes, self._basis + slopes * residuals[:, None]])
        # df/dz_y = -beta_y df/dr, and df/dr is df/dz less the part that passes through the spline.
        by_residual = weights @ derivatives
        by_residual[: len(knots)] = 0
        by_residual[basis.shape[1] :][: len(knots)] = weights @ self._basis[:, : len(knots)]

        means, others = _column_sums(weighted), len(self._tasks) - 1
        expectations = np.block(
            [
                [means[None], np.zeros((1, others))],
                [np.zeros((others, len(means))), np.eye(others)],
                [derivatives.T @ weighted, np.outer(by_residual, self._contrast[self._tasks[1:]])],
            ]
        )
        return NoiseParameters(basis, _column_sums(basis) / len(basis), self._inverse @ expectations)

    def regressors(self) -> np.ndarray:
        """The feedback rows' features, then what else moves feedback and is no noise.

        That is whatever the production score knew beyond the predictions, and the position.
        """
        sample, candidates = self._data.feedback, self._data.candidates
        columns = [sample.deviations.take(self._tasks, axis=1), self._derived_features(sample)[0]]
        if "baseline" in sample.rows.column_names:
            scores = candidates.rows["baseline"].to_numpy()
            slopes = self.project(_normal_scores(scores, scores)).astype(np.float32)
            known = columns[0] @ slopes[: len(self._tasks)] + columns[1] @ slopes[len(self._tasks) :]
            columns.append((_normal_scores(sample.rows["baseline"].to_numpy(), scores) - known)[:, None])
        if "position" in sample.rows.column_names:
            columns.append(_position_effects(sample.rows["position"].to_numpy()))
        elif "baseline" in sample.rows.column_names:  # Its order is the best guess at the positions.
            groups = sample.group_ids
            order = np.lexsort((-sample.rows["baseline"].to_numpy(), groups))
            columns.append(_position_effects(np.argsort(order) - np.searchsorted(groups, groups)))
        return np.hstack(columns)

    def _derived_features(self, sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[M, 2 L] the features after the logits, and the [M, L] basis and [M] residuals that they hold."""
        residuals = sample.deviations @ self._contrast
        outlying = residuals**2 / (residuals**2 + _OUTLYING**2 * self._residual_variance)
        spline = _spline_basis(sample.logits[:, self._data.index], self.knots)
        basis = np.hstack([spline, outlying[:, None], self._data.membership(sample)])
        return np.hstack([basis, basis * residuals[:, None]]), basis, residuals


def _spline_basis(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """[M, knots] weights that interpolate linearly between the knots, and are constant beyond them."""
    places = np.interp(values, knots, np.arange(len(knots))).astype(np.float32)
    basis = np.empty((len(values), len(knots)), np.float32)
    for knot in range(len(knots)):
        basis[:, knot] = np.maximum(1 - np.abs(places - knot), 0)
    return basis


def _column_sums(values: np.ndarray) -> np.ndarray:
    """In float64. For few columns, this is several times faster than `sum(axis=0)`."""
    return np.ones(len(values)) @ values


def _normal_scores(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`values` on the scale that makes `reference` standard normal; 0 where missing."""
    reference = reference[np.isfinite(reference)]
    if not len(reference):
        return np.zeros(len(values), np.float32)
    normal = np.linspace(-3.5, 3.5, 29)  # Further out, a full sample has only some dozens of rows.
    return np.nan_to_num(np.interp(values, np.quantile(reference, special.ndtr(normal)), normal)).astype("f4")


def _position_effects(positions: np.ndarray) -> np.ndarray:
    """[M, E] a free effect for each position, or for each of a few between which the rest lie."""
    knots = np.unique(positions[np.isfinite(positions)])
    if not len(knots):
        return np.empty((len(positions), 0), np.float32)
    if len(knots) > _POSITION_KNOTS:  # Attention falls fastest at the top, so the knots crowd there.
        knots = knots[np.unique(np.geomspace(1, len(knots), _POSITION_KNOTS).round().astype(int)) - 1]
    return np.nan_to_num(_spline_basis(positions, knots))


def _inverse(covariance: np.ndarray) -> np.ndarray:
    """A pseudo-inverse that drops features which repeat others, whatever their units."""
    if not len(covariance):
        return covariance
    variances = np.diag(covariance)
    scales = np.where(variances > 1e-12, 1 / np.sqrt(np.maximum(variances, 1e-12)), 0)
    units = np.outer(scales, scales)
    return np.linalg.pinv(covariance * units, _COLLINEAR, hermitian=True) * units
