"""Checks on the arguments of methods and Keras classes."""

import math
import numbers

from drem_tf.errors import InputError


def check_number(name: str, value: object, below: float = math.inf) -> float:
    """`value`, if it is a number from 0 up to but not including `below`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        limit = "" if below == math.inf else f" and below {below}"
        raise InputError(f"`{name}` must be a number of at least 0{limit}. Received: {name}={value!r}")
    return float(value)
