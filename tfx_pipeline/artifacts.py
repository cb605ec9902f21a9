"""The small JSON files in which components hand on their results."""

import json
import os
from typing import Any

import tensorflow as tf


def read_json(folder: str, name: str) -> Any:
    with tf.io.gfile.GFile(os.path.join(folder, name)) as file:
        return json.load(file)


def write_json(folder: str, name: str, value: object) -> None:
    tf.io.gfile.makedirs(folder)
    with tf.io.gfile.GFile(os.path.join(folder, name), "w") as file:
        json.dump(value, file)
