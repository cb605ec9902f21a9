"""The serving folder: numbered versions, and the files that ship inside each. It needs no TensorFlow."""

import contextlib
import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from drem_tf.config import Config
from drem_tf.errors import InputError, check_version
from drem_tf.io import files
from drem_tf.io.failures import Missing
from drem_tf.io.files import Path
from drem_tf.version import VERSION

FORMAT_VERSION = 1
GRAPH = "saved_model.pb"
# The files in a SavedModel's assets.extra/. TF Serving fixes the last name.
DESCRIPTION, METRICS, NOISE = "model.json", "metrics.json", "noise.json"
HEADS, TUNING, WARMUP = "heads.json", "tuning.json", "tf_serving_warmup_requests"
# The folders of a `fit` or a `run` that hold models.
SERVING, REFUSED, _STAGING = "serving", "refused", "publishing"

Extras = Mapping[str, str | bytes]

log = logging.getLogger(__name__)


def extra_path(folder: Path, name: str) -> str:
    """Where a SavedModel keeps a file that is no part of its graph."""
    return os.path.join(folder, "assets.extra", name)


def write_extras(folder: Path, contents: Extras) -> None:
    """Adds files, by name, to the SavedModel in `folder`."""
    for name, content in contents.items():
        files.write(extra_path(folder, name), content)


def write_config(folder: Path, config: Config) -> None:
    """Stores the config in the SavedModel in `folder`, for `read_config`."""
    description = {"version": FORMAT_VERSION, "drem_tf": VERSION, "config": config.model_dump(mode="json")}
    write_extras(folder, {DESCRIPTION: json.dumps(description, indent=1)})


def read_extra(folder: Path, name: str) -> dict[str, Any]:
    """A JSON file that ships with the SavedModel in `folder`."""
    path = extra_path(folder, name)
    with contextlib.suppress(Missing, json.JSONDecodeError, UnicodeDecodeError):
        return json.loads(files.read(path))
    raise InputError(f"{folder} is not a model that drem_tf exported: cannot read {path}.")


def read_config(folder: Path) -> Config:
    """The config that produced the SavedModel in `folder`."""
    description, what = read_extra(folder, DESCRIPTION), f"The model in {folder}"
    check_version(what, description.get("version"), FORMAT_VERSION)
    return Config.parse(description["config"], what)


def verdict(folder: Path) -> bool | None:
    """Whether the model may be served, because it was accepted or forced; None if it has no verdict."""
    if not files.exists(extra_path(folder, METRICS)):
        return None
    found = read_extra(folder, METRICS)["verdict"]
    return found["accepted"] or found.get("forced", False)


def listed(base: Path) -> Iterator[str]:
    """The folders of the complete versions in a serving folder, the highest first."""
    return filter(_is_complete, (os.path.join(base, str(n)) for n in sorted(_numbers(base), reverse=True)))


def latest(base: Path, accepted: bool = False) -> str | None:
    """The folder of the highest complete version in `base`, or None if there is none.

    Args:
        base: A serving folder.
        accepted: Whether to pass over versions that were neither accepted nor forced. Release 0.1.1's `fit`
            put refused models there too.
    """
    return next((folder for folder in listed(base) if not accepted or verdict(folder)), None)


def find(path: Path) -> str:
    """The SavedModel at `path`, or the latest version in a serving folder or in the folder of a job."""
    if files.exists(os.path.join(path, GRAPH)):
        return os.fspath(path)
    for base in os.path.join(path, SERVING), path:
        if newest := latest(base):
            if verdict(newest) is False and (accepted := latest(base, accepted=True)):
                log.warning("Taking %s, because the gate refused %s", accepted, newest)
                return accepted
            return newest
    if files.exists(os.path.join(refused := os.path.join(path, REFUSED), GRAPH)):
        raise InputError(f"The gate has accepted no model in {path}. To use the refused one, give {refused}.")
    raise InputError(f"There is no model in {path}. Give the folder of a run, or a SavedModel's.")


def next_number(base: Path) -> int:
    """The number of the version that `base` gets next."""
    return max(_numbers(base), default=0) + 1


