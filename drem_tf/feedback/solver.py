"""The stages of a fit: the prior's strength, the position effects, the pair loss and the warm start."""

import logging
import time
from dataclasses import replace

import numpy as np

from drem_tf.data.requests import Requests
from drem_tf.feedback import newton, pair_loss
from drem_tf.feedback.arithmetic import sigmoid
from drem_tf.feedback.design import FeedbackDesign
from drem_tf.feedback.newton import Gaussian, Point, Rows
from drem_tf.feedback.options import Options
from drem_tf.feedback.prior import Prior
from drem_tf.feedback.warm_start import WarmStart

log = logging.getLogger(__name__)

# Newton steps: from scratch, and from a fit that is nearly the same.
_MOST_STEPS, _FEW_STEPS = 6, 2
# In nats. A step that gains less on every task ends a fit, and a smaller lead is no lead.
_SETTLED, _CLEAR_LEAD = 10.0, 3.0
# Multiples of the variance in the pairs' twin. The pairs' targets hold the upstream's noise too, so a twin
# at the measured variance undoes too little of it. The first stands unless the feedback clearly objects.
_TWIN_STRENGTHS = (4.0, 1.0)
_STRETCH_PRECISION = 4.0  # A head may be about half as steep, or half as steep again.
_FIXED = 1e8  # a precision that holds a coefficient where it is


