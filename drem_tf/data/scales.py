"""A task's raw values, and the logit scale on which noise adds to them."""

from typing import Any

import numpy as np

from drem_tf.config import Kind

# Below this, a logarithm goes on at a gentle slope. Tiny values so keep their order, while an exact 0 or 1
# lands at -17.5 or 17.5, where it does not swamp the other tasks.
EPSILON = 1e-6
_TAIL_SLOPE = 0.05
_SMALLEST = 1e-37  # Processors may take anything smaller for 0.


def to_logits(values: Any, kind: Kind, xp: Any = np) -> Any:
    """Probabilities as logits, amounts as logs, and raw scores as they are. NaN stays NaN.

    `xp` is the array library of `values`: NumPy, or any with its function names, such as `keras.ops`.
    """
    if kind == "probability":
        return _log(values, xp) - _log(1 - values, xp)
    return _log(values, xp) if kind == "amount" else values


def from_logits(logits: np.ndarray, kind: Kind) -> np.ndarray:
    """The inverse of `to_logits`, for values of at least `EPSILON`."""
    with np.errstate(over="ignore"):
        if kind == "probability":
            return 1 / (1 + np.exp(-logits))
        return np.exp(logits) if kind == "amount" else logits


def _log(values: Any, xp: Any) -> Any:
    # What `maximum` does with NaN depends on the device and the compiler.
    logs, knee = xp.log(xp.where(values < _SMALLEST, _SMALLEST, values)), float(np.log(EPSILON))
    return xp.where(logs < knee, knee + _TAIL_SLOPE * (logs - knee), logs)
