"""Checks on the arguments of methods and Keras classes."""

import math
import numbers
from typing import Any

import numpy as np

from drem_tf.errors import InputError


def check_number(name: str, value: object, below: float = math.inf) -> float:
    """`value`, if it is a number from 0 up to but not including `below`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        limit = "" if below == math.inf else f" and below {below}"
        raise InputError(f"`{name}` must be a number of at least 0{limit}. Received: {name}={value!r}")
    return float(value)


def check_count(name: str, value: object) -> int:
    """`value`, if it is a whole number above 0."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(f"`{name}` must be a whole number above 0. Received: {name}={value!r}")
    return int(value)


def check_like(name: str, value: object, default: object) -> None:
    """Refuses a value that is not the same sort of thing as the option's default."""
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise InputError(f"`{name}` must be true or false. Received: {name}={value!r}")
    elif isinstance(default, int | float):
        (check_count if isinstance(default, int) else check_number)(name, value)
    elif isinstance(default, tuple):
        if not isinstance(value, list | tuple):
            raise InputError(f"`{name}` must be a list. Received: {name}={value!r}")
        for item in value:
            check_like(name, item, default[0] if default else None)


def check_task_weights(weights: Any, signed: bool = False) -> tuple[float, ...] | None:
    """`weights`, if it is None or one number per task, not all 0, and none below 0 unless `signed`."""
    if weights is None:
        return None
    values = np.asarray(weights).tolist() if np.ndim(weights) == 1 else []
    sizes = [abs(w) if signed and isinstance(w, float | int) else w for w in values]
    if not any([check_number("task_weights", size) for size in sizes]):
        raise InputError(
            f"`task_weights` must be one number per task, not all 0. Received: task_weights={weights!r}"
        )
    return tuple(map(float, values))
