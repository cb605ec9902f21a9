"""The small JSON files in which components hand on their results."""

import json
import os
from typing import Any

import tensorflow as tf

from drem_tf.io import files


def read_json(folder: str, name: str) -> Any:
    return json.loads(files.read(os.path.join(folder, name)))


def write_json(folder: str, name: str, value: object) -> None:
    files.write(os.path.join(folder, name), json.dumps(value))


def tensorflow_reads(path: str) -> bool:
    """Whether TensorFlow has a file system for a path. TFX's own components can use no other."""
    return not files.is_url(path) or path.partition("://")[0] in tf.io.gfile.get_registered_schemes()
