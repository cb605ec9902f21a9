"""The small JSON files in which components hand on their results."""

import json
import os
from typing import Any

from drem_tf.io import files


def read_json(folder: str, name: str) -> Any:
    return json.loads(files.read(os.path.join(folder, name)))


def write_json(folder: str, name: str, value: object) -> None:
    files.write(os.path.join(folder, name), json.dumps(value))