class Solver:
    """Fits the coefficients that `design` lays out. `history` gets the mean losses after each Newton step."""

    def __init__(self, design: FeedbackDesign, options: Options, validation: Requests | None) -> None:
        self._design, self._options = design, options
        self._validation = design.feedback(validation) if validation else None
        self._prior, self._clock = Prior.of(design), time.perf_counter()
        self.history: list[dict[str, float]] = []
        # A task to avoid is held to fall where a wanted one rises, and the other way round.
        signs = np.outer(design.config.directions, design.config.directions) * options.monotone
        self._signs = np.zeros((design.width, design.tasks))
        self._signs[design.slopes] = np.tile(signs, (design.slopes.stop // design.tasks, 1))

    def first_part(
        self, requests: Requests, rows: Rows, earlier: WarmStart | None
    ) -> tuple[Gaussian, Gaussian]:
        """The prior that the data chose, and the posterior, for `requests` and their feedback `rows`."""
        design, labelled = self._design, self._design.labelled.any()
        prior = fitted = self._prior.gaussian(len(requests))
        if labelled:
            prior, fitted = self._from_feedback(rows, len(requests))
        sampled, reference = design.pairs(requests), fitted.mean

        def pairs_at(wide: np.ndarray) -> Rows:
            return pair_loss.matched(design, sampled, np.where(wide, *_TWIN_STRENGTHS), rows, reference)

        def solve(prior: Gaussian, pairs: Rows, weight: float | np.ndarray, start: Gaussian) -> Gaussian:
            # A task without labels has only its pairs, which teach it something only where it has noise.
            weights = np.where(design.labelled, weight, design.measured).astype(np.float32)
            data = [
                part for part in (rows, replace(pairs, weights=pairs.weights * weights)) if part.weights.any()
            ]
            return (
                self._solve(data, prior, start.mean, _FEW_STEPS if labelled else _MOST_STEPS)
                if data
                else start
            )

        strongest, *weaker = sorted(self._options.pair_weights, reverse=True)
        pairs = pairs_at(design.labelled)
        fitted = solve(prior, pairs, strongest, fitted)
        if labelled and strongest >= 1:
            # Heads that are held this firmly have hardly seen their labels, so those can judge the twin.
            narrow = solve(prior, pairs_at(np.zeros(design.tasks, bool)), strongest, fitted)
            fitted, wide = self._better(fitted, narrow, rows)
            pairs = pairs_at(wide & design.labelled)

        chosen, tried = np.full(design.tasks, strongest), fitted
        for weight in weaker if labelled and self._validation else ():
            tried = solve(prior, pairs, weight, tried)
            fitted, kept = self._better(fitted, tried, self._validation)
            chosen[~kept] = weight
        if earlier and earlier.fits(design):
            log.info("Starting from the last model")
            warm = solve(earlier.added_to(prior, design), pairs, chosen, fitted)
            fitted, _ = self._better(warm, fitted, self._validation)
        elif earlier:
            log.info("The last model differs: starting afresh")
        return prior, fitted

    def further_part(self, requests: Requests, fitted: Gaussian) -> Gaussian:
        """The posterior after more `requests`, with `fitted` as the prior for all but their own effects."""
        shared, fresh = self._design.starts[-1], self._prior.gaussian(len(requests))
        fresh.mean.table[:shared] = fitted.mean.table[:shared]
        fresh.table_precision[:shared] = fitted.table_precision[:shared]
        prior = Gaussian(
            Point(fitted.mean.dense, fresh.mean.table), fitted.dense_precision, fresh.table_precision
        )
        return self._solve([self._design.feedback(requests)], prior, prior.mean, _FEW_STEPS)

    def _from_feedback(self, rows: Rows, requests: int) -> tuple[Gaussian, Gaussian]:
        """Sets the prior's strength, and returns it with the position effects held where they were found.

        The twin and the signs would flatten the slopes, and the positions would take the credit. So where
        there are positions, this stage has neither.
        """
        design, signs = self._design, self._signs
        if design.places > 1:
            rows, signs = replace(rows, twin=rows.twin[:, :0]), np.zeros_like(signs)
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
            posterior, gained = self._step([rows], prior, point, signs)
            self._prior, point = self._prior.updated(prior, posterior), posterior.mean
            if gained.max() < _SETTLED:
                break

        prior = self._prior.gaussian(requests)
        positions, held = slice(*design.starts[-2:]), [design.trend, design.insight]
        point.dense[design.insight] = 0
        prior.mean.dense[held], prior.dense_precision[:, held, held] = point.dense[held], _FIXED
        prior.mean.table[positions], prior.table_precision[positions] = point.table[positions], _FIXED
        return prior, posterior._replace(
            mean=Point(np.where(self._signs * point.dense < 0, 0, point.dense), point.table)
        )

    def _solve(self, data: list[Rows], prior: Gaussian, point: Point, most: int) -> Gaussian:
        for _ in range(most):
            posterior, gained = self._step(data, prior, point, self._signs)
            point = posterior.mean
            if gained.max() < _SETTLED:
                break
        return posterior

    def _better(self, preferred: Gaussian, other: Gaussian, rows: Rows | None) -> tuple[Gaussian, np.ndarray]:
        """For each task, `preferred` unless `other` is clearly better on `rows`; and [K] where it stays."""
        kept = np.ones(self._design.tasks, bool)
        if rows:
            kept = self._loss(rows, preferred.mean) - self._loss(rows, other.mean) < _CLEAR_LEAD
        dense = np.where(kept[:, None, None], preferred.dense_precision, other.dense_precision)
        table = np.where(kept, preferred.table_precision, other.table_precision)
        return Gaussian(preferred.mean.where(kept, other.mean), dense, table), kept

    def _loss(self, rows: Rows, point: Point) -> np.ndarray:
        """[K] the loss on the feedback `rows`, for the order within requests alone.

        Each request's own effect is integrated out, and each head gets its best stretch, to second order.
        """
        design, shared = self._design, self._design.starts[-1]
        table = np.pad(point.table[:shared], [(0, rows.lookups.shape[1] - shared), (0, 0)])
        logits = rows.logits(Point(point.dense, table))
        table[design.starts[-2] :] = 0
        items = rows.logits(
            Point(point.dense * (np.arange(design.width) < design.context.start)[:, None], table)
        )
        first, second = rows.derivatives(logits)
        gradient, weight, moment = ((rows.lookups.T @ x)[shared:] for x in (first, second, second * items))
        variance = self._prior.blocks[-1]
        precision = weight + 1 / variance
        by_request = (np.log1p(variance * weight) - gradient**2 / precision).sum(axis=0)
        slope = (first * items).sum(axis=0) - (gradient * moment / precision).sum(axis=0)
        curvature = (second * items**2).sum(axis=0) - (moment**2 / precision).sum(axis=0)
        return rows.loss(logits) + (by_request - slope**2 / (curvature + _STRETCH_PRECISION)) / 2

    def _step(
        self, data: list[Rows], prior: Gaussian, point: Point, signs: np.ndarray
    ) -> tuple[Gaussian, np.ndarray]:
        posterior, gained, losses = newton.step(data, prior, signs, point)
        training = validation = float(losses.sum() / max(data[0].weights.sum(), 1))
        if self._validation and (count := self._validation.weights.sum()):
            validation = float(self._loss(self._validation, posterior.mean).sum() / count)
        self._clock, start = time.perf_counter(), self._clock
        row = {"training_loss": training, "validation_loss": validation, "seconds": self._clock - start}
        self.history.append({"epoch": len(self.history) + 1, **row})
        return posterior, gained
