"""What the SavedModel, NumPy and ONNX have in common: the inputs' valid ranges and the special values."""

from collections.abc import Container

import numpy as np

from drem_tf.config import MAX_ITEMS, Config
from drem_tf.data.requests import Requests

# The score of padding and of every item of an invalid request. It sorts last, and JSON can hold it.
NO_SCORE = -1e30
# Stands for a missing number in a call, as strict JSON has no NaN and the server refuses null.
MISSING = -9.999e37

_LARGEST = float(np.finfo(np.float32).max)
_RANGES = {"probability": (0.0, 1.0), "amount": (0.0, _LARGEST), "logit": (-_LARGEST, _LARGEST)}


def ranges(config: Config) -> dict[str, tuple[float, float]]:
    """The least and the greatest value of each task, and then of each numeric feature. NaN is valid too."""
    tasks = {name: _RANGES[task.kind] for name, task in config.tasks.items()}
    return tasks | dict.fromkeys(config.features.numeric, _RANGES["logit"])


def invalid_rows(requests: Requests, config: Config) -> np.ndarray:
    """[M] which rows belong to a request that a model made for `config` does not score."""
    invalid = requests.sizes > MAX_ITEMS
    for name, (low, high) in ranges(config).items():
        values = requests.numbers(name)
        rows = np.flatnonzero((values < low) | (values > high))
        invalid[np.searchsorted(requests.offsets, rows, "right") - 1] = True
    return np.repeat(invalid, requests.sizes)


def free_name(name: str, columns: Container[str]) -> str:
    """`name`, with as many underscores after it as set it apart from the user's columns."""
    return free_name(f"{name}_", columns) if name in columns else name


def weights_input(config: Config) -> str:
    """The name of the input by which the signature `weighted` takes the task weights."""
    return free_name("task_weights", config.inputs)
