"""The serving folder: numbered versions, and the files that ship inside each."""

import json
import os
import tempfile
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from drem_tf.config import Config
from drem_tf.errors import InputError, check_version
from drem_tf.version import VERSION

FORMAT_VERSION = 1
GRAPH = "saved_model.pb"

Path = str | os.PathLike[str]


def extra_path(folder: Path, name: str) -> str:
    return os.path.join(folder, "assets.extra", name)


def write_extras(folder: Path, texts: Mapping[str, str]) -> None:
    tf.io.gfile.makedirs(extra_path(folder, ""))
    for name, text in texts.items():
        with tf.io.gfile.GFile(extra_path(folder, name), "w") as file:
            file.write(text)


def describe(folder: Path, config: Config) -> None:
    description = {"version": FORMAT_VERSION, "drem_tf": VERSION, "config": config.model_dump(mode="json")}
    write_extras(folder, {"model.json": json.dumps(description, indent=1)})


def read_extra(folder: Path, name: str) -> dict[str, Any]:
    """A JSON file that ships with the SavedModel in `folder`."""
    path = extra_path(folder, name)
    try:
        with tf.io.gfile.GFile(path) as file:
            return json.load(file)
    except (tf.errors.OpError, ValueError) as error:
        raise InputError(f"{folder} is not a model that drem_tf exported: cannot read {path}.") from error


def read_config(folder: Path) -> Config:
    """The config that produced the SavedModel in `folder`."""
    description, what = read_extra(folder, "model.json"), f"The model in {folder}"
    check_version(what, description.get("version"), FORMAT_VERSION)
    return Config.parse(description["config"], what)


def verdict(folder: Path) -> bool | None:
    """Whether the gate accepted the model; None for one that it has not judged."""
    if not tf.io.gfile.exists(extra_path(folder, "metrics.json")):
        return None
    return read_extra(folder, "metrics.json")["verdict"]["accepted"]


def latest(base: Path, accepted: bool = False) -> str | None:
    """The highest complete version in `base`, which the server takes; or the highest that passed the gate."""
    for number in sorted(_numbers(base), reverse=True):
        folder = os.path.join(base, str(number))
        complete = tf.io.gfile.exists(os.path.join(folder, GRAPH))
        if complete and (not accepted or verdict(folder)):
            return folder
    return None


def find(path: Path) -> str:
    """The SavedModel at `path`, or the latest in a serving folder or a run's folder."""
    if tf.io.gfile.exists(os.path.join(path, GRAPH)):
        return os.fspath(path)
    found = latest(os.path.join(path, "serving")) or latest(path)
    if found is None:
        raise InputError(f"There is no model in {path}. Give the folder of a run, or a SavedModel's.")
    return found


def publish(folder: Path, base: Path, extra: Mapping[str, str]) -> str:
    """Copies a SavedModel and `extra` files to the next version in `base`, which appears whole."""
    if "://" in os.fspath(base):
        target = _next(base)
        _copy(folder, target, extra)
        return target
    os.makedirs(base, exist_ok=True)
    # Beside `base`, to be on its file system and yet out of the server's sight.
    with tempfile.TemporaryDirectory(
        prefix=".publishing-", dir=os.path.dirname(os.path.realpath(base))
    ) as scratch:
        staged = os.path.join(scratch, "model")
        _copy(folder, staged, extra)
        while True:
            target = _next(base)
            try:
                os.rename(staged, target)
                return target
            except OSError:
                if not os.path.exists(target):  # Otherwise another run took that number just now.
                    raise


def _numbers(base: Path) -> list[int]:
    names = [n.rstrip("/") for n in tf.io.gfile.listdir(base)] if tf.io.gfile.isdir(base) else []
    return [int(name) for name in names if name.isdecimal()]


def _next(base: Path) -> str:
    return os.path.join(base, str(max(_numbers(base), default=0) + 1))


def _copy(source: Path, target: str, extra: Mapping[str, str]) -> None:
    """The graph goes last: object stores cannot rename, and the server loads nothing without it."""
    source = os.fspath(source).rstrip("/")
    for parent, _, names in tf.io.gfile.walk(source):
        destination = target + parent[len(source) :]
        tf.io.gfile.makedirs(destination)
        for name in set(names) - {GRAPH}:
            tf.io.gfile.copy(os.path.join(parent, name), os.path.join(destination, name))
    write_extras(target, extra)
    tf.io.gfile.copy(os.path.join(source, GRAPH), os.path.join(target, GRAPH))
