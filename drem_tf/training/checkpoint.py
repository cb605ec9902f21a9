"""Where training stands after an epoch, so that a killed run goes on from there.

The chief alone writes one file, whole. `tf.train.Checkpoint` needs every worker, and several files.
"""

import io
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from drem_tf.errors import check_version
from drem_tf.io import files

FORMAT_VERSION = 1
_NAME = "checkpoint.npz"


@dataclass
class Progress:
    """What a checkpoint holds beside the variables."""

    best: list[np.ndarray]  # the weights that have done best on the validation requests
    history: list[dict[str, float]] = field(default_factory=list)


def save(folder: str, progress: Progress, variables: Sequence[tf.Variable]) -> None:
    """Replaces the checkpoint in `folder`."""
    buffer = io.BytesIO()
    about = json.dumps({"version": FORMAT_VERSION, "history": progress.history})
    np.savez(buffer, *[variable.numpy() for variable in variables], *progress.best, about=about)
    files.write(os.path.join(folder, _NAME), buffer.getvalue())


def restore(folder: str, variables: Sequence[tf.Variable]) -> Progress | None:
    """Sets `variables` from the checkpoint in `folder`, if there is one."""
    path = os.path.join(folder, _NAME)
    if not files.exists(path):
        return None
    stored = np.load(io.BytesIO(files.read(path)))
    about = json.loads(str(stored["about"]))
    check_version(path, about.get("version"), FORMAT_VERSION)
    arrays = [stored[f"arr_{index}"] for index in range(len(stored) - 1)]
    for variable, array in zip(variables, arrays, strict=False):
        variable.assign(array)
    return Progress(arrays[len(variables) :], about["history"])
