"""How well each prediction matches its feedback on the shown rows, before and after the heads correct it."""

from typing import Any

import numpy as np
from scipy import special

from drem_tf.data.requests import Requests
from drem_tf.data.scales import from_logits
from drem_tf.evaluation.accumulator import Measurements
from drem_tf.evaluation.position_bias import FeedbackModel

STAGES = ("before", "after")
# Rows are summed in fixed, narrow bins of the logit (or logarithm), which merge across chunks.
_BIN_EDGES = np.arange(-16, 16, 0.1)
# The summary joins those into at most this many groups of equal size, each with about 20 positives or more.
_GROUPS, _POSITIVES = 10, 20
# A prediction is miscalibrated if it is typically off by this share of the mean, and chance is ruled out.
_MISCALIBRATED, _ERROR_RATE = 0.1, 0.01


def measure(requests: Requests, heads: FeedbackModel) -> dict:
    """[stages, K, 5, bins] sums of rows, predictions, feedback, squared errors and positives."""
    sums = np.zeros((len(STAGES), len(requests.config.tasks), 5, len(_BIN_EDGES) + 1))
    corrected = heads.logged(requests)
    for k, (task, is_amount) in enumerate(zip(requests.config.tasks.values(), heads.is_amount, strict=True)):
        rows = np.flatnonzero(np.isfinite(requests.labels[:, k] + requests.logits[:, k] + corrected[:, k]))
        labels, inverse = requests.labels[rows, k], np.exp if is_amount else special.expit
        logged = from_logits(requests.logits[rows, k], "amount" if task.kind == "amount" else "probability")
        for stage, predictions in enumerate([logged.astype(np.float64), corrected[rows, k]]):
            if STAGES[stage] == "before" and is_amount and task.kind == "logit":
                continue  # A raw score says nothing of the size of a grade.
            bins = np.searchsorted(inverse(_BIN_EDGES), predictions)
            columns = None, predictions, labels, np.square(labels - predictions), labels > 0
            sums[stage, k] = [np.bincount(bins, column, sums.shape[-1]) for column in columns]
    return {"calibration": sums}


def summarise(measurements: Measurements) -> dict[str, Any]:
    """The entry `calibration`, for the tasks whose mean feedback is above 0."""
    if "calibration" not in measurements.totals:
        return {}
    tasks = zip(measurements.config.tasks, measurements.totals["calibration"].swapaxes(0, 1), strict=True)
    curves = {
        name: {stage: _curve(sums) for stage, sums in zip(STAGES, stages, strict=True) if sums[0].any()}
        for name, stages in tasks
        if stages[1, 2].sum() > 0
    }
    return {"calibration": curves}


def _curve(sums: np.ndarray) -> dict[str, Any]:
    """The calibration curve, and its error, from one stage's sums.

    A group of n rows has the gap d = mean prediction - mean feedback, whose variance by chance is
    v = sum of squared errors / n^2. Then, with the groups weighted by their rows,

        error = sqrt(mean of (d^2 - v)) / mean feedback

    Were the prediction calibrated, the sum of d^2 / v would be chi-squared with one degree for each group.
    """
    bin_rows, *_, positives = sums
    count = int(np.clip(positives.sum() // _POSITIVES, 1, _GROUPS))
    groups = np.minimum(count * (np.cumsum(bin_rows) - bin_rows / 2) // bin_rows.sum(), count - 1).astype(int)
    grouped = np.array([np.bincount(groups, column) for column in sums[:4]])
    rows, predicted, observed, squares = grouped[:, grouped[0] > 0]
    gaps, variances = (predicted - observed) / rows, np.maximum(squares, 1e-30) / rows**2
    error = np.sqrt(max(np.average(gaps**2 - variances, weights=rows), 0)) / (observed.sum() / rows.sum())
    beyond_chance = special.chdtrc(len(rows), np.sum(gaps**2 / variances)) < _ERROR_RATE
    return {
        "predicted": predicted / rows,
        "observed": observed / rows,
        "margins": special.ndtri(0.975) * np.sqrt(np.maximum(variances - gaps**2 / rows, 0)),
        "ratio": predicted.sum() / observed.sum(),
        "error": error,
        "miscalibrated": bool(beyond_chance and error > _MISCALIBRATED),
    }
