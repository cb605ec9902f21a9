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

# The most Newton steps from scratch, and from a fit that is nearly the same.
_MOST_STEPS, _FEW_STEPS = 6, 2
# In log-likelihood. A step that gains less than this on every task ends a fit.
_TOLERANCE = 10.0
# In log-likelihood, and so odds of 20 to 1. A fit that is ahead by less is not clearly better.
_CLEAR_LEAD = 3.0
# The variance of the pairs' twin, as a multiple of the measured one. The pairs' targets hold the upstream's
# noise too, so a twin at the measured variance undoes too little of it.
_WIDE_TWIN = 4.0
# Of the factor by which `_held_out_loss` may stretch a head: a standard deviation of a half.
_STRETCH_PRECISION = 4.0
_FIXED = 1e8  # a precision that holds a coefficient where it is


class Solver:
    """Fits the coefficients that `design` lays out. `history` gets the mean losses after each Newton step."""

    def __init__(self, design: FeedbackDesign, options: Options, validation: Requests | None) -> None:
        self._design, self._options = design, options
        self._validation = design.feedback(validation) if validation else None
        self._prior, self._clock = Prior.of(design), time.perf_counter()
        self.history: list[dict[str, float]] = []
        # A head rises with every prediction, but falls where just one of the two tasks is to be avoided.
        signs = np.outer(design.config.directions, design.config.directions) * options.monotone
        self._signs = np.zeros((design.width, design.tasks))
        self._signs[design.slopes] = np.tile(signs, (design.segments, 1))

    def first_part(
        self, requests: Requests, rows: Rows, warm_start: WarmStart | None
    ) -> tuple[Gaussian, Gaussian]:
        """The prior that the data chose, and the posterior, for `requests` and their feedback `rows`."""
        design, has_labels = self._design, self._design.labelled.any()
        prior = fitted = self._prior.gaussian(len(requests))
        if has_labels:
            prior, fitted = self._from_feedback_alone(rows, len(requests))
        sampled, feedback_only = design.pairs(requests), fitted.mean

        def pairs_with(wide_twin: np.ndarray) -> Rows:
            strengths = np.where(wide_twin, _WIDE_TWIN, 1.0)
            return pair_loss.matched(design, sampled, strengths, rows, feedback_only)

        def solve(prior: Gaussian, pairs: Rows, pair_weight: float | np.ndarray, start: Gaussian) -> Gaussian:
            # A task without labels has only its pairs, which teach it something only where it has noise.
            weights = np.where(design.labelled, pair_weight, design.noisy).astype(np.float32)
            pairs = replace(pairs, weights=pairs.weights * weights)
            data = [part for part in (rows, pairs) if part.weights.any()]
            if not data:
                return start
            return self._minimise(data, prior, start.mean, _FEW_STEPS if has_labels else _MOST_STEPS)

        strongest, *weaker = sorted(self._options.pair_weights, reverse=True)
        pairs = pairs_with(design.labelled)
        fitted = solve(prior, pairs, strongest, fitted)
        if has_labels and strongest >= 1:
            # Pairs this strong leave the heads hardly fitted to their labels, which can so choose the twin.
            narrow = solve(prior, pairs_with(np.zeros(design.tasks, bool)), strongest, fitted)
            wide = self._is_kept(fitted, narrow, rows)
            fitted, pairs = fitted.where(wide, narrow), pairs_with(wide & design.labelled)

        chosen, tried = np.full(design.tasks, strongest), fitted
        for weight in weaker if has_labels and self._validation else ():
            tried = solve(prior, pairs, weight, tried)
            kept = self._is_kept(fitted, tried, self._validation)
            fitted = fitted.where(kept, tried)
            chosen[~kept] = weight

        if warm_start and warm_start.applies_to(design):
            log.info("Starting from the last model")
            warm = solve(warm_start.added_to(prior, design), pairs, chosen, fitted)
            fitted = warm.where(self._is_kept(warm, fitted, self._validation), fitted)
        elif warm_start:
            log.info("The last model differs: starting afresh")
        return prior, fitted

    def further_part(self, requests: Requests, fitted: Gaussian) -> Gaussian:
        """The posterior after more `requests`, with `fitted` as the prior for all but their own effects."""
        shared, fresh = self._design.shared_rows, self._prior.gaussian(len(requests))
        fresh.mean.table[:shared] = fitted.mean.table[:shared]
        fresh.table_precision[:shared] = fitted.table_precision[:shared]
        mean = Point(fitted.mean.dense, fresh.mean.table)
        prior = Gaussian(mean, fitted.dense_precision, fresh.table_precision)
        return self._minimise([self._design.feedback(requests)], prior, mean, _FEW_STEPS)

    def _from_feedback_alone(self, rows: Rows, requests: int) -> tuple[Gaussian, Gaussian]:
        """Fits the prior's strength. Returns that prior, with the position effects fixed, and the posterior.

        The twin and the signs would flatten the slopes, and the position effects would make up for it. So
        where there are positions, this stage has neither.
        """
        design, signs = self._design, self._signs
        if design.positions > 1:
            rows, signs = replace(rows, twin=rows.twin[:, :0]), np.zeros_like(signs)
        point = self._at_the_observed_rates(rows, self._prior.gaussian(requests).mean)
        for _ in range(_MOST_STEPS):
            prior = self._prior.gaussian(requests)
            posterior, converged = self._step([rows], prior, point, signs)
            self._prior, point = self._prior.updated(prior, posterior), posterior.mean
            if converged:
                break

        prior = self._prior.gaussian(requests)
        columns, table_rows = [design.position_trend, design.baseline], design.position_rows
        point.dense[design.baseline] = 0
        prior.mean.dense[columns], prior.dense_precision[:, columns, columns] = point.dense[columns], _FIXED
        prior.mean.table[table_rows], prior.table_precision[table_rows] = point.table[table_rows], _FIXED
        return prior, posterior._replace(mean=point.projected(self._signs))

    def _at_the_observed_rates(self, rows: Rows, point: Point) -> Point:
        """Moves the intercepts until the mean probabilities are the labels', however wrong the upstream's."""
        rates = (np.einsum("mk,mk->k", rows.weights, rows.targets) + 0.5) / (rows.weights.sum(axis=0) + 1)
        logits = rows.logits(point)
        for _ in range(3):  # It is only a start, so it need not converge.
            expected = np.average(sigmoid(np, logits), 0, rows.weights + 1e-9).clip(1e-9, 1 - 1e-6)
            shift = np.log(rates / (1 - rates) * (1 - expected) / expected) * self._design.labelled
            point.dense[self._design.intercept] += shift
            logits += shift
        return point

    def _minimise(self, data: list[Rows], prior: Gaussian, point: Point, most_steps: int) -> Gaussian:
        for _ in range(most_steps):
            posterior, converged = self._step(data, prior, point, self._signs)
            point = posterior.mean
            if converged:
                break
        return posterior

    def _step(
        self, data: list[Rows], prior: Gaussian, point: Point, signs: np.ndarray
    ) -> tuple[Gaussian, bool]:
        """The posterior after one Newton step, and whether the fit has converged."""
        posterior, decrease, losses = newton.step(data, prior, signs, point)
        training = validation = float(losses.sum() / max(data[0].weights.sum(), 1))
        if self._validation and (count := self._validation.weights.sum()):
            validation = float(self._held_out_loss(self._validation, posterior.mean).sum() / count)
        self._clock, start = time.perf_counter(), self._clock
        row = {"training_loss": training, "validation_loss": validation, "seconds": self._clock - start}
        self.history.append({"epoch": len(self.history) + 1, **row})
        return posterior, decrease.max() < _TOLERANCE

    def _is_kept(self, preferred: Gaussian, other: Gaussian, rows: Rows | None) -> np.ndarray:
        """[K] true, except for the tasks on which `other` is clearly better on the feedback `rows`."""
        if rows is None:
            return np.ones(self._design.tasks, bool)
        return self._held_out_loss(rows, preferred.mean) - self._held_out_loss(rows, other.mean) < _CLEAR_LEAD

    def _held_out_loss(self, rows: Rows, point: Point) -> np.ndarray:
        """[K] the loss on the feedback `rows`, for the order within requests alone.

        Each request's own effect, of prior variance v, is integrated out to second order. With G and H the
        sums of the loss's first and second derivatives over a request, that adds

            (log(1 + v H) - G^2 / (H + 1 / v)) / 2.

        Stretching a head changes no order, so the gain from its best stretch, slope^2 / (2 curvature), is
        taken off too.
        """
        design, shared = self._design, self._design.shared_rows
        table = np.pad(point.table[:shared], [(0, rows.lookups.shape[1] - shared), (0, 0)])
        logits = rows.logits(Point(point.dense, table))
        # The part of the logits that is served, and that a stretch multiplies.
        table[design.position_rows] = 0
        is_served = np.arange(design.width) < design.context.start
        served = rows.logits(Point(point.dense * is_served[:, None], table))

        first, second = rows.derivatives(logits)
        gradient, hessian, mixed = ((rows.lookups.T @ x)[shared:] for x in (first, second, second * served))
        variance = self._prior.block_variances[-1]
        precision = hessian + 1 / variance
        from_requests = (np.log1p(variance * hessian) - gradient**2 / precision).sum(axis=0)
        slope = (first * served).sum(axis=0) - (gradient * mixed / precision).sum(axis=0)
        curvature = (second * served**2).sum(axis=0) - (mixed**2 / precision).sum(axis=0)
        return rows.loss(logits) + (from_requests - slope**2 / (curvature + _STRETCH_PRECISION)) / 2
