"""Predictions against feedback: exact sums on a fine grid of logits, pooled later into buckets."""

from dataclasses import dataclass

import numpy as np

from drem_tf.noise.links import Link
from drem_tf.noise.model import Z90, Estimate

# The grid is even in asinh(logit), which suits probabilities and raw scores alike without seeing the data.
_STEPS = 128  # bins for each unit of asinh: 0.008 logits wide near 0, and 0.8% of a large score
BINS = 32 * _STEPS  # reaches scores of +-4 million
SUMS = 8
# The sums of one bin. The last three are weighted by the inverse propensity.
_ROWS, _POSITIVES, _NOT_BINARY, _WEIGHT, _WEIGHT_SQUARED, _LOGIT, _LABEL, _LABEL_SQUARED = range(SUMS)


def _bins(logits: np.ndarray) -> np.ndarray:
    return np.clip(np.floor(np.arcsinh(logits) * _STEPS) + BINS // 2, 0, BINS - 1).astype(np.intp)


def histogram(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[SUMS, BINS] sums over one task's rows, which add up across batches."""
    known = ~np.isnan(logits + labels)
    if not known.all():
        logits, labels, weights = logits[known], labels[known], weights[known]
    bins = _bins(logits)
    # Most feedback is 0 and adds nothing.
    some = np.flatnonzero(labels)
    values, weighted = labels[some], labels[some] * weights[some]
    sums = np.empty((SUMS, BINS))
    sums[_ROWS] = np.bincount(bins, None, BINS)
    sums[_WEIGHT] = np.bincount(bins, weights, BINS)
    sums[_WEIGHT_SQUARED] = np.bincount(bins, weights**2, BINS)
    sums[_LOGIT] = np.bincount(bins, weights * logits, BINS)
    bins = bins[some]
    sums[_POSITIVES] = np.bincount(bins, values > 0, BINS)
    sums[_NOT_BINARY] = np.bincount(bins, (values < 0) | (values > 1), BINS)
    sums[_LABEL] = np.bincount(bins, weighted, BINS)
    sums[_LABEL_SQUARED] = np.bincount(bins, weighted * values, BINS)
    return sums


def is_binary(sums: np.ndarray) -> bool:
    """Whether all the feedback lies from 0 to 1."""
    return not sums[_NOT_BINARY].any()


@dataclass(frozen=True, eq=False)
class Calibration:
    """One task's feedback over a run of the grid's bins."""

    sums: np.ndarray
    link: Link

    @property
    def rows(self) -> int:
        return int(self.sums[_ROWS].sum())

    @property
    def positives(self) -> int:
        return int(self.sums[_POSITIVES].sum())

    def quantiles(self, shares: np.ndarray, candidates: np.ndarray | None = None) -> np.ndarray:
        """Distinct grid lines that cut the feedback rows at `shares`, leaving no part empty.

        The logits of `candidates` count as much again, since what was shown may be a far tail of them.
        """
        mass = self.sums[_ROWS] / max(self.rows, 1)
        if candidates is not None:
            mass = mass + np.bincount(_bins(candidates), minlength=BINS) / max(len(candidates), 1)
        # Rounding keeps a tie at a cut from falling either way by the order of the sums.
        total = np.round(np.cumsum(mass) / max(mass.sum(), 1), 9)
        lines = np.unique(np.searchsorted(total, shares))
        lines = lines[total[np.minimum(lines, BINS - 1)] < 1] if mass.any() else lines[:0]
        return np.sinh((lines + 1 - BINS // 2) / _STEPS)

    def split(self, edges: np.ndarray) -> list["Calibration"]:
        """The buckets between `edges`, which are grid lines."""
        lines = np.round(np.arcsinh(edges) * _STEPS).astype(np.intp) + BINS // 2
        return [Calibration(part, self.link) for part in np.split(self.sums, lines, axis=1)]

    @property
    def prediction(self) -> float | None:
        """The mean prediction, on the scale of the feedback."""
        weights, logits = self.sums[[_WEIGHT, _LOGIT]][:, self.sums[_ROWS] > 0]
        return float(np.average(self.link.mean(logits / weights), weights=weights)) if self.rows else None

    @property
    def observed(self) -> Estimate | None:
        """The mean feedback m, with its interval.

        With weights w, the effective number of rows is n = (sum of w)^2 / sum of w^2. Let s = Z90^2 / n. A
        rate gets Wilson's interval, which holds with no positives too:

            (m + s / 2 +- sqrt(s m (1 - m) + s^2 / 4)) / (1 + s)

        Any other feedback y gets m +- sqrt(s Var[y]).
        """
        if not self.rows:
            return None
        totals = self.sums.sum(axis=1)
        weight, squares, labels, squared = totals[[_WEIGHT, _WEIGHT_SQUARED, _LABEL, _LABEL_SQUARED]]
        mean, s = labels / weight, Z90**2 * squares / weight**2
        if self.link is Link.LOGISTIC:
            mean = np.clip(mean, 0, 1)
            middle = (mean + s / 2) / (1 + s)
            margin = np.sqrt(s * mean * (1 - mean) + s**2 / 4) / (1 + s)
        else:
            middle, margin = mean, np.sqrt(s * max(squared / weight - mean**2, 0))
        least = -np.inf if self.link is Link.IDENTITY else 0
        return Estimate(
            value=mean, low=np.clip(middle - margin, least, mean), high=max(middle + margin, mean)
        )

    @property
    def bias(self) -> Estimate | None:
        """logit(mean prediction) - logit(mean feedback); None if the second is undefined or infinite."""
        seen = self.observed
        limits = {Link.LOGISTIC: (0, 1), Link.LOG: (0,), Link.IDENTITY: ()}[self.link]
        if seen is None or seen.value in limits:
            return None
        predicted, *observed = self.link.logit(np.array([self.prediction, seen.value, seen.high, seen.low]))
        value, low, high = predicted - np.array(observed)
        return Estimate(value=value, low=low, high=high)

    def attenuation(self) -> tuple[float, float]:
        """`Link.attenuation` at the rates of feedback in this task's deciles."""
        parts = [part.sums.sum(axis=1) for part in self.split(self.quantiles(np.arange(1, 10) / 10))]
        labels, weights = np.transpose(parts)[[_LABEL, _WEIGHT]]
        return self.link.attenuation(np.clip(labels / weights, 0, 1), weights)
