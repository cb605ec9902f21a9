"""Each task's part in the model's scores, from the model's own explanations."""

from typing import Any

import numpy as np

from drem_tf.data.requests import Requests
from drem_tf.evaluation import pairs
from drem_tf.evaluation.accumulator import Measurements
from drem_tf.evaluation.intervals import ratio


def measure(requests: Requests, scores: np.ndarray, model: Any) -> dict:
    """Sums for two figures, from the `model`'s split of each score into a share for each task.

    A task's part in the score is Cov[its share, score] / Var[score] within requests. The other figure is the
    change in agreement with each prediction, on a sample of pairs, if one task's share is counted twice.
    """
    tasks = requests.config.tasks
    if list(getattr(model, "config", requests.config).tasks) != list(tasks):
        return {}
    shares = model.explain(requests)[0] if len(requests) else requests.logits
    # Scores that are not finite have no shares, and are left out.
    known = np.isfinite(shares).all(axis=1, keepdims=True) & np.isfinite(scores)[:, None]
    scores, shares = np.where(known, scores[:, None], 0), np.where(known, shares, 0)
    centred = scores - requests.means(scores)[requests.segment_ids]
    sample = pairs.sample(requests.offsets, requests.row_keys)
    changes = (pairs.order(scores + shares, *sample) - pairs.order(scores, *sample)) / 2
    truth = pairs.order(requests.logits, *sample) * np.array(requests.config.directions, np.float32)
    return {
        "score variance": np.square(centred).sum(),
        "share covariances": centred[:, 0] @ shares,
        "pairs won": (changes.T @ truth).astype(np.float64),
        "pairs sampled": np.count_nonzero(truth, axis=0),
    }


def summarise(measurements: Measurements) -> dict[str, Any]:
    """The entries `drivers` and `steering`, if they were measured."""
    totals = measurements.totals
    if "share covariances" not in totals:
        return {}
    tasks = ratio(totals["share covariances"], totals["score variance"])
    return {
        "drivers": {"tasks": tasks, "remainder": 1 - tasks.sum()},
        "steering": ratio(totals["pairs won"], totals["pairs sampled"]),
    }
