"""The prior, which is centred on the upstream's own predictions, and whose strength the data sets."""

from dataclasses import dataclass, replace

import numpy as np

from drem_tf.feedback.design import FeedbackDesign
from drem_tf.feedback.newton import Gaussian, Point

# Standard deviations, in logits. Those of the other tasks' slopes and of the tables are only where the
# estimates start, and count as much as `_PSEUDO_COUNT` well-measured coefficients.
_OWN_SLOPE, _RAW_SLOPE, _OTHER_SLOPES = 0.5, 1.0, 0.1
_TABLES, _REQUESTS, _CONTEXT, _MISSING, _FREE = 0.15, 1.0, 0.3, 0.5, 3.0
_PSEUDO_COUNT = 4
# How far one segment's slope strays from its spline's, as a share of how far that strays from the prior.
_BEND = 0.4


@dataclass(frozen=True, eq=False)
class Prior:
    """Each head starts as its task's prediction: a slope of 1 on its own logit, and no other effect."""

    design: FeedbackDesign
    others: np.ndarray  # [K] the variance of a head's slopes on the other tasks
    blocks: np.ndarray  # [blocks + 1, K] the variance within each block of the table, and of the requests

    @classmethod
    def of(cls, design: FeedbackDesign) -> "Prior":
        deviations = np.append(np.full(len(design.starts) - 1, _TABLES), _REQUESTS)
        return cls(
            design, np.full(design.tasks, _OTHER_SLOPES**2), np.tile(deviations[:, None] ** 2, design.tasks)
        )

    def gaussian(self, requests: int) -> Gaussian:
        """The prior for rows from that many requests."""
        design, tasks = self.design, np.arange(self.design.tasks)
        dense = np.zeros((design.width, len(tasks)))
        # A raw score is standardised. If it is a logit already, this undoes that.
        dense[design.slopes] = np.tile(np.diag(np.minimum(design.scales.unit, 1)), (len(self._bends), 1))
        dense[design.intercept] = np.where(design.raw, 0, design.scales.centre)

        deviations = np.full(design.width, _FREE)
        deviations[design.missing], deviations[design.context] = _MISSING, _CONTEXT
        precision = np.tile(np.diag(deviations**-2.0), (len(tasks), 1, 1))
        for k in tasks:
            own = _RAW_SLOPE if design.raw[k] else _OWN_SLOPE
            variances = np.where(tasks == k, own**2, self.others[k])
            precision[k, design.slopes, design.slopes] = np.kron(self._bends, np.diag(1 / variances))
        table = np.repeat(1 / self.blocks, [*np.diff(design.starts), requests], axis=0).astype(np.float32)
        return Gaussian(Point(dense, np.zeros_like(table)), precision, table)

    def updated(self, prior: Gaussian, posterior: Gaussian) -> "Prior":
        """MacKay's update: a block's variance is its sum of squares over the number that data pin down."""
        design, (dense, table) = self.design, posterior.mean
        determined = np.add.reduceat(1 - prior.table_precision / posterior.table_precision, design.starts)
        squares = np.add.reduceat(np.square(table), design.starts)
        start = Prior.of(design)
        blocks = (squares + _PSEUDO_COUNT * start.blocks) / (determined + _PSEUDO_COUNT)

        others = np.empty(design.tasks)
        for k, covariance in enumerate(np.linalg.inv(posterior.dense_precision)):
            on = np.flatnonzero(np.arange(design.slopes.stop) % design.tasks != k)
            precision = prior.dense_precision[k][np.ix_(on, on)]
            count = len(on) - np.sum(precision * covariance[np.ix_(on, on)])
            squared = self.others[k] * dense[on, k] @ precision @ dense[on, k]
            others[k] = (squared + _PSEUDO_COUNT * start.others[k]) / (count + _PSEUDO_COUNT)
        return replace(self, others=others, blocks=blocks)

    @property
    def _bends(self) -> np.ndarray:
        """[S, S] the precision of a spline's slopes, which mostly move together, at a variance of 1."""
        segments = self.design.slopes.stop // self.design.tasks
        return np.linalg.inv(1 + _BEND**2 * np.eye(segments))
