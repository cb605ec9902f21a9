"""The flip-aware pair loss, scaled so that it holds a head to the upstream's order and to nothing else."""

from dataclasses import replace

import numpy as np

from drem_tf.feedback.design import FeedbackDesign
from drem_tf.feedback.newton import Point, Rows

# Newton steps for the gain, each of which may halve or double it.
_GAIN_STEPS = 5
# A head that hardly follows its own prediction counts as this steep, which bounds its gain.
_LEAST_SLOPE = 0.1


def matched(
    design: FeedbackDesign, pairs: Rows, twin_strength: np.ndarray, feedback: Rows, point: Point
) -> Rows:
    """`pairs` with `twin_strength` [K] times their twin's variance, matched to the heads at `point`.

    Let d be a pair's difference in a task's own prediction, g the factor for which the logits g d have the
    least pair loss, and b the head's least-squares slope on d. With a gain of g / b, the pairs make a head
    neither steeper nor flatter than the feedback did. The weights then give the pairs' loss the same total
    curvature as the `feedback`'s, so that the two bear equally on a head.
    """

    def over_segments(columns: np.ndarray) -> np.ndarray:
        return columns[:, design.slopes].reshape(len(columns), -1, design.tasks).sum(axis=1)

    margins, twin = over_segments(pairs.dense), over_segments(pairs.twin) * twin_strength.astype(np.float32)
    gain = pairs.gain / 2
    for _ in range(_GAIN_STEPS):
        first, second = pairs.derivatives(gain * margins)
        gradient = (first * margins + gain * second * twin).sum(axis=0)
        hessian = (second * (margins**2 + twin)).sum(axis=0) + 1e-9
        gain = np.clip(gain - gradient / hessian, gain / 2, gain * 2)

    products = (margins * pairs.logits(point)).sum(axis=0) / pairs.gain
    slopes = products / (np.square(margins).sum(axis=0) + 1e-9)
    head_gain = (gain / np.maximum(slopes, _LEAST_SLOPE)).astype(np.float32)
    pair_curvature = head_gain**2 * pairs.derivatives(gain * margins)[1].sum(axis=0)
    feedback_curvature = feedback.derivatives(feedback.logits(point))[1].sum(axis=0)
    weights = np.where(design.labelled, feedback_curvature / (pair_curvature + 1e-9), 1).astype(np.float32)
    return replace(pairs, gain=head_gain, weights=pairs.weights * weights, twin_strength=twin_strength)
