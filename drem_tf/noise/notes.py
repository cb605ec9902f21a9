"""Plain statements about what the logs can and cannot show."""

import numpy as np

from drem_tf.config import Config
from drem_tf.noise.model import Estimate
from drem_tf.noise.sample import Sample

# Shares of pairs in the right order. Under the first, a prediction is too close to a coin toss to be of use.
# The gap to the second keeps a weak task from changing sides by luck from one day to the next.
_NEAR_CHANCE = 0.52
_USEFUL = 0.53


def beats_chance(accuracy: Estimate | None) -> bool | None:
    """Whether a prediction orders shown pairs usefully better than a coin toss; None if that is unclear."""
    if accuracy and accuracy.low > 0.5 and accuracy.value >= _USEFUL:
        return True
    return False if accuracy and accuracy.high < _NEAR_CHANCE else None


def on_task(accuracy: Estimate | None, missing: float) -> list[str]:
    """Notes on a prediction that may not beat chance, or that the share `missing` of rows lack."""
    notes = []
    if accuracy and not beats_chance(accuracy):
        if accuracy.high < 0.5:
            finding = (
                "The predictions run against the feedback, so check that the label and the sign are right"
            )
        elif accuracy.high < _NEAR_CHANCE:
            finding = "The predictions do not beat chance within requests by any useful margin"
        else:
            finding = "The feedback leaves open whether the predictions beat chance within requests"
        notes.append(f"{finding}: they order {accuracy.value:.0%} of shown pairs as the feedback does.")
    if missing:
        notes.append(f"{100 * missing:.3g}% of rows lack this prediction, and were left out.")
    return notes


def on_logs(config: Config, feedback: Sample, rows: int, shown: int) -> tuple[str, ...]:
    """Notes on what the logs lack, and which way that moves an estimate from feedback."""
    notes = []
    if config.data.baseline and not config.data.position:
        notes.append(
            "No position is logged (data.position), so items are taken to have been shown in the order of "
            "data.baseline. If they were reordered afterwards, the noise may be understated."
        )
    elif not config.data.position or np.isnan(feedback.rows["position"].to_numpy()).all():
        notes.append(
            "No position is logged (data.position). If items with higher predictions were placed higher, "
            "position bias passes for skill and the noise is understated."
        )
    if shown == rows:
        notes.append(
            "Every row counts as shown. If the log leaves out candidates that were not shown, the variances "
            "describe shown items only and understate the noise among all candidates. If it fills their "
            "labels with 0, set data.shown."
        )
    if not config.data.propensity:
        notes.append(
            "No propensity is logged (data.propensity). That costs nothing if items were chosen by chance, "
            "by these predictions or by data.baseline. If something else that predicts feedback chose them, "
            "the noise is overstated."
        )
    return tuple(notes)
