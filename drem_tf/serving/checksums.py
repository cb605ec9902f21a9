"""Checksums of the files that decide a model's scores, which show damage without TensorFlow."""

import hashlib
import json
import os

from drem_tf.errors import check_version
from drem_tf.io import files
from drem_tf.serving import versions

FORMAT_VERSION = 1
_FILE = "digests.json"
_COVERED = (versions.GRAPH, f"assets.extra/{versions.HEADS}")


def write(folder: files.Path) -> None:
    """Records the checksums in the SavedModel in `folder`."""
    found = {name: checksum for name in _COVERED if (checksum := _checksum(folder, name))}
    versions.write_extras(folder, {_FILE: json.dumps({"version": FORMAT_VERSION, "sha256": found})})


def changed(folder: files.Path, required: bool) -> list[str]:
    """The files that are no longer as they were exported.

    Args:
        folder: A SavedModel.
        required: Whether it must have checksums. Release 0.1.1 wrote none.
    """
    if not required and not files.exists(versions.extra_path(folder, _FILE)):
        return []
    stored = versions.read_extra(folder, _FILE)
    check_version(f"The model in {folder}", stored.get("version"), FORMAT_VERSION)
    return [name for name in _COVERED if stored.get("sha256", {}).get(name) != _checksum(folder, name)]


def _checksum(folder: files.Path, name: str) -> str | None:
    path = os.path.join(folder, name)
    return hashlib.sha256(files.read(path)).hexdigest() if files.exists(path) else None
