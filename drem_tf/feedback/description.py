"""The learned formula in words and numbers, for the report."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from drem_tf.feedback.heads import FittedHeads

# Smaller slopes and effects are left out of the text.
_LEAST = 0.005
_SCALES = {"probability": "logit({})", "amount": "log({})", "logit": "{}"}


def describe(heads: "FittedHeads") -> str:
    """It names no category, as one may be a user's id. `drem export` writes every number exactly."""
    c, names = heads.coefficients, list(heads.kinds)
    factors = heads.weight_vector * c.scale
    lines = ["score ="]
    for name, factor, floor in zip(names, factors, c.floor, strict=True):
        odds = f"exp(head[{name}])"
        term = f"log((1 + {1 / (floor or 1):.3g} * {odds}) / (1 + {floor:.3g} * {odds}))"
        if heads.mix == "request":
            term = f"sigmoid(head[{name}]) * (a factor for how likely that action is in the request)"
        lines += [f"    {factor:+.3g} * {term if floor else f'head[{name}]'}"] * bool(factor)

    # Each segment holds an equal share of the rows, so this is the spline's mean slope.
    slopes = c.slopes.reshape(-1, len(names), len(names)).mean(axis=0) / c.unit[:, None]
    at_centre = c.intercept + np.clip(0, c.low, c.high) @ c.slopes
    inputs = [_SCALES[kind].format(name) for name, kind in heads.kinds.items()]
    features = [*heads.features.vocabularies, *heads.features.edges]
    tables = np.split(c.table, heads.features.starts[1:-1])
    lines += ["", "where, with each spline shown by its mean slope and each table by its range,"]
    for k, name in enumerate(names):
        parts = [f"{at_centre[k] - c.centre @ slopes[:, k]:.2f}"]
        parts += [
            f"{s:+.3g} * {x}"
            for s, u, x in zip(slopes[:, k], c.unit, inputs, strict=True)
            if abs(s * u) > _LEAST
        ]
        for feature, table in zip(features, tables, strict=False):
            if np.ptp(table[:, k]) > _LEAST:
                parts.append(f"+ table[{feature}] ({table[:, k].min():+.2f} to {table[:, k].max():+.2f})")
        lines.append(f"head[{name}] = {' '.join(parts)}")
    return "\n".join(lines)
