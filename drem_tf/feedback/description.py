"""The learned formula in words and numbers, for the report."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from drem_tf.feedback.heads import FittedHeads

# Smaller slopes and effects are left out of the text.
_LEAST = 0.005
_SCALES = {"probability": "logit({})", "amount": "log({})", "logit": "{}"}


def describe(heads: "FittedHeads") -> str:
    """The formula as text. It names no category, as one may be a user's id."""
    explanation = "where, with each spline shown by its mean slope and each table by its range,"
    return "\n".join(["score =", *_terms(heads), "", explanation, *_heads(heads)])


def _terms(heads: "FittedHeads") -> Iterator[str]:
    c = heads.coefficients
    for name, factor, floor in zip(heads.kinds, heads.weight_vector * c.scale, c.floor, strict=True):
        if not floor:
            term = f"head[{name}]"
        elif heads.mix == "request":
            term = f"sigmoid(head[{name}]) * (a factor for how likely that action is in the request)"
        else:
            term = f"log((1 + {1 / floor:.3g} * exp(head[{name}])) / (1 + {floor:.3g} * exp(head[{name}])))"
        if factor:
            yield f"    {factor:+.3g} * {term}"


def _heads(heads: "FittedHeads") -> Iterator[str]:
    c, tasks = heads.coefficients, len(heads.kinds)
    # Each segment holds an equal share of the rows, so this is the spline's mean slope.
    slopes = c.slopes.reshape(-1, tasks, tasks).mean(axis=0) / c.unit[:, None]
    at_centre = c.intercept + np.clip(0, c.low, c.high) @ c.slopes
    inputs = [_SCALES[kind].format(name) for name, kind in heads.kinds.items()]
    features = [*heads.features.vocabularies, *heads.features.edges]
    tables = np.split(c.table, heads.features.starts[1:-1])
    for k, name in enumerate(heads.kinds):
        parts = [f"{at_centre[k] - c.centre @ slopes[:, k]:.2f}"]
        for slope, unit, x in zip(slopes[:, k], c.unit, inputs, strict=True):
            if abs(slope * unit) > _LEAST:
                parts.append(f"{slope:+.3g} * {x}")
        for feature, table in zip(features, tables, strict=False):
            if np.ptp(table[:, k]) > _LEAST:
                parts.append(f"+ table[{feature}] ({table[:, k].min():+.2f} to {table[:, k].max():+.2f})")
        yield f"head[{name}] = {' '.join(parts)}"
