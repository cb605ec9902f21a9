"""The flip-aware pair loss, scaled so that it holds a head to the upstream's order and to nothing else."""

from dataclasses import replace

import numpy as np

from drem_tf.feedback.design import FeedbackDesign
from drem_tf.feedback.newton import Point, Rows

_GAIN_STEPS = 5
# A head that hardly follows its own prediction is not asked to follow it this much more steeply.
_LEAST_SLOPE = 0.1


def matched(
    design: FeedbackDesign, pairs: Rows, twin_strength: np.ndarray, feedback: Rows, point: Point
) -> Rows:
    """`pairs` with `twin_strength` [K] times their twin's variance, matched to the heads at `point`.

    The gain is set so that a head which is its own prediction, at the steepness that the feedback gave it,
    has no reason to grow steeper or flatter. The weights are set so that the pairs bear on a head as much as
    its `feedback` does, which is by the curvature of their losses.
    """
    margins, twin = (
        columns[:, design.slopes].reshape(len(columns), -1, design.tasks).sum(axis=1)
        for columns in (pairs.dense, pairs.twin)
    )
    slopes = (
        (margins * pairs.logits(point)).sum(axis=0) / pairs.gain / (np.square(margins).sum(axis=0) + 1e-9)
    )
    gain, twin = pairs.gain / 2, twin * twin_strength.astype(np.float32)
    for _ in range(_GAIN_STEPS):
        first, second = pairs.derivatives(gain * margins)
        gradient = (first * margins + gain * second * twin).sum(axis=0)
        gain = np.clip(
            gain - gradient / ((second * (margins**2 + twin)).sum(axis=0) + 1e-9), gain / 2, gain * 2
        )

    head_gain = (gain / np.maximum(slopes, _LEAST_SLOPE)).astype(np.float32)
    curvature = head_gain**2 * pairs.derivatives(gain * margins)[1].sum(axis=0)
    wanted = feedback.derivatives(feedback.logits(point))[1].sum(axis=0)
    weights = np.where(design.labelled, wanted / (curvature + 1e-9), 1).astype(np.float32)
    return replace(pairs, gain=head_gain, weights=pairs.weights * weights, twin_strength=twin_strength)
