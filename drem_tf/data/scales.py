"""A task's raw values, and the logit scale on which noise adds to them."""

from typing import Any

import numpy as np

from drem_tf.config import Kind

# Beyond +-log(EPSILON), a logit z is flattened to clip(z) + _TAIL_SLOPE * (z - clip(z)).
# Tiny values so keep their order, while an exact 0 or 1 lands at -17.5 or 17.5, where it does not swamp
# the other tasks.
EPSILON = 1e-6
_LOG_EPSILON, _TAIL_SLOPE = float(np.log(EPSILON)), 0.05
_SMALLEST = 1e-37  # Processors may take anything smaller for 0.
_LARGEST_LOG = 89.0  # Above that of any finite float32.


def to_logits(values: Any, kind: Kind, xp: Any = np) -> Any:
    """Probabilities as logits, amounts as logs, and raw scores as they are. NaN stays NaN.

    `xp` is the array library of `values`: NumPy, or any with its function names, such as `keras.ops`.
    """
    return values if kind == "logit" else xp.where(xp.isnan(values), values, known_logits(values, kind, xp))


def known_logits(values: Any, kind: Kind, xp: Any) -> Any:
    """As `to_logits`, for a caller that masks missing values. What NaN becomes depends on the device."""
    if kind == "logit":
        return values
    ratios = xp.maximum(values, _SMALLEST)
    logs = xp.log(ratios / xp.maximum(1 - values, _SMALLEST) if kind == "probability" else ratios)
    clipped = xp.clip(logs, _LOG_EPSILON, -_LOG_EPSILON if kind == "probability" else _LARGEST_LOG)
    return clipped + _TAIL_SLOPE * (logs - clipped)


def from_logits(logits: Any, kind: Kind, xp: Any = np) -> Any:
    """The inverse of `to_logits`."""
    if kind == "logit":
        return logits
    logs = xp.where(logits < _LOG_EPSILON, _LOG_EPSILON + (logits - _LOG_EPSILON) / _TAIL_SLOPE, logits)
    with np.errstate(over="ignore"):
        if kind == "amount":
            return xp.exp(logs)
        logs = xp.where(logits > -_LOG_EPSILON, (logits + _LOG_EPSILON) / _TAIL_SLOPE - _LOG_EPSILON, logs)
        # The bound is below `_SMALLEST`, and keeps a gradient finite.
        return 1 / (1 + xp.exp(xp.where(logs < -87.0, 87.0, -logs)))
