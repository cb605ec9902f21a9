"""Variances that need no feedback: a column from the user, or the disagreement of upstream replicas."""

from dataclasses import replace

import numpy as np

from drem_tf.noise.model import Z90, Variance, VarianceSource
from drem_tf.noise.sample import Sample, to_matrix
from drem_tf.noise.task_data import TaskData, VarianceEstimate, bounded

# A bucket or segment with this many rows is drawn half way to the task's mean. Their own mean variance is
# then known to within about a quarter.
_PRIOR_ROWS = 30
_MAX_CORRELATION = 0.999  # keeps the matrix positive definite, so that it has a Cholesky factor


def from_column(data: TaskData) -> VarianceEstimate | None:
    """The means of the user's variance column; None if it has no valid value."""
    values = data.candidates.rows[f"variance:{data.name}"].to_numpy()
    known = np.isfinite(values) & (values >= 0)
    if not known.any():
        return None
    note = (
        f"{1 - known.mean():.1%} of rows have no value in the variance column, and take their bucket's mean."
    )
    return _averages("column", data.candidates, values, known, () if known.all() else (note,))


def from_replicas(data: TaskData) -> VarianceEstimate | None:
    """The variance between replicas; None if no request has two items that all of them scored.

    In a group of n rows, with d a replica's logit less its group's mean, a row has Var[d] / (1 - 1 / n).
    """
    errors, factors = _disagreement(data.candidates, data.name, data.index)
    if not factors.any():
        return None
    values = errors.var(axis=1, ddof=1) / np.where(factors > 0, factors, 1)
    note = "Replicas show only the noise in which they differ. An error that all of them make is not counted."
    # An item's own noise also decides its bucket, so with few replicas the outer buckets would look noisier
    # than they are. The replicas' mean is unrelated to their spread, so rows are bucketed by that instead.
    others = to_matrix(data.candidates.rows[f"replicas:{data.name}"])
    consensus = np.nanmean(np.column_stack([data.logits, others]), axis=1)
    return replace(_averages("replicas", data.candidates, values, factors, (note,)), logits=consensus)


def correlations(candidates: Sample, tasks: dict[str, int]) -> dict[str, dict[str, float]]:
    """The correlation of the noise between `tasks`, whose replicas come from the same models in one order."""
    if len(tasks) < 2:
        return {}
    errors = [_disagreement(candidates, name, index)[0] for name, index in tasks.items()]
    shared = min(error.shape[1] for error in errors)
    # The true logit cancels in the difference of two replicas, which leaves their noise.
    contrasts = np.stack([(e[:, 1:shared] - e[:, :1]).ravel() for e in errors])
    products = contrasts @ contrasts.T
    scales = np.sqrt(np.maximum(np.diag(products), 1e-30))
    matrix = _MAX_CORRELATION * products / np.outer(scales, scales)
    return {a: {b: float(matrix[i, j]) for j, b in enumerate(tasks) if b != a} for i, a in enumerate(tasks)}


def _disagreement(sample: Sample, name: str, index: int) -> tuple[np.ndarray, np.ndarray]:
    """[M, replicas] logits less their group's mean, and [M] the share 1 - 1 / n of the noise that is left.

    Both are 0 on rows that some replica did not score.
    """
    logits = np.column_stack([sample.logits[:, index], to_matrix(sample.rows[f"replicas:{name}"])])
    known = np.isfinite(logits).all(axis=1, keepdims=True)
    values = np.where(known, logits, 0).astype(np.float64)
    counts = np.maximum(sample.totals(known.astype(np.float64)), 1)[sample.group_ids]
    deviations = values - sample.totals(values)[sample.group_ids] / counts
    return known * deviations, (known * (1 - 1 / counts))[:, 0]


def _averages(
    source: VarianceSource, sample: Sample, values: np.ndarray, weights: np.ndarray, notes: tuple[str, ...]
) -> VarianceEstimate:
    """Weighted means of the rows' own variances x, shrunk towards the mean m of all the rows.

    For a part of the rows, with weights w, that is (sum of w x + _PRIOR_ROWS m) / (sum of w + _PRIOR_ROWS).
    """
    values = np.where(weights > 0, values, 0).astype(np.float64)
    overall = np.average(values, weights=weights)

    def mean_over(mask: np.ndarray) -> Variance:
        chosen = weights * mask
        total = chosen.sum() + _PRIOR_ROWS
        mean = (chosen @ values + _PRIOR_ROWS * overall) / total
        # Rows of a group share its mean, so errors are summed by group before they are squared.
        squares = np.square(sample.totals(chosen * (values - mean))).sum()
        # What the shrinkage itself may be off by, as the part's true mean is not the task's.
        shrinkage = _PRIOR_ROWS**2 * values.var() / (chosen.sum() + 1) if not mask.all() else 0
        margin = Z90 * np.sqrt(squares + shrinkage) / (total if not mask.all() else chosen.sum())
        return bounded(mean, mean - margin, mean + margin)

    return VarianceEstimate(source, mean_over, notes)
