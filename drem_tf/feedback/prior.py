"""The prior, which is centred on the upstream's own predictions, and whose strength the data sets."""

from dataclasses import dataclass, replace

import numpy as np

from drem_tf.feedback.design import FeedbackDesign
from drem_tf.feedback.newton import Gaussian, Point

# Standard deviations that stay as they are, in logits.
_OWN_SLOPE = 0.5  # A probability's own slope is likely between 0.5 and 1.5.
_RAW_SLOPE = 1.0  # Less is known of a raw score's scale.
_CONTEXT, _MISSING = 0.3, 0.5
_VAGUE = 3.0  # for the intercept, the position trend and the baseline, which all rows measure
# Standard deviations that the data revises. Each counts as `_PSEUDO_COUNT` well-measured coefficients.
_CROSS_SLOPES, _TABLES, _REQUESTS = 0.1, 0.15, 1.0
_PSEUDO_COUNT = 4
# How far one segment's slope strays from its spline's, as a share of how far that strays from the prior.
_BEND = 0.4


@dataclass(frozen=True, eq=False)
class Prior:
    """Each head starts as its task's prediction: a slope of 1 on its own logit, and no other effect."""

    design: FeedbackDesign
    cross_variances: np.ndarray  # [K] of a head's slopes on the other tasks
    block_variances: np.ndarray  # [blocks + 1, K] within each block of the table, and last of the requests

    @classmethod
    def of(cls, design: FeedbackDesign) -> "Prior":
        """The prior before any data is seen."""
        deviations = np.append(np.full(len(design.starts) - 1, _TABLES), _REQUESTS)
        blocks = np.tile(deviations[:, None] ** 2, design.tasks)
        return cls(design, np.full(design.tasks, _CROSS_SLOPES**2), blocks)

    def gaussian(self, requests: int) -> Gaussian:
        """The prior for rows from that many requests."""
        design, tasks = self.design, np.arange(self.design.tasks)
        dense = np.zeros((design.width, len(tasks)))
        # A raw score is standardised. If it is a logit already, this undoes that.
        dense[design.slopes] = np.tile(np.diag(np.minimum(design.scales.unit, 1)), (design.segments, 1))
        dense[design.intercept] = np.where(design.raw, 0, design.scales.centre)

        deviations = np.full(design.width, _VAGUE)
        deviations[design.missing], deviations[design.context] = _MISSING, _CONTEXT
        precision = np.tile(np.diag(deviations**-2.0), (len(tasks), 1, 1))
        # A spline's slopes mostly move together: their covariance is its variance times 1 + _BEND^2 I.
        spline = np.linalg.inv(1 + _BEND**2 * np.eye(design.segments))
        for k in tasks:
            own = _RAW_SLOPE if design.raw[k] else _OWN_SLOPE
            variances = np.where(tasks == k, own**2, self.cross_variances[k])
            precision[k, design.slopes, design.slopes] = np.kron(spline, np.diag(1 / variances))
        sizes = [*np.diff(design.starts), requests]
        table = np.repeat(1 / self.block_variances, sizes, axis=0).astype(np.float32)
        return Gaussian(Point(dense, np.zeros_like(table)), precision, table)

    def updated(self, prior: Gaussian, posterior: Gaussian) -> "Prior":
        """MacKay's update of each group's variance, to |w|^2 / g.

        g = count - trace(prior precision x posterior covariance) is the number of the group's coefficients
        that the data determines.
        """
        design, (dense, table), start = self.design, posterior.mean, Prior.of(self.design)
        determined = np.add.reduceat(1 - prior.table_precision / posterior.table_precision, design.starts)
        blocks = _variance(
            np.add.reduceat(np.square(table), design.starts), determined, start.block_variances
        )

        cross = np.empty(design.tasks)
        for k, covariance in enumerate(np.linalg.inv(posterior.dense_precision)):
            others = np.flatnonzero(np.arange(design.slopes.stop) % design.tasks != k)
            precision = prior.dense_precision[k][np.ix_(others, others)]
            determined = len(others) - np.sum(precision * covariance[np.ix_(others, others)])
            squares = self.cross_variances[k] * dense[others, k] @ precision @ dense[others, k]
            cross[k] = _variance(squares, determined, start.cross_variances[k])
        return replace(self, cross_variances=cross, block_variances=blocks)


def _variance(squares: np.ndarray, count: np.ndarray, start: np.ndarray) -> np.ndarray:
    return (squares + _PSEUDO_COUNT * start) / (count + _PSEUDO_COUNT)
