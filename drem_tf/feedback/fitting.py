"""Fitting the heads, in bounded memory.

The first part of the training requests settles the layout, the prior's strength, the position effects and the
pair loss's weight. Each further part then refines the coefficients, with the fit so far as its prior.
"""

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from drem_tf.config import Config
from drem_tf.data import grouping
from drem_tf.data.requests import Requests
from drem_tf.data.statistics import FeatureStatistics
from drem_tf.errors import InputError
from drem_tf.feedback import newton
from drem_tf.feedback.arithmetic import sigmoid
from drem_tf.feedback.calibration import calibrated
from drem_tf.feedback.design import BINS, Design, without_twin
from drem_tf.feedback.evidence import Evidence
from drem_tf.feedback.heads import Heads
from drem_tf.feedback.newton import Gaussian, Point, Rows
from drem_tf.feedback.options import Options
from drem_tf.feedback.prior import Prior
from drem_tf.noise import NoiseModel

log = logging.getLogger(__name__)

# A part ends once it has this many labels on shown rows, or this many predictions in all.
_PART_LABELS, _PART_PREDICTIONS = 1_200_000, 12_000_000
_MOST_STEPS, _LATER_STEPS = 6, 2
# In nats. A step that gains less on every task ends a fit, and a smaller lead on validation is no lead.
_SETTLED, _CLEAR_LEAD = 10.0, 3.0
_STRETCH_PRECISION = 4.0  # A head may be about half as steep, or half as steep again.
_FIXED = 1e8  # a precision that holds a coefficient where it is


@dataclass(frozen=True, eq=False)
class Fitted:
    heads: Heads
    evidence: Evidence
    history: list[dict[str, float]]  # the mean losses after each Newton step


def fit_heads(train: Iterable[Requests], config: Config, noise: NoiseModel) -> Heads:
    """Heads for the requests in `train`, which can be gone through twice, with no validation requests."""
    return fit(train, (), config, noise, FeatureStatistics.of(train, config)).heads


def fit(
    train: Iterable[Requests],
    validation: Iterable[Requests],
    config: Config,
    noise: NoiseModel,
    statistics: FeatureStatistics,
    earlier: Evidence | None = None,
) -> Fitted:
    """Fits the heads. The result depends on the rows alone, and on no seed.

    Args:
        earlier: From the last accepted model. Each task uses it unless that is clearly worse on `validation`.
    """
    noise = noise.select(config.tasks)
    options, remaining = Options.of(config), parts(train)
    first = next(remaining, None)
    if first is None or not (first.sizes > 1).any():
        raise InputError("No training request has two items, so it has no pairs. Check data.request.")
    design = Design(first, config, noise, statistics.with_bins(BINS), options)
    solver = _Solver(design, options, next(parts(validation), None))
    rows = design.feedback(first)
    prior, fitted = solver.first_part(first, rows, earlier)
    shared = design.starts[-1]
    request_effects = fitted.mean.table[shared:]
    for requests in remaining if design.labelled.any() else ():
        so_far = solver.for_requests(fitted, len(requests))
        fitted = solver.solve([design.feedback(requests)], so_far, so_far.mean, _LATER_STEPS)
    for_first = Point(fitted.mean.dense, np.concatenate([fitted.mean.table[:shared], request_effects]))
    heads = calibrated(design, fitted._replace(mean=for_first), first, rows, options.mix)
    return Fitted(heads, Evidence.of(design, prior, fitted), solver.history)


