"""From fitted coefficients to a model: probabilities that hold across requests, and the scales of the mix."""

from dataclasses import replace

import numpy as np

from drem_tf.data.requests import Requests
from drem_tf.feedback import arithmetic
from drem_tf.feedback.arithmetic import Coefficients
from drem_tf.feedback.design import FeedbackDesign
from drem_tf.feedback.heads import FittedHeads, Positions
from drem_tf.feedback.newton import Gaussian, Point, Rows

# The recalibration's prior: its intercept is nearly free, and each slope is 1 give or take 0.3.
_INTERCEPT_PRECISION, _SLOPE_PRECISION = 0.01, 10.0
# A slope of 0 would flatten a monotone head, and one below 0 would turn it round.
_LEAST_SLOPE = 0.25
# Enough to fit the recalibration's three coefficients.
_MOST_ROWS = 200_000
# The mix hardly depends on the number of items shown beyond this.
_MOST_SHOWN = 30
# The curve from a head to its mean amount has up to this many points, each the mean of at least so many rows.
_AMOUNT_BINS, _ROWS_PER_BIN = 16, 50


def calibrated(
    design: FeedbackDesign, fitted: Gaussian, requests: Requests, rows: Rows, mix: str
) -> FittedHeads:
    """The model for the coefficients `fitted`, given some training `requests` and their feedback `rows`.

    The coefficients tell items of one request apart. The mix also needs to know how likely an action is at
    all, so each head is stretched and shifted to match the feedback without its request's own effect (Platt
    scaling). That is done once for the item mix, and once with the request's mean predictions too.
    """
    config, shown = design.config, requests.shown
    c, sizes = _uncalibrated(design, fitted.mean), requests.shown_sizes[requests.segment_ids[shown]]
    heads = FittedHeads(
        kinds={name: task.kind for name, task in config.tasks.items()},
        weights=dict(zip(config.tasks, config.task_weights, strict=True)),
        features=design.features,
        coefficients=_float32(c),
        mix=mix,
        most_shown=int(max(sizes.max(initial=0), 2)),
        positions=Positions(design.top_position, design.position_effects(fitted.mean)),
        amounts={},
    )
    if not design.labelled.any():
        # Agreement with the predictions is then the only measure, and it asks for equal spreads.
        scale = 1 / np.where(design.mean_deviations > 1e-6, design.mean_deviations, 1) / np.minimum(c.unit, 1)
        return replace(heads, coefficients=_float32(c._replace(scale=scale)))

    # A row's own label has moved the table entries that it looks up. This takes that back, to first order.
    leverage = rows.lookups[:, : len(c.table)] @ (1 / fitted.table_precision[: len(c.table)])
    left_out = (
        heads.item_logits(requests)[0][shown] + leverage * rows.derivatives(rows.logits(fitted.mean))[0]
    )
    context = rows.dense[:, design.context] @ c.context
    mean_effect = heads.position_effects(requests)[shown].mean(axis=0, dtype=float).astype(np.float32)
    heads = replace(heads, positions=replace(heads.positions, effects=heads.positions.effects - mean_effect))
    effects = heads.position_effects(requests)[shown]
    item_shift, item_gain = _recalibration([left_out], effects, rows)
    shift, gain, context_gain = _recalibration([left_out, context], effects, rows)
    request_logits = shift + gain * left_out + context_gain * context

    # Without labels, a probability is taken as calibrated, and another kind of score enters as it is.
    usual_shown = np.clip(np.exp(np.log(sizes).mean()), 2, _MOST_SHOWN)
    floor = np.where(design.labelled | ~design.raw, 1 / usual_shown, 0)
    if mix == "item":
        p, counts = arithmetic.sigmoid(np, item_shift + item_gain * left_out), usual_shown
    else:
        p, counts = arithmetic.sigmoid(np, request_logits), np.maximum(sizes, 2)[:, None]
    mean_slopes = (p * (1 - p) * arithmetic.term_slope(p, counts)).mean(axis=0)

    c = c._replace(
        slopes=c.slopes * item_gain,
        missing=c.missing * item_gain,
        table=c.table * item_gain,
        intercept=item_shift + item_gain * c.intercept,
        gain=gain / item_gain,
        shift=shift - gain / item_gain * item_shift,
        context=c.context * context_gain,
        floor=floor,
        scale=np.where(floor > 0, 1 / np.maximum(mean_slopes, 1e-6), 1),
    )
    logged, labels, names = request_logits + effects, requests.labels[shown], list(config.tasks)
    amounts = {names[k]: _mean_amounts(logged[:, k], labels[:, k]) for k in design.label_ranks}
    return replace(heads, coefficients=_float32(c), amounts=amounts)


def _uncalibrated(design: FeedbackDesign, point: Point) -> Coefficients:
    """The regression's coefficients in the served form, with a mix that adds up the heads as they are."""
    scales, slopes = design.scales, point.dense[design.slopes]
    missing = np.zeros((design.tasks, design.tasks))
    missing[design.sometimes_missing] = point.dense[design.missing]
    ones, zeros = np.ones(design.tasks), np.zeros(design.tasks)
    return scales._replace(
        slopes=slopes,
        missing=missing,
        table=design.served_table(point.table),
        # The regression's segments are 0 at the centre, and the served ones are not.
        intercept=point.dense[design.intercept] - np.clip(0, scales.low, scales.high) @ slopes,
        gain=ones,
        shift=zeros,
        context=point.dense[design.context],
        floor=zeros,
        scale=ones,
    )


def _recalibration(inputs: list[np.ndarray], offsets: np.ndarray, rows: Rows) -> np.ndarray:
    """[1 + C, K] the intercept and the slopes of a logistic regression of each task on its own C `inputs`."""
    sample = slice(None, None, 1 + len(offsets) // _MOST_ROWS)
    prior = np.append(0.0, np.ones(len(inputs)))
    precision = np.append(_INTERCEPT_PRECISION, np.full(len(inputs), _SLOPE_PRECISION))
    fits = np.tile(prior, (offsets.shape[1], 1))
    for k in np.flatnonzero(rows.weights[sample].any(axis=0)):
        weights, targets, offset = (a[sample, k].astype(float) for a in (rows.weights, rows.targets, offsets))
        x, fit = np.stack([np.ones(len(offset)), *(values[sample, k] for values in inputs)]), fits[k]
        for _ in range(20):  # Newton's method, with steps no longer than 1
            p = arithmetic.sigmoid(np, fit @ x + offset)
            gradient = x @ (weights * (p - targets)) + precision * (fit - prior)
            move = np.linalg.solve((x * weights * p * (1 - p)) @ x.T + np.diag(precision), gradient)
            longest = np.abs(move).max()
            fit -= move / max(longest, 1)
            if longest < 1e-2:
                break
        if fit[1] < _LEAST_SLOPE:
            fit[0] += (fit[1] - _LEAST_SLOPE) * np.average(x[1], weights=weights)
            fit[1] = _LEAST_SLOPE
    return fits.T


def _mean_amounts(logits: np.ndarray, labels: np.ndarray) -> list[list[float]]:
    """The mean logit and the mean feedback, in bins of the logit."""
    known = np.flatnonzero(~np.isnan(labels))
    count = np.clip(len(known) // _ROWS_PER_BIN, 1, _AMOUNT_BINS)
    bins = np.array_split(known[np.argsort(logits[known])], count)
    return [[float(values[rows].mean()) for rows in bins] for values in (logits, labels)]


def _float32(c: Coefficients) -> Coefficients:
    return Coefficients(*(np.asarray(values, np.float32) for values in c))
