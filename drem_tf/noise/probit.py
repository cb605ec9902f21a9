"""The DrEM paper's estimator (its Eq. 12), with guards of our own. It measures miscalibration, not noise."""

import numpy as np
from scipy import special

from drem_tf.noise.calibration import Calibration
from drem_tf.noise.model import Variance
from drem_tf.noise.task_data import TaskData, VarianceEstimate, bounded, exactly

_BUCKETS = 20  # narrow enough for one rate to describe each; those with too few outcomes are merged
_MIN_OUTCOMES = 50  # positives, and negatives, in a bucket, which give its rate to within about 14%
_MIN_PROBIT = 0.1  # of the observed rate; the formula divides by it
_MAX_VARIANCE = 4.0  # no useful upstream model's logits are noisier


def equation_12(prediction: np.ndarray | float, observed: np.ndarray | float) -> np.ndarray:
    """v = (8 / pi) ((Phi^-1(prediction) / Phi^-1(observed))^2 - 1), for a bucket's two mean rates."""
    return 8 / np.pi * ((special.ndtri(prediction) / special.ndtri(observed)) ** 2 - 1)


def estimate(data: TaskData) -> VarianceEstimate:
    """Eq. 12 in each bucket. The buckets' errors are independent, so their margins add in squares."""
    edges = _edges(data.calibration)
    raw = np.array([_bucket(part) for part in data.calibration.split(edges)])
    valid = ~np.isnan(raw[:, 0])
    if not valid.any():
        note = "The probit formula is undefined in every bucket, so the task is taken as noise-free."
        return VarianceEstimate.constant("none", exactly(0), note)
    table = np.clip(raw, 0, _MAX_VARIANCE)
    table[~valid] = np.median(table[valid, 0]), 0, _MAX_VARIANCE
    buckets = np.searchsorted(edges, data.logits, side="right")

    def mean_over(mask: np.ndarray) -> Variance:
        shares = np.bincount(buckets[mask], minlength=len(table)) / mask.sum()
        mean = shares @ table[:, 0]
        below, above = np.linalg.norm(shares[:, None] * (table[:, 1:] - table[:, :1]), axis=0)
        return bounded(mean, mean - below, mean + above)

    note = (
        f"Of {len(raw)} buckets, the probit formula was negative in {np.sum(raw[:, 0] < 0)} (set to 0), "
        f"above {_MAX_VARIANCE:g} in {np.sum(raw[:, 0] > _MAX_VARIANCE)} (capped), and undefined in "
        f"{np.sum(~valid)} (set to the median of the rest)."
    )
    return VarianceEstimate("probit", mean_over, (note,), edges)


def _enough(rows: int, positives: int) -> bool:
    return min(positives, rows - positives) >= _MIN_OUTCOMES


def _edges(calibration: Calibration) -> np.ndarray:
    """Buckets of equal counts, merged upwards until each has enough of both outcomes."""
    edges = calibration.quantiles(np.arange(1, _BUCKETS) / _BUCKETS)
    kept, rows, positives = [], 0, 0
    for edge, part in zip([*edges, np.inf], calibration.split(edges), strict=True):
        rows, positives = rows + part.rows, positives + part.positives
        if _enough(rows, positives):
            kept.append(edge)
            rows = positives = 0
    return np.array(kept[:-1])


def _bucket(part: Calibration) -> tuple[float, float, float]:
    """The formula's value and interval; NaN where it is undefined."""
    prediction, seen = part.prediction, part.observed
    if prediction is None or seen is None or not 0 < seen.value < 1:
        return np.nan, np.nan, np.nan
    if abs(special.ndtri(seen.value)) < _MIN_PROBIT or (prediction - 0.5) * (seen.value - 0.5) < 0:
        return np.nan, np.nan, np.nan
    with np.errstate(divide="ignore"):
        value, *ends = equation_12(prediction, np.array([seen.value, seen.low, seen.high]))
    return value, min(ends), np.inf if seen.low <= 0.5 <= seen.high else max(ends)
