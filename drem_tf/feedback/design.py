"""Requests as the rows of a regression: the columns, the targets and the pairs."""

import numpy as np
from scipy import sparse, special

from drem_tf.config import Config
from drem_tf.data.hashing import mix
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.feedback import arithmetic
from drem_tf.feedback.arithmetic import Coefficients
from drem_tf.feedback.heads import row_means
from drem_tf.feedback.newton import Rows
from drem_tf.feedback.options import Options
from drem_tf.noise import NoiseModel

BINS = 32
# Neighbouring bins also share an effect, this many at a time, which lets a trend show in little data.
_BINS_A_GROUP = 6
# Work grows with the tasks cubed times the segments squared, so many tasks get straight lines.
_SEGMENTS, _MOST_TASKS_WITH_SPLINES = 4, 12
# Positions with an effect of their own, beside the trend in log(position), and positions in all.
_OWN_POSITIONS, _MOST_POSITIONS = 32, 1000
_MOST_PAIRS = 60_000
# A logistic curve with this slope is within 0.01 of the normal distribution function.
PROBIT_SLOPE = 1.702
# Of the spread within requests. With less noise, a pair's target would be 0 or 1, which no head can meet.
LEAST_NOISE_SHARE = 0.05


class FeedbackDesign:
    """The layout of the coefficients, fixed by a `sample` of the training requests.

    Dense columns: the segments of each prediction; whether it is missing; its mean over the request; 1; the
    log of the position; and what the production score knew beyond the predictions.
    Table rows: the features' values and bins; groups of bins; the first positions; and last, the requests.
    Only the segments, the missing flags and the features' rows end up in scores. The rest is there so that
    these are the effects within a request, which are all that a ranking needs.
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
        self.tasks = tasks = len(config.tasks)
        self.raw = np.array([task.kind != "probability" for task in config.tasks.values()])
        self.scales = standardisation(
            sample.logits, self.raw, _SEGMENTS if tasks <= _MOST_TASKS_WITH_SPLINES else 1
        )
        x = arithmetic.within_range(np, self.scales, arithmetic.standardised(np, self.scales, sample.logits))
        deviations = x - row_means(sample, x)
        self.spreads = np.square(deviations).sum(axis=0, dtype=float) / max(len(x) - len(sample), 1)
        self.distances = np.abs(deviations).mean(axis=0, dtype=float)
        self.sometimes_missing = np.flatnonzero(np.isnan(sample.logits).any(axis=0))
        self.measured = np.array([noise.tasks[name].variance > 0 for name in config.tasks])

        labels = [column[~np.isnan(column)] for column in sample.labels[sample.shown].T]
        self.labelled = np.array([len(y) > 0 and np.ptp(y) > 0 for y in labels])
        kinds = [task.kind for task in config.tasks.values()]
        self.ranks = {
            k: ranks(y)
            for k, y in enumerate(labels)
            if self.labelled[k] and (kinds[k] == "amount" or y.min() < 0 or y.max() > 1)
        }

        logged = sample.numbers(config.data.position)[sample.shown] if config.data.position else np.zeros(0)
        logged = logged[~np.isnan(logged)]
        self.top = float(logged.min()) if len(logged) else 0.0
        self.places = int(min(round(np.ptp(logged)) + 1, _MOST_POSITIONS)) if len(logged) else 1
        self.usual_trend = float(np.log1p(self._places(logged)).mean()) if len(logged) else 0.0

        ends = np.cumsum([len(self.scales.low), len(self.sometimes_missing), tasks, 1, 1, 1])
        self.slopes, self.missing, self.context = map(slice, [0, *ends], ends[:3])
        self.intercept, self.trend, self.insight = ends[2:5]
        self.width = int(ends[-1])

        # The group of each bin, and the sizes of the table's blocks, each of which has its own prior.
        self._groups = [
            np.append(0, 1 + np.arange(len(e) + 1) // _BINS_A_GROUP) for e in features.edges.values()
        ]
        sizes = [*np.diff(features.starts), *(groups[-1] + 1 for groups in self._groups), _OWN_POSITIONS + 1]
        self.starts = np.cumsum([0, *sizes])

    def feedback(self, requests: Requests) -> Rows:
        """A row for each shown item, whose targets are its feedback."""
        rows = np.flatnonzero(requests.shown)
        dense, codes, twin = self._items(requests, rows)
        places = np.full(len(rows), np.nan)
        if self.places > 1:
            places = self._places(requests.numbers(str(self.config.data.position))[rows])
            dense[:, self.trend] = np.nan_to_num(np.log1p(places) - self.usual_trend)
            dense[:, self.insight] = self._insight(requests, rows, dense)
        own = np.where(places < _OWN_POSITIONS, places, _OWN_POSITIONS).astype(np.int32)
        codes = np.column_stack([codes, self.starts[-2] + own, self.starts[-1] + requests.segment_ids[rows]])

        labels = requests.labels[rows]
        targets = np.nan_to_num(labels)
        for k, (values, shares) in self.ranks.items():
            targets[:, k] = np.interp(targets[:, k], values, shares)
        weights = (~np.isnan(labels) & self.labelled).astype(np.float32)
        lookups = _lookups(codes, self.starts[-1] + len(requests))
        return Rows(
            dense, lookups, np.clip(targets, 0, 1), weights, np.float32(self._options.twin_share) * twin
        )

    def pairs(self, requests: Requests) -> Rows:
        """A row for each of a sample of pairs of candidates, shown or not.

        Its target is the chance that the upstream's order of the pair is right: 1 less the flip probability.
        Only the twin meets these targets, so the heads learn to undo noise, with no need of labels.
        The gain is such that heads which are the upstream's own logits meet these targets.
        """
        order = np.argsort(
            requests.segment_ids << 32 | (mix(requests.row_keys, 0x9A1) >> np.uint64(32)).astype(int)
        )
        neighbours = np.flatnonzero(np.diff(requests.segment_ids) == 0)
        neighbours = neighbours[:: max(1, -(-len(neighbours) // _MOST_PAIRS))]
        first, second = order[neighbours], order[neighbours + 1]
        (dense, codes, twin), others = self._items(requests, first), self._items(requests, second)

        least = LEAST_NOISE_SHARE * self.spreads * self.scales.unit**2 + 1e-9
        variances = np.maximum(self._noise.item_variances(requests), least)
        margins = requests.logits[first] - requests.logits[second]
        targets = special.ndtr(margins / np.sqrt(variances[first] + variances[second]))
        gain = PROBIT_SLOPE * self.scales.unit / np.sqrt(2 * variances.mean(axis=0))
        size = self.starts[-1] + len(requests)
        lookups = _lookups(codes, size) - _lookups(others[1], size)
        numbers = np.nan_to_num(targets), ~np.isnan(targets), twin + others[2], gain
        return Rows(dense - others[0], lookups, *(values.astype(np.float32) for values in numbers))

    def served_table(self, table: np.ndarray) -> np.ndarray:
        """The features' rows of a fitted table, with each group's effect added to its bins."""
        served, count = table[: self.features.starts[-1]].copy(), len(self.features.starts) - 1
        for n, groups in enumerate(self._groups):
            first = self.starts[len(self.features.vocabularies) + n]
            served[first : first + len(groups)] += table[self.starts[count + n] + groups]
        return served

    def position_effects(self, dense: np.ndarray, table: np.ndarray) -> np.ndarray:
        """[P, K] from fitted coefficients."""
        places = np.arange(self.places)
        trend = np.outer(np.log1p(places) - self.usual_trend, dense[self.trend])
        effects = trend + table[self.starts[-2] + np.minimum(places, _OWN_POSITIONS)]
        return (effects * (self.places > 1)).astype(np.float32)

    def _places(self, positions: np.ndarray) -> np.ndarray:
        return np.clip(positions - self.top, 0, self.places - 1).round()

    def _items(self, requests: Requests, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The dense columns, the features' table rows and the twin's variances of some rows."""
        c, logits = self.scales, requests.logits
        x = arithmetic.standardised(np, c, logits)
        segments = arithmetic.segments(np, c, x[rows])
        dense = np.zeros((len(rows), self.width), np.float32)
        dense[:, self.slopes] = segments - np.clip(0, c.low, c.high)
        dense[:, self.missing] = np.isnan(logits[rows][:, self.sometimes_missing])
        dense[:, self.context] = requests.means(arithmetic.within_range(np, c, x))[requests.segment_ids[rows]]
        dense[:, self.intercept] = 1

        codes, count = self.features.codes(requests)[rows], len(self.features.starts) - 1
        bins = enumerate(self._groups, len(self.features.vocabularies))
        groups = [
            self.starts[count + n] + group[codes[:, f] - self.starts[f]] for n, (f, group) in enumerate(bins)
        ]

        # A raw score's scale can pass for noise, so the twin's is kept below the spread within requests.
        variances = np.minimum(self._noise.item_variances(requests)[rows] / c.unit**2, self.spreads / 2)
        variances += self._options.extra_variance * np.where(self.raw, self.spreads, 1) * self.labelled
        variances = (variances * ~np.isnan(logits[rows])).astype(np.float32)
        twin = np.tile(variances, len(c.low) // self.tasks) * ((segments > c.low) & (segments < c.high))
        return dense, np.column_stack([codes, *groups]), twin

    def _insight(self, requests: Requests, rows: np.ndarray, dense: np.ndarray) -> np.ndarray | float:
        """[M] the production score, standardised and less what the predictions explain of it.

        Where production placed items by knowledge of its own, that would otherwise pass for position bias.
        """
        if not self.config.data.baseline:
            return 0.0
        scores = requests.numbers(self.config.data.baseline)[rows].astype(float)
        known = ~np.isnan(scores)
        if known.sum() <= 2 * self.width or not np.ptp(scores[known]):
            return 0.0
        scores = np.log(scores) if scores[known].min() > 0 else scores
        scores = np.clip(scores, *np.quantile(scores[known], [0.001, 0.999]))[known]
        columns = dense[known, : self.intercept + 1].astype(float)
        fitted = columns @ np.linalg.lstsq(columns.T @ columns, columns.T @ scores, rcond=1e-9)[0]
        rest = np.zeros(len(rows))
        rest[known] = (scores - fitted) / (scores.std() + 1e-30)
        return rest


def standardisation(logits: np.ndarray, raw: np.ndarray, segments: int) -> Coefficients:
    """The coefficients that standardise and cut the predictions. Quantiles keep outliers from moving them."""
    shares = [0.5, 0.1, 0.9, 0.001, 0.999, *np.arange(1, segments) / segments]
    known = [z[~np.isnan(z)].astype(float) for z in logits[:: 1 + len(logits) // 100_000].T]
    centre, lower, upper, least, most, *knots = np.array(
        [np.quantile(z if len(z) else 0, shares) for z in known]
    ).T
    # For a normal distribution these two quantiles are 2.56 standard deviations apart.
    spread = np.where(upper > lower, (upper - lower) / 2.56, (most - least) / 2)
    unit = np.where(raw & (spread > 1e-30), spread, 1)
    # The outer segments reach past the data, so that an upstream that drifts is still followed.
    reach = np.where(raw, unit, np.maximum(most - least, 4))
    bounds = np.clip((np.array([least - reach, *knots, most + reach]) - centre) / unit, -100, 100)
    arrays = {"centre": centre, "unit": unit, "low": bounds[:-1].ravel(), "high": bounds[1:].ravel()}
    return Coefficients(**dict.fromkeys(Coefficients._fields) | {n: np.float32(a) for n, a in arrays.items()})


def ranks(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some amounts, and their ranks among the labels from 0 to 1.

    A head learns an amount's rank, which is what GAUC asks for and what no outlier can move far.
    """
    values = np.unique(np.quantile(labels, np.linspace(0, 1, 257), method="nearest"))
    ordered = np.sort(labels)
    places = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return values, (places - places[0]) / (places[-1] - places[0])


def _lookups(codes: np.ndarray, size: int) -> sparse.csr_array:
    """[M, size] a 1 at each of `codes` [M, F]."""
    starts = np.arange(len(codes) + 1, dtype=np.int32) * codes.shape[1]
    entries = np.ones(codes.size, np.float32), codes.astype(np.int32).ravel(), starts
    return sparse.csr_array(entries, shape=(len(codes), size))
