"""Requests as the rows of a regression: the columns, the targets and the pairs."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse, special

from drem_tf.config import Config
from drem_tf.data.hashing import mix
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.feedback import arithmetic
from drem_tf.feedback.arithmetic import Coefficients
from drem_tf.feedback.heads import row_means
from drem_tf.feedback.newton import Point, Rows
from drem_tf.feedback.options import Options
from drem_tf.noise import NoiseModel

BINS = 32  # for each numeric feature
# Neighbouring bins also share an effect, this many at a time, which lets a trend show in little data.
_BINS_PER_GROUP = 6
# Work grows with the tasks cubed times the segments squared, so many tasks get straight lines.
_SEGMENTS, _MOST_TASKS_WITH_SPLINES = 4, 12
# Positions with an effect of their own, beside the trend in log(position), and positions in all.
_OWN_POSITIONS, _MOST_POSITIONS = 32, 1000
# The pairs are weighted to match the feedback, so more of them would mostly cost time.
_MOST_PAIRS = 60_000
# A logistic curve with this slope is within 0.01 of the normal distribution function.
PROBIT_SLOPE = 1.702
# Of the variance within requests. With less noise, a pair's target would be 0 or 1, which no head can meet.
LEAST_NOISE_SHARE = 0.05


class FeedbackDesign:
    """The layout of the coefficients, fixed by a `sample` of the training requests.

    Only `slopes`, `missing`, `intercept` and the features' table rows are served in the item mix. The rest is
    there so that these are the effects within a request, which are all that a ranking needs.

    Attributes:
        slopes: The dense columns of the segments of each prediction.
        missing: Those that flag a missing prediction, for the tasks in `sometimes_missing`.
        context: Those of each prediction's mean over the request.
        intercept: The column of ones.
        position_trend: The column of the log of the position.
        baseline: The column of what the production score knew beyond the predictions.
        starts: Where each block of the table starts: the features' values and bins, the groups of bins, the
            positions, and last the requests. Each block has a prior variance of its own.
        raw: [K] the tasks whose predictions are not probabilities.
        labelled: [K] the tasks whose labels differ.
        noisy: [K] the tasks whose noise has a variance above 0.
        label_ranks: By task number, the `ranks` of labels that are amounts or grades.
    """

    def __init__(
        self,
        sample: Requests,
        config: Config,
        noise: NoiseModel,
        features: FeatureStatistics,
        options: Options,
    ) -> None:
        self.config, self.features, self._noise, self._options = config, features, noise, options
        self.tasks = len(config.tasks)
        self.segments = _SEGMENTS if self.tasks <= _MOST_TASKS_WITH_SPLINES else 1
        self.raw = np.array([task.kind != "probability" for task in config.tasks.values()])
        self.noisy = np.array([noise.tasks[name].variance > 0 for name in config.tasks])
        self.sometimes_missing = np.flatnonzero(np.isnan(sample.logits).any(axis=0))

        self.scales = standardisation(sample.logits, self.raw, self.segments)
        x = arithmetic.within_range(np, self.scales, arithmetic.standardised(np, self.scales, sample.logits))
        deviations = x - row_means(sample, x)
        self._within_variances = np.square(deviations).sum(axis=0, dtype=float) / max(len(x) - len(sample), 1)
        self.mean_deviations = np.abs(deviations).mean(axis=0, dtype=float)

        labels = [column[~np.isnan(column)] for column in sample.labels[sample.shown].T]
        self.labelled = np.array([len(y) > 0 and np.ptp(y) > 0 for y in labels])
        self.label_ranks = {
            k: ranks(y)
            for k, (y, task) in enumerate(zip(labels, config.tasks.values(), strict=True))
            if self.labelled[k] and (task.kind == "amount" or y.min() < 0 or y.max() > 1)
        }

        self.top_position, self.positions, self._mean_trend = 0.0, 1, 0.0
        logged = sample.numbers(config.data.position)[sample.shown] if config.data.position else np.zeros(0)
        if len(logged := logged[~np.isnan(logged)]):
            self.top_position = float(logged.min())
            self.positions = int(min(round(np.ptp(logged)) + 1, _MOST_POSITIONS))
            self._mean_trend = float(np.log1p(self._from_top(logged)).mean())

        ends = np.cumsum([self.segments * self.tasks, len(self.sometimes_missing), self.tasks, 1, 1, 1])
        self.slopes, self.missing, self.context = map(slice, [0, *ends], ends[:3])
        self.intercept, self.position_trend, self.baseline = ends[2:5]
        self.width = int(ends[-1])

        # For each numeric feature, the group of each of its rows. Missing values have group 0 to themselves.
        self._groups = [
            np.append(0, 1 + np.arange(len(edges) + 1) // _BINS_PER_GROUP)
            for edges in features.edges.values()
        ]
        sizes = [*np.diff(features.starts), *(groups[-1] + 1 for groups in self._groups), _OWN_POSITIONS + 1]
        self.starts = np.cumsum([0, *sizes])
        self.position_rows = slice(*self.starts[-2:])
        self.shared_rows = self.starts[-1]  # all but the requests' own

    def feedback(self, requests: Requests) -> Rows:
        """A row for each shown item, whose targets are its feedback."""
        rows = np.flatnonzero(requests.shown)
        dense, codes, twin = self._columns(requests, rows)
        positions = np.full(len(rows), np.nan)
        if self.positions > 1:
            positions = self._from_top(requests.numbers(str(self.config.data.position))[rows])
            dense[:, self.position_trend] = np.nan_to_num(np.log1p(positions) - self._mean_trend)
            dense[:, self.baseline] = self._baseline_residuals(requests, rows, dense)
        own = np.where(positions < _OWN_POSITIONS, positions, _OWN_POSITIONS).astype(np.int32)
        codes = np.column_stack(
            [codes, self.position_rows.start + own, self.shared_rows + requests.segment_ids[rows]]
        )

        labels = requests.labels[rows]
        targets = np.nan_to_num(labels)
        for k, (values, shares) in self.label_ranks.items():
            targets[:, k] = np.interp(targets[:, k], values, shares)
        return Rows(
            dense,
            _lookups(codes, self.shared_rows + len(requests)),
            targets=np.clip(targets, 0, 1),
            weights=(~np.isnan(labels) & self.labelled).astype(np.float32),
            twin=np.float32(self._options.twin_share) * twin,
        )

    def pairs(self, requests: Requests) -> Rows:
        """A row for each of a sample of pairs of candidates, shown or not: the difference of its two items.

        With z the logits and v their noise variances, the target is the probability that the first item is
        truly ahead, Phi((z_1 - z_2) / sqrt(v_1 + v_2)). It is the twin that must meet these targets, so the
        heads learn to undo noise, with no need of labels. The gain is such that heads which are the
        upstream's own logits meet them.
        """
        # Each request is shuffled by a hash of its rows, and neighbours make the pairs.
        hashes = (mix(requests.row_keys, 0x9A1) >> np.uint64(32)).astype(int)
        order = np.argsort(requests.segment_ids << 32 | hashes)
        neighbours = np.flatnonzero(np.diff(requests.segment_ids) == 0)
        neighbours = neighbours[:: max(1, math.ceil(len(neighbours) / _MOST_PAIRS))]
        first, second = order[neighbours], order[neighbours + 1]
        dense, codes, twin = self._columns(requests, np.concatenate([first, second]))
        count, size = len(first), self.shared_rows + len(requests)

        least = LEAST_NOISE_SHARE * self._within_variances * self.scales.unit**2 + 1e-9
        variances = np.maximum(self._noise.item_variances(requests), least)
        margins = requests.logits[first] - requests.logits[second]
        targets = special.ndtr(margins / np.sqrt(variances[first] + variances[second]))
        return Rows(
            dense[:count] - dense[count:],
            _lookups(codes[:count], size) - _lookups(codes[count:], size),
            targets=np.nan_to_num(targets).astype(np.float32),
            weights=(~np.isnan(targets)).astype(np.float32),
            twin=twin[:count] + twin[count:],
            gain=(PROBIT_SLOPE * self.scales.unit / np.sqrt(2 * variances.mean(axis=0))).astype(np.float32),
        )

    def served_table(self, table: np.ndarray) -> np.ndarray:
        """The features' rows of a fitted table, with each group's effect added to its bins."""
        served = table[: self.features.starts[-1]].copy()
        for feature, group_rows in self._group_rows():
            served[self.starts[feature] : self.starts[feature + 1]] += table[group_rows]
        return served

    def position_effects(self, point: Point) -> np.ndarray:
        """[P, K] what each position adds to the logits, by the fitted coefficients `point`."""
        positions = np.arange(self.positions)
        trend = np.outer(np.log1p(positions) - self._mean_trend, point.dense[self.position_trend])
        effects = trend + point.table[self.position_rows][np.minimum(positions, _OWN_POSITIONS)]
        return (effects * (self.positions > 1)).astype(np.float32)

    def _from_top(self, positions: np.ndarray) -> np.ndarray:
        """Logged positions as whole numbers from 0."""
        return np.clip(positions - self.top_position, 0, self.positions - 1).round()

    def _group_rows(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each numeric feature's number, and for each of its table rows, the table row of its group."""
        for feature, groups in enumerate(self._groups, len(self.features.vocabularies)):
            yield feature, self.starts[feature + len(self._groups)] + groups

    def _columns(self, requests: Requests, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The dense columns, the features' table rows and the twin's variances of some rows."""
        c, missing = self.scales, np.isnan(requests.logits[rows])
        x = arithmetic.standardised(np, c, requests.logits)
        segments = arithmetic.segments(np, c, x[rows])
        dense = np.zeros((len(rows), self.width), np.float32)
        dense[:, self.slopes] = segments - np.clip(0, c.low, c.high)
        dense[:, self.missing] = missing[:, self.sometimes_missing]
        dense[:, self.context] = requests.means(arithmetic.within_range(np, c, x))[requests.segment_ids[rows]]
        dense[:, self.intercept] = 1

        codes = self.features.codes(requests)[rows]
        groups = [group_rows[codes[:, f] - self.starts[f]] for f, group_rows in self._group_rows()]

        # A raw score's scale can pass for noise, so the twin's is kept below the variance within requests.
        within = self._within_variances
        variances = np.minimum(self._noise.item_variances(requests)[rows] / c.unit**2, within / 2)
        variances += self._options.extra_variance * np.where(self.raw, within, 1) * self.labelled
        # Small noise moves only the segment in which a prediction lies.
        inside = (segments > c.low) & (segments < c.high)
        twin = np.tile((variances * ~missing).astype(np.float32), self.segments) * inside
        return dense, np.column_stack([codes, *groups]), twin

    def _baseline_residuals(
        self, requests: Requests, rows: np.ndarray, dense: np.ndarray
    ) -> np.ndarray | float:
        """[M] the production score, standardised and less what the predictions explain of it.

        Where production placed items by knowledge of its own, that would otherwise pass for position bias.
        """
        if not self.config.data.baseline:
            return 0.0
        scores = requests.numbers(self.config.data.baseline)[rows].astype(float)
        known = ~np.isnan(scores)
        scores = scores[known]
        if len(scores) <= 2 * self.width or not np.ptp(scores):
            return 0.0
        scores = np.log(scores) if scores.min() > 0 else scores
        scores = np.clip(scores, *np.quantile(scores, [0.001, 0.999]))
        columns = dense[known, : self.intercept + 1].astype(float)
        explained = columns @ np.linalg.lstsq(columns.T @ columns, columns.T @ scores, rcond=1e-9)[0]
        residuals = np.zeros(len(rows))
        residuals[known] = (scores - explained) / (scores.std() + 1e-30)
        return residuals


def standardisation(logits: np.ndarray, raw: np.ndarray, segments: int) -> Coefficients:
    """The coefficients that standardise and cut the predictions. Quantiles keep outliers from moving them."""
    shares = [0.5, 0.1, 0.9, 0.001, 0.999, *np.arange(1, segments) / segments]
    known = [z[~np.isnan(z)].astype(float) for z in logits[:: 1 + len(logits) // 100_000].T]
    quantiles = np.array([np.quantile(z if len(z) else 0, shares) for z in known])
    centre, lower, upper, least, most, *knots = quantiles.T
    # For a normal distribution these two quantiles are 2.56 standard deviations apart.
    spread = np.where(upper > lower, (upper - lower) / 2.56, (most - least) / 2)
    unit = np.where(raw & (spread > 1e-30), spread, 1)
    # The outer segments reach past the data, so that an upstream that drifts is still followed.
    reach = np.where(raw, unit, np.maximum(most - least, 4))
    bounds = np.clip((np.array([least - reach, *knots, most + reach]) - centre) / unit, -100, 100)
    arrays = {"centre": centre, "unit": unit, "low": bounds[:-1].ravel(), "high": bounds[1:].ravel()}
    return Coefficients(**dict.fromkeys(Coefficients._fields) | {n: np.float32(a) for n, a in arrays.items()})


def ranks(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Up to 257 quantiles of the labels, and their mid-ranks scaled to run from 0 to 1.

    A head learns an amount's rank, which is what GAUC asks for and what no outlier can move far.
    """
    values = np.unique(np.quantile(labels, np.linspace(0, 1, 257), method="nearest"))
    ordered = np.sort(labels)
    sums = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return values, (sums - sums[0]) / (sums[-1] - sums[0])


def _lookups(codes: np.ndarray, size: int) -> sparse.csr_array:
    """[M, size] with a 1 at each of `codes` [M, F]."""
    starts = np.arange(len(codes) + 1, dtype=np.int32) * codes.shape[1]
    entries = np.ones(codes.size, np.float32), codes.astype(np.int32).ravel(), starts
    return sparse.csr_array(entries, shape=(len(codes), size))