def publish(folder: Path, base: Path, extra: Extras, number: int | None = None) -> str:
    """Copies a SavedModel to a new version, in such a way that a server never finds a part of a model.

    On a disk the version is renamed into place. An object store cannot rename, and the server takes the
    highest number as soon as one object has it. So there the graph goes first, as it holds the weights.

    Args:
        folder: A local SavedModel.
        base: The serving folder.
        extra: More files for the version, by name.
        number: The version's number. By default it is the next one.

    Returns:
        The new version's folder.

    Raises:
        AlreadyExists: Another writer has that number.
    """
    target = os.path.join(base, str(number or next_number(base)))
    if not files.is_url(base):
        with files.new_folder(target) as staged:
            _assemble(folder, extra, staged)
    else:
        _put_graph_first(folder, extra, target)
    return target


def finish(base: Path) -> None:
    """Adds the other files to a version whose writer was killed when it had written only the graph."""
    target = os.path.join(base, str(next_number(base) - 1))
    if not files.is_url(base) or _is_complete(target):
        return
    # The archive is missing if its writer is alive and has just finished.
    with contextlib.suppress(Missing), tempfile.TemporaryDirectory(prefix="drem-") as staged:
        with files.local(_archive(target, files.read(os.path.join(target, GRAPH)))) as archive:
            shutil.unpack_archive(archive, staged)
        copy_files(staged, target)
        _remove_archives(base)


def replace(folder: Path, target: Path, extra: Extras) -> None:
    """Copies a local SavedModel over the one at `target`, which holds no model until the copy is complete."""
    with tempfile.TemporaryDirectory(prefix="drem-") as staged:
        _assemble(folder, extra, staged)
        for name in GRAPH, *os.listdir(staged):
            files.remove(os.path.join(target, name))
        copy_files(staged, target, last=GRAPH)


def copy_files(folder: str, target: Path, last: str = DESCRIPTION) -> None:
    """Copies a local folder's files, and the one named `last` after the others.

    `files.copy` would keep the copies of a temporary folder private, and so from a server's own user.
    """
    for file in sorted(files.find(folder), key=lambda file: os.path.basename(file.path) == last):
        files.write(os.path.join(target, os.path.relpath(file.path, folder)), files.read(file.path))


def _put_graph_first(folder: Path, extra: Extras, target: str) -> None:
    """The other files wait in an archive, from which `finish` adds them if this process is killed."""
    graph = files.read(os.path.join(folder, GRAPH))
    with tempfile.TemporaryDirectory(prefix="drem-") as scratch:
        _assemble(folder, extra, staged := os.path.join(scratch, "model"))
        os.remove(os.path.join(staged, GRAPH))
        files.copy(shutil.make_archive(staged, "zip", staged), _archive(target, graph))
        files.create(os.path.join(target, GRAPH), graph)
        copy_files(staged, target)
    _remove_archives(os.path.dirname(target))


def _numbers(base: Path) -> list[int]:
    return [int(name) for name in files.children(base) if name.isdecimal()]


def _is_complete(version: str) -> bool:
    return files.exists(os.path.join(version, GRAPH)) and files.exists(extra_path(version, DESCRIPTION))


def _assemble(folder: Path, extra: Extras, staged: str) -> None:
    copy_files(os.fspath(folder), staged)
    write_extras(staged, extra)


def _staging(base: Path) -> str:
    return os.path.join(os.path.dirname(os.fspath(base).rstrip("/")), _STAGING)


def _archive(version: str, graph: bytes) -> str:
    """Where the other files of a version wait. The graph's hash tells apart two writers' archives."""
    base, number = os.path.split(version)
    return os.path.join(_staging(base), f"{number}-{hashlib.sha256(graph).hexdigest()[:32]}.zip")


def _remove_archives(base: Path) -> None:
    """Removes the archives of complete versions, with those of writers that lost or were killed."""
    for name in files.children(_staging(base)):
        if _is_complete(os.path.join(base, name.partition("-")[0])):
            files.remove(os.path.join(_staging(base), name))
