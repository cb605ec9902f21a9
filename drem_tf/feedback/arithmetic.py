"""What the default model computes, written once for every array library.

`xp` is NumPy, or anything with its function names, such as `keras.ops`. Arrays have any leading axes, for K
tasks, S segments of a task's range, F features and T rows of the lookup table.
"""

from typing import Any, NamedTuple

# Each task's term also has its standardised prediction with this factor, so that where a head is flat, items
# keep the order of the predictions.
TIE_BREAK = 1e-3
# Bounds that keep every step finite in float32.
LARGEST_INPUT, LARGEST_LOGIT = 1e4, 60.0


class Coefficients(NamedTuple):
    """All the numbers of a fitted model."""

    centre: Any  # [K] the median logit of each prediction
    unit: Any  # [K] 1 for a probability, and the spread of the logits for another kind
    low: Any  # [S * K] where each segment starts; the first segments of all tasks come first
    high: Any  # [S * K] where it ends
    slopes: Any  # [S * K, K] of each head along each segment
    missing: Any  # [K, K] what a missing prediction adds to each head
    table: Any  # [T, K] what each category or bin adds
    intercept: Any  # [K]
    # With these, `request_logits` takes the rest of the request into account.
    gain: Any  # [K]
    shift: Any  # [K]
    context: Any  # [K, K]
    floor: Any  # [K] 1 / the usual number of items shown; 0 makes a task's term its logit
    scale: Any  # [K] gives each term a mean slope of 1, so that equal weights count equally


def standardised(xp: Any, c: Coefficients, logits: Any) -> Any:
    """[..., K] x = (z - centre) / unit, and 0 for a missing prediction."""
    return masked_standardised(xp, c, logits, xp.isnan(logits))


def masked_standardised(xp: Any, c: Coefficients, logits: Any, missing: Any) -> Any:
    """As `standardised`, for logits that may hold anything where `missing` is true."""
    return xp.where(missing, 0.0, xp.clip((logits - c.centre) / c.unit, -LARGEST_INPUT, LARGEST_INPUT))


def segments(xp: Any, c: Coefficients, x: Any) -> Any:
    """[..., S * K] x clipped to each segment. Slopes of at least 0 on these make a monotone spline."""
    copies = c.low.shape[0] // c.centre.shape[0]
    return xp.minimum(xp.maximum(xp.concatenate([x] * copies, -1), c.low), c.high)


def head_logits(xp: Any, c: Coefficients, logits: Any, codes: Any) -> Any:
    """[..., K] the corrected logits, from the predictions' `logits` and the features' `codes` [..., F]."""
    x = standardised(xp, c, logits)
    total = prediction_effects(xp, c, x, xp.where(xp.isnan(logits), xp.ones_like(x), 0.0)) + c.intercept
    for feature in range(codes.shape[-1]):
        total = total + xp.take(c.table, codes[..., feature], axis=0)
    return total


def prediction_effects(xp: Any, c: Coefficients, x: Any, missing: Any) -> Any:
    """[..., K] what the predictions add to each head. `missing` is 1 for a missing one, and else 0."""
    return xp.matmul(segments(xp, c, x), c.slopes) + xp.matmul(missing, c.missing)


def item_terms(xp: Any, c: Coefficients, heads: Any, x: Any) -> Any:
    """[..., K] each task's term of the item mix. The score is their weighted sum.

    With o the head's odds and n = 1 / floor, a term is log((1 + n * o) / (1 + o / n)). It follows the
    probability where an action is rare, and the logit where a list of n items is likely to hold one.
    """
    # In this form every step is monotone, also as float32 rounds it, and a floor of 0 gives log(o).
    divisor = xp.where(c.floor > 0, c.floor, 1.0)
    inverse_odds = xp.exp(-xp.clip(heads, -LARGEST_LOGIT, LARGEST_LOGIT))
    ratio = c.floor / divisor + (1 - c.floor * c.floor) / divisor / (c.floor + inverse_odds)
    return c.scale * xp.log(ratio) + TIE_BREAK * x


def within_range(xp: Any, c: Coefficients, x: Any) -> Any:
    """[..., K] x clipped to its outer segments, so that one wild value does not move its request's mean."""
    tasks = c.centre.shape[0]
    return xp.minimum(xp.maximum(x, c.low[:tasks]), c.high[-tasks:])


def request_logits(xp: Any, c: Coefficients, heads: Any, x: Any, mean: Any) -> Any:
    """[..., K] the corrected logits, given the whole request. `mean` gives each item its request's mean."""
    return c.gain * heads + c.shift + xp.matmul(mean(within_range(xp, c, x)), c.context)


def request_terms(xp: Any, c: Coefficients, heads: Any, x: Any, mean: Any, shown: Any) -> Any:
    """[..., K] each task's term of the request mix, for lists of which `shown` [..., 1] items are shown.

    A term is the item's probability, times the slope that the item mix has at the request's mean probability.
    """
    p = sigmoid(xp, request_logits(xp, c, heads, x, mean))
    terms = c.scale * p * term_slope(mean(p), shown) + TIE_BREAK * x
    return xp.where(c.floor > 0, terms, item_terms(xp, c, heads, x))


def term_slope(p: Any, shown: Any) -> Any:
    """The derivative by p of an unscaled item term, log((1 + (n - 1) p) / (1 - p + p / n)), for n `shown`."""
    return (shown - 1) * (1 / (1 + (shown - 1) * p) + 1 / (shown - (shown - 1) * p))


def sigmoid(xp: Any, logits: Any) -> Any:
    return 1 / (1 + xp.exp(-xp.clip(logits, -LARGEST_LOGIT, LARGEST_LOGIT)))