def parts(chunks: Iterable[Requests]) -> Iterator[Requests]:
    """The requests in parts that are each large enough to fit on, and small enough to hold."""
    held: list[Requests] = []
    for chunk in filter(len, chunks):
        tasks = len(chunk.config.tasks)
        pieces = min(1 + int(chunk.shown.sum()) * tasks // (3 * _PART_LABELS), len(chunk))
        for requests in (
            map(chunk.take, np.array_split(np.arange(len(chunk)), pieces)) if pieces > 1 else [chunk]
        ):
            held.append(requests)
            rows, shown = np.sum([(part.table.num_rows, part.shown.sum()) for part in held], axis=0)
            if rows * tasks >= _PART_PREDICTIONS or shown * tasks >= _PART_LABELS:
                yield grouping.joined(held)
                held = []
    if held:
        yield grouping.joined(held)


class _Solver:
    def __init__(
        self,
        design: Design,
        options: Options,
        validation: Requests | None,
    ) -> None:
        self._design, self._options = design, options
        self._validation = design.feedback(validation) if validation else None
        self._prior, self._clock = Prior.of(design), time.perf_counter()
        self.history: list[dict[str, float]] = []
        # A task to avoid is held to fall where a wanted one rises, and the other way round.
        self._signs = np.zeros((design.width, design.tasks))
        directions = np.array(design.config.directions)
        signs = np.outer(directions, directions) * options.monotone
        self._signs[design.slopes] = np.tile(signs, (design.slopes.stop // design.tasks, 1))

    def first_part(
        self, requests: Requests, rows: Rows, earlier: Evidence | None
    ) -> tuple[Gaussian, Gaussian]:
        """The prior that the data chose, and the posterior."""
        design = self._design
        prior = fitted = self._prior.gaussian(len(requests))
        if design.labelled.any():
            prior, fitted = self._with_strengths(rows, len(requests))
        pairs = self._pairs(requests, rows, fitted.mean)

        def candidate(
            prior: Gaussian, weight: float | np.ndarray, start: Gaussian, most: int = _MOST_STEPS
        ) -> Gaussian:
            weights = np.where(design.labelled, weight, design.measured).astype(np.float32)
            data = [
                part for part in (rows, replace(pairs, weights=pairs.weights * weights)) if part.weights.any()
            ]
            return self.solve(data, prior, start.mean, most) if data else start

        # From the weakest up, as each is then a good start for the next. A stronger one wins a close call.
        weights = sorted(self._options.pair_weights)[
            : None if self._validation and design.labelled.any() else 1
        ]
        fitted = latest = candidate(prior, weights[0], fitted)
        chosen = np.full(design.tasks, weights[0])
        for weight in weights[1:]:
            latest = candidate(prior, weight, latest, _LATER_STEPS)
            fitted, taken = self._better(latest, fitted)
            chosen[taken] = weight
            if not taken.any():
                break
        if earlier and earlier.fits(design):
            log.info("Starting from the last model")
            fitted, _ = self._better(candidate(earlier.added_to(prior, design), chosen, fitted), fitted)
        elif earlier:
            log.info("The last model differs: starting afresh")
        return prior, fitted

    def solve(self, data: list[Rows], prior: Gaussian, point: Point, most: int = _MOST_STEPS) -> Gaussian:
        for _ in range(most):
            posterior, gained = self._step(data, prior, point)
            point = posterior.mean
            if gained.max() < _SETTLED:
                break
        return posterior

    def for_requests(self, fitted: Gaussian, requests: int) -> Gaussian:
        """`fitted` as the prior for other requests, whose own effects are yet unknown."""
        shared, fresh = self._design.starts[-1], self._prior.gaussian(requests)
        fresh.mean.table[:shared], fresh.table_precision[:shared] = (
            fitted.mean.table[:shared],
            fitted.table_precision[:shared],
        )
        return Gaussian(
            Point(fitted.mean.dense, fresh.mean.table), fitted.dense_precision, fresh.table_precision
        )

    def _with_strengths(self, rows: Rows, requests: int) -> tuple[Gaussian, Gaussian]:
        """Sets the prior's strength, and then holds the position effects where they are.

        The twin and the signs would flatten the slopes, and the positions would take the credit. So those
        effects come from a fit with neither.
        """
        design, signs = self._design, self._signs
        if design.places > 1:
            rows, self._signs = without_twin(rows), np.zeros_like(signs)
        point = self._prior.gaussian(requests).mean
        rates = (np.einsum("mk,mk->k", rows.weights, rows.targets) + 0.5) / (rows.weights.sum(axis=0) + 1)
        logits = rows.logits(point)
        for _ in range(3):  # A start at the right rate, however miscalibrated the upstream is.
            expected = np.average(sigmoid(np, logits), 0, rows.weights + 1e-9).clip(1e-9, 1 - 1e-6)
            shift = np.log(rates / (1 - rates) * (1 - expected) / expected) * design.labelled
            point.dense[design.intercept] += shift
            logits += shift
        for _ in range(_MOST_STEPS):
            prior = self._prior.gaussian(requests)
            posterior, gained = self._step([rows], prior, point)
            self._prior, point = self._prior.updated(prior, posterior), posterior.mean
            if gained.max() < _SETTLED:
                break

        self._signs, prior = signs, self._prior.gaussian(requests)
        positions, held = slice(*design.starts[-2:]), [design.trend, design.insight]
        point.dense[design.insight] = 0
        prior.mean.dense[held], prior.dense_precision[:, held, held] = point.dense[held], _FIXED
        prior.mean.table[positions], prior.table_precision[positions] = point.table[positions], _FIXED
        start = Point(np.where(signs * point.dense < 0, 0, point.dense), point.table)
        return prior, posterior._replace(mean=start)

    def _pairs(self, requests: Requests, rows: Rows, point: Point) -> Rows:
        """The pair loss. At a weight of 1 it bears on a head as much as the feedback does.

        It is to hold the upstream's order and not its scale, so its gain is that of the head as fitted.
        """
        design, pairs = self._design, self._design.pairs(requests)
        margins, twin = (
            columns[:, design.slopes].reshape(len(columns), -1, design.tasks).sum(axis=1)
            for columns in (pairs.dense, pairs.twin)
        )
        slopes = (
            (margins * pairs.logits(point)).sum(axis=0) / pairs.gain / (np.square(margins).sum(axis=0) + 1e-9)
        )
        # The gain at which the predictions' own twins meet the targets best.
        gain = pairs.gain / 2
        for _ in range(5):
            first, second = pairs.derivatives(gain * margins)
            gradient = (first * margins + gain * second * twin).sum(axis=0)
            gain = np.clip(
                gain - gradient / ((second * (margins**2 + twin)).sum(axis=0) + 1e-9), gain / 2, gain * 2
            )
        pairs = replace(pairs, gain=(gain / np.maximum(slopes, 0.1)).astype(np.float32))
        curvature = pairs.gain**2 * pairs.derivatives(gain * margins)[1].sum(axis=0)
        feedback = rows.derivatives(rows.logits(point))[1].sum(axis=0)
        weights = np.where(design.labelled, feedback / (curvature + 1e-9), 1)
        return replace(pairs, weights=pairs.weights * weights.astype(np.float32))

    def _better(self, preferred: Gaussian, other: Gaussian) -> tuple[Gaussian, np.ndarray]:
        """For each task, `preferred` unless `other` is clearly better. Also [K] where it was kept."""
        kept = self._validation_loss(other.mean) > self._validation_loss(preferred.mean) - _CLEAR_LEAD
        return Gaussian(
            preferred.mean.where(kept, other.mean),
            np.where(kept[:, None, None], preferred.dense_precision, other.dense_precision),
            np.where(kept, preferred.table_precision, other.table_precision),
        ), kept

    def _validation_loss(self, point: Point) -> np.ndarray:
        """[K] the loss on validation feedback, for the order within requests alone.

        Each request's own effect is integrated out, and each head gets its best stretch, to second order.
        """
        design, rows, shared = self._design, self._validation, self._design.starts[-1]
        if rows is None:
            return np.zeros(design.tasks)
        table = np.pad(point.table[:shared], [(0, rows.lookups.shape[1] - shared), (0, 0)])
        logits = rows.logits(Point(point.dense, table))
        table[design.starts[-2] :] = 0
        items = rows.logits(
            Point(point.dense * (np.arange(design.width) < design.context.start)[:, None], table)
        )
        first, second = rows.derivatives(logits)
        pull, weight, moment = (
            (rows.lookups.T @ values)[shared:] for values in (first, second, second * items)
        )
        variance = self._prior.blocks[-1]
        precision = weight + 1 / variance
        by_request = np.log1p(variance * weight) - pull**2 / precision
        slope = (first * items).sum(axis=0) - (pull * moment / precision).sum(axis=0)
        curvature = (second * items**2).sum(axis=0) - (moment**2 / precision).sum(axis=0)
        return rows.loss(logits) + (by_request.sum(axis=0) - slope**2 / (curvature + _STRETCH_PRECISION)) / 2

    def _step(self, data: list[Rows], prior: Gaussian, point: Point) -> newton.Step:
        step = newton.step(data, prior, self._signs, point)
        rows, point, now = data[0], step.posterior.mean, time.perf_counter()
        training = validation = float(rows.loss(rows.logits(point)).sum() / max(rows.weights.sum(), 1))
        if self._validation and (count := self._validation.weights.sum()):
            validation = float(self._validation_loss(point).sum() / count)
        losses = {"training_loss": training, "validation_loss": validation}
        self.history.append({"epoch": len(self.history) + 1, **losses, "seconds": now - self._clock})
        self._clock = now
        return step
