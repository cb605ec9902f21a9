"""From fitted coefficients to a model: probabilities that hold across requests, and the scales of the mix."""

from dataclasses import replace

import numpy as np

from drem_tf.data.requests import Requests
from drem_tf.feedback import arithmetic
from drem_tf.feedback.design import FeedbackDesign
from drem_tf.feedback.heads import FittedHeads, Positions
from drem_tf.feedback.newton import Gaussian, Rows

# The prior's precision on each slope of the recalibration, which is centred on 1.
_SLOPE_PRECISION = 10.0
_LEAST_GAIN = 0.25
_MOST_ROWS = 200_000
# The mix hardly depends on the number of items shown beyond this.
_MOST_SHOWN = 30
_AMOUNT_BINS, _ROWS_A_BIN = 16, 50


def calibrated(
    design: FeedbackDesign, fitted: Gaussian, requests: Requests, rows: Rows, mix: str
) -> FittedHeads:
    """The model for the coefficients `fitted`, given some training `requests` and their feedback `rows`.

    The coefficients tell items of one request apart. The mix also needs to know how likely an action is at
    all, so each head is stretched and shifted to match the feedback without its request's own effect.
    """
    config, (dense, table), tasks = design.config, fitted.mean, design.tasks
    missing = np.zeros((tasks, tasks))
    missing[design.sometimes_missing] = dense[design.missing]
    slopes, served = dense[design.slopes], design.served_table(table)
    intercept = dense[design.intercept] - np.clip(0, design.scales.low, design.scales.high) @ slopes
    ones, zeros = np.ones(tasks), np.zeros(tasks)
    c = design.scales._replace(slopes=slopes, missing=missing, table=served, intercept=intercept, gain=ones)
    c = c._replace(shift=zeros, context=dense[design.context], floor=zeros, scale=ones)

    sizes = requests.shown_sizes[requests.segment_ids[requests.shown]]
    shown = np.clip(np.exp(np.log(sizes).mean()), 2, _MOST_SHOWN) if len(sizes) else _MOST_SHOWN
    heads = FittedHeads(
        kinds={name: task.kind for name, task in config.tasks.items()},
        weights=dict(zip(config.tasks, config.task_weights, strict=True)),
        features=design.features,
        coefficients=_float32(c),
        mix=mix,
        most_shown=int(max(sizes.max(initial=0), 2)),
        positions=Positions(design.top, design.position_effects(dense, table)),
        amounts={},
    )
    if not design.labelled.any():
        # Agreement with the predictions is then the only measure, and it asks for equal spreads.
        scale = 1 / np.where(design.distances > 1e-6, design.distances, 1) / np.minimum(c.unit, 1)
        return replace(heads, coefficients=_float32(c._replace(scale=scale)))

    # A row's own feedback has moved the table entries that it looks up. This takes that back.
    leverage = rows.lookups[:, : len(served)] @ (1 / fitted.table_precision[: len(served)])
    taken_back = leverage * rows.derivatives(rows.logits(fitted.mean))[0]
    within = heads.item_logits(requests)[0][requests.shown] + taken_back
    context = rows.dense[:, design.context] @ dense[design.context]
    effects = heads.position_effects(requests)[requests.shown]
    heads = replace(
        heads, positions=replace(heads.positions, effects=heads.positions.effects - _usual(effects))
    )
    effects = heads.position_effects(requests)[requests.shown]
    item_shift, item_gain = _recalibration([within], effects, rows)
    shift, gain, context_gain = _recalibration([within, context], effects, rows)

    c = c._replace(**{name: getattr(c, name) * item_gain for name in ("slopes", "missing", "table")})
    c = c._replace(intercept=item_shift + item_gain * intercept, context=c.context * context_gain)
    c = c._replace(gain=gain / item_gain, shift=shift - gain / item_gain * item_shift)
    logits = shift + gain * within + context_gain * context

    # Without labels, a probability is taken at its word, and another kind of score enters as it is.
    floor = np.where(design.labelled | ~design.raw, 1 / shown, 0)
    chances = arithmetic.sigmoid(np, item_shift + item_gain * within if mix == "item" else logits)
    counts = shown if mix == "item" else np.maximum(sizes, 2)[:, None]
    mean_slopes = (chances * (1 - chances) * arithmetic.term_slope(chances, counts)).mean(axis=0)
    c = c._replace(floor=floor, scale=np.where(floor > 0, 1 / np.maximum(mean_slopes, 1e-6), 1))

    labels, names = requests.labels[requests.shown], list(config.tasks)
    amounts = {names[k]: _mean_amounts(logits[:, k] + effects[:, k], labels[:, k]) for k in design.ranks}
    return replace(heads, coefficients=_float32(c), amounts=amounts)


def _usual(effects: np.ndarray) -> np.ndarray:
    return effects.mean(axis=0, dtype=float).astype(np.float32)


def _recalibration(inputs: list[np.ndarray], offsets: np.ndarray, rows: Rows) -> np.ndarray:
    """[1 + C, K] the intercept and the slopes of a logistic regression of each task on its own C `inputs`."""
    some = slice(None, None, 1 + len(offsets) // _MOST_ROWS)
    fits = np.tile(np.append(0.0, np.ones(len(inputs))), (offsets.shape[1], 1))
    precision = np.append(0.01, np.full(len(inputs), _SLOPE_PRECISION))
    for k in np.flatnonzero(rows.weights[some].any(axis=0)):
        x = np.stack([np.ones(len(offsets[some])), *(values[some, k] for values in inputs)])
        weights, targets, offset = (a[some, k].astype(float) for a in (rows.weights, rows.targets, offsets))
        start = fits[k].copy()
        for _ in range(20):
            chances = arithmetic.sigmoid(np, fits[k] @ x + offset)
            gradient = x @ (weights * (chances - targets)) + precision * (fits[k] - start)
            move = np.linalg.solve(
                (x * weights * chances * (1 - chances)) @ x.T + np.diag(precision), gradient
            )
            longest = np.abs(move).max()
            fits[k] -= move / max(longest, 1)
            if longest < 1e-2:
                break
        # A gain below 0 would turn a monotone head round.
        if fits[k, 1] < _LEAST_GAIN:
            fits[k, :2] = (
                fits[k, 0] + (fits[k, 1] - _LEAST_GAIN) * np.average(x[1], weights=weights),
                _LEAST_GAIN,
            )
    return fits.T


def _mean_amounts(logits: np.ndarray, labels: np.ndarray) -> list[list[float]]:
    """The mean logit and the mean feedback, in bins of the logit."""
    known = np.flatnonzero(~np.isnan(labels))
    bins = np.array_split(
        known[np.argsort(logits[known])], np.clip(len(known) // _ROWS_A_BIN, 1, _AMOUNT_BINS)
    )
    return [[float(values[rows].mean()) for rows in bins] for values in (logits, labels)]


def _float32(c: arithmetic.Coefficients) -> arithmetic.Coefficients:
    return arithmetic.Coefficients(*(np.asarray(values, np.float32) for values in c))
