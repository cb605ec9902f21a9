"""What an estimator is given about one task, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from drem_tf.noise.calibration import Calibration
from drem_tf.noise.model import Variance, VarianceSource
from drem_tf.noise.sample import Sample


@dataclass(frozen=True, eq=False)
class TaskData:
    """One task's part of the statistics. The samples hold only rows that have its prediction."""

    name: str
    index: int
    candidates: Sample
    feedback: Sample
    calibration: Calibration
    segments: list[tuple[str, str]]  # (column, value)

    @cached_property
    def logits(self) -> np.ndarray:
        """[M] this task's logits on the candidates."""
        return np.ascontiguousarray(self.candidates.logits[:, self.index])

    @cached_property
    def spread(self) -> float:
        """The variance of the logits within requests."""
        spread = self.candidates.covariance(self.logits[:, None].astype(np.float64)).item()
        return spread if spread > 1e-12 else 0.0  # Less is the rounding of equal logits.

    def membership(self, sample: Sample) -> np.ndarray:
        """[M, S] whether each of the sample's rows is in each segment."""
        inside = np.empty((sample.rows.num_rows, len(self.segments)), bool)
        for s, (column, value) in enumerate(self.segments):
            inside[:, s] = pc.equal(sample.rows[f"segment:{column}"], value).to_numpy()
        return inside


@dataclass(frozen=True)
class VarianceEstimate:
    """What an estimator found for one task.

    Attributes:
        source: The estimator's name in the noise file.
        mean_over: Gives the mean variance of the candidates that a boolean mask picks.
        notes: Remarks for the user, a sentence each.
        edges: The edges between buckets, if the estimator has buckets of its own.
        logits: The values by which to bucket the candidates, if not the task's own logits.
    """

    source: VarianceSource
    mean_over: Callable[[np.ndarray], Variance]
    notes: tuple[str, ...] = ()
    edges: np.ndarray | None = None
    logits: np.ndarray | None = None

    @classmethod
    def constant(cls, source: VarianceSource, variance: Variance, *notes: str) -> "VarianceEstimate":
        return cls(source, lambda _: variance, notes)


def exactly(variance: float) -> Variance:
    """A variance whose interval has no width."""
    return Variance(variance=variance, low=variance, high=variance)


def bounded(variance: float, low: float, high: float, most: float = np.inf) -> Variance:
    """A variance from 0 to `most`, in an interval that holds it."""
    variance, low, high = np.clip([variance, low, high], 0, most)
    return Variance(variance=variance, low=min(low, variance), high=max(high, variance))
