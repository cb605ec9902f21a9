"""URLs as fsspec's file systems see them. Callers use `files`, which builds on this."""

import os
import re
import uuid

import fsspec

from drem_tf.errors import InputError
from drem_tf.io.failures import StorageError, explained

Path = str | os.PathLike[str]

# Kubeflow calls its own S3 server minio://.
_PROTOCOLS = {"s3a": "s3", "minio": "s3", "gs": "gcs"}
_INSTALLS = {"s3": "drem_tf[s3]", "gcs": "drem_tf[gcs]"}
# A listing is never cached, as other processes write there too.
_OPTIONS = {protocol: {"use_listings_cache": False} for protocol in ("s3", "gcs", "abfs")}


def is_url(path: Path) -> bool:
    """Whether a path names a store, and not the local disk."""
    return re.match(r"[a-zA-Z][\w+.-]*://", os.fspath(path)) is not None


def locate(path: Path) -> tuple[fsspec.AbstractFileSystem, str]:
    """A path's file system, and its name there."""
    if not is_url(path):
        return fsspec.filesystem("file"), os.path.join(os.getcwd(), path).rstrip("/") or "/"
    scheme, rest = os.fspath(path).split("://", 1)
    protocol = _PROTOCOLS.get(scheme, scheme)
    if protocol not in fsspec.available_protocols() and protocol not in fsspec.registry:
        raise InputError(f"Cannot use {path}: no file system is known for {scheme}://.")
    if protocol in ("file", "local"):
        raise InputError(f"Cannot use {path}: give a local file by its path, with no {scheme}://.")
    if "::" in rest:  # fsspec would take it for a chain of file systems.
        raise InputError(f"Cannot use {path}: a URL may not hold '::'.")
    with explained(f"reach {path}"):
        try:
            system, inner = fsspec.url_to_fs(f"{protocol}://{rest}", **_OPTIONS.get(protocol, {}))
        except ImportError as error:
            remedy = f"Install {_INSTALLS[protocol]}." if protocol in _INSTALLS else str(error)
            raise InputError(f"{path} needs a package that is not installed. {remedy}") from error
    return system, inner.rstrip("/")


def in_object_store(path: Path) -> bool:
    """Whether a URL is of a store in which an upload appears whole, and a folder is only a prefix."""
    return os.fspath(path).startswith(("s3:", "s3a:", "minio:", "gs:", "gcs:", "abfs:"))


class RemoteFile(fsspec.spec.AbstractBufferedFile):
    """An object in a store, of which each read fetches one range and no more.

    Attributes:
        failure: The error with which a read failed, if one has.
    """

    def __init__(self, url: str, size: int | None) -> None:
        self._url = url
        self.failure: InputError | None = None
        super().__init__(*locate(url), cache_type="none", size=size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        try:
            with explained(f"read {self._url}"):
                # Asking for a byte past the end shows a file that has grown since it was listed.
                content = self.fs.cat_file(self.path, start=start, end=end + (end == self.size))
            if len(content) != end - start:
                raise StorageError(f"Cannot read {self._url}: it changed while it was being read.")
        except InputError as error:
            self.failure = error
            raise
        return content


def upload(partial: str, path: Path) -> None:
    """Copies a local file to a URL, where it appears whole."""
    system, inner = locate(path)
    if in_object_store(path) or system.protocol == "memory":
        system.put_file(partial, inner)
        return
    system.makedirs(os.path.dirname(inner), exist_ok=True)
    system.put_file(partial, beside := f"{os.path.dirname(inner)}/.drem-{uuid.uuid4().hex}")
    system.mv(beside, inner)


def remove(path: Path) -> None:
    """Deletes a file, or all that is below a folder."""
    # Not `rm`, which would take the name for a glob.
    system, inner = locate(path)
    found = system.find(inner, withdirs=not in_object_store(path), detail=True)
    for name in sorted(found, reverse=True):
        folder = found[name]["type"] == "directory" and not in_object_store(path)
        (system.rmdir if folder else system.rm_file)(name)
