"""A task's raw values, and the logit scale on which noise adds to them."""

import numpy as np
from scipy import special

from drem_tf.config import Kind

# Probabilities are kept this far from 0 and 1, and amounts from 0, so that their logits are finite.
EPSILON = 1e-6


def to_logits(values: np.ndarray, kind: Kind) -> np.ndarray:
    if kind == "probability":
        return np.log(np.maximum(values, EPSILON) / np.maximum(1 - values, EPSILON))
    return np.log(np.maximum(values, EPSILON)) if kind == "amount" else values


def from_logits(logits: np.ndarray, kind: Kind) -> np.ndarray:
    if kind == "probability":
        return special.expit(logits)
    return np.exp(logits) if kind == "amount" else logits
