"""The one file-system layer: local paths and, through fsspec, URLs such as s3:// and gs://.

Every function takes either kind of path, and fails with a `failures.StorageError` that names the cause.
Paths are joined with `os.path.join`.
"""

import builtins
import contextlib
import glob
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from drem_tf.errors import InputError
from drem_tf.io import listing, permissions, stores
from drem_tf.io.failures import AlreadyExists, Missing, explained, needing_space
from drem_tf.io.listing import File
from drem_tf.io.stores import Path, is_url

_BLOCK = 16 << 20


def absolute(path: Path) -> str:
    """A path that means the same in another process, whatever its working directory."""
    return os.fspath(path) if is_url(path) else os.path.abspath(path)


def exists(path: Path) -> bool:
    """Whether a file or folder is there. A store that does not answer is an error, and not a no."""
    return _kind(path) is not None


def is_folder(path: Path) -> bool:
    """Whether a path is a folder, which on an object store means that some object is below it."""
    return _kind(path) == "directory"


def children(folder: Path) -> list[str]:
    """The sorted names directly in a folder, or none if there is no such folder."""
    if not is_folder(folder):
        return []
    system, inner = stores.locate(folder)
    with explained(f"list {folder}"):
        paths = {path.rstrip("/") for path in system.ls(inner, detail=False)}
    return sorted(os.path.basename(path) for path in paths - {inner})


def find(pattern: Path, keep: Callable[[str], bool] = lambda below: True) -> list[File]:
    """Lists a file, the files below a folder, or those that a glob names, in order of path.

    A file that links make reachable by several paths is listed once, by the path with no link if it has one.

    Args:
        pattern: A path or a glob. A path that exists is never taken for a glob.
        keep: Whether to list a file or enter a folder. It is given the path below the folder where the search
            starts, such as `day=1/part.csv`. A folder's path ends in a slash.

    Returns:
        The files, of which there are none when nothing matches.
    """
    pattern = os.fspath(pattern)
    kind = _kind(pattern)
    if kind is None and not glob.has_magic(pattern):
        return []
    root = pattern if kind else listing.glob_root(pattern)

    def kept(path: str) -> bool:
        parts = path.removeprefix(root).lstrip("/").split("/")
        steps = ["/".join(parts[:end]) + "/" for end in range(1, len(parts))] + ["/".join(parts)]
        return all(keep(step) for step in steps if step)

    if is_url(pattern):
        found = listing.in_store(pattern, not kind, kept, is_file=kind == "file")
    else:
        found = listing.on_disk(pattern, not kind, kept)
    return sorted(found, key=lambda file: file.path)


def fingerprint(found: Iterable[File]) -> str:
    """A digest that changes when a file is added, removed or rewritten."""
    return hashlib.sha256(repr(sorted({(f.path, f.size, f.stamp) for f in found})).encode()).hexdigest()


def open(path: Path, size: int | None = None) -> BinaryIO:
    """Opens a file for reading. A store is asked only for the bytes that are read, so read in large blocks.

    Args:
        path: The file.
        size: Its size if that is known, which saves a request to a store.
    """
    with explained(f"read {path}"):
        if not is_url(path):
            return builtins.open(path, "rb")
        return stores.RemoteFile(os.fspath(path), size)


def read(path: Path) -> bytes:
    """The whole of a file."""
    system, inner = stores.locate(path)
    with explained(f"read {path}"):
        return system.cat_file(inner)


@contextlib.contextmanager
def local(path: Path) -> Iterator[str]:
    """A local path to a file or folder: its own, or that of a temporary copy with the same name."""
    if not exists(path):
        raise Missing(f"Cannot read {path}: it does not exist.")
    if not is_url(path):
        yield os.fspath(path)
        return
    with tempfile.TemporaryDirectory(prefix="drem-") as scratch:
        copy(path, target := os.path.join(scratch, os.path.basename(os.fspath(path).rstrip("/"))))
        yield target


def write(path: Path, content: str | bytes, sources: Iterable[Path] = ()) -> None:
    """Writes a whole file as `replacing` does. Text is written as UTF-8."""
    with replacing(path, sources) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def create(path: Path, content: bytes) -> None:
    """Writes a whole file that is not there yet. Of several processes that try at once, one succeeds.

    Raises:
        AlreadyExists: The file exists.
    """
    if is_url(path):
        system, inner = stores.locate(path)
        with explained(f"write {path}"):
            system.pipe_file(inner, content, mode="create")
        return
    with _staged(path) as partial, explained(f"write {path}"):
        write(partial, content)
        os.link(partial, path)


@contextlib.contextmanager
def replacing(path: Path, sources: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """An open file that takes the place of `path` only once the block has ended without an error.

    Missing folders are made. A local file keeps the mode and owner of the file that it replaces.

    Args:
        path: The file to write.
        sources: The files or folders that the content comes from. Nobody who is kept from reading one of them
            on the local disk can read a local result.
    """
    with replacing_path(path, sources) as partial, builtins.open(partial, "wb") as file:
        yield file


@contextlib.contextmanager
def replacing_path(path: Path, sources: Iterable[Path] = ()) -> Iterator[str]:
    """As `replacing`, for a library that opens files itself: gives a local path with the same file name."""
    if os.fspath(path).endswith("/") or os.path.isdir(path):
        raise InputError(f"{path} is a folder, and a file's name is needed.")
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device must stay what it is.
        with needing_space(f"write {path}"):
            yield os.fspath(path)
        return
    with _staged(path) as partial:
        yield partial
        with explained(f"write {path}"):
            if is_url(path):
                stores.upload(partial, path)
                return
            with builtins.open(partial, "rb") as file:
                os.fsync(file.fileno())
            permissions.inherit(partial, target := os.path.realpath(path), _on_disk(sources))
            os.replace(partial, target)


@contextlib.contextmanager
def new_folder(path: Path, last: str | None = None, sources: Iterable[Path] = ()) -> Iterator[str]:
    """An empty local folder to fill, which becomes `path` once the block has ended without an error.

    On a disk the folder appears whole. An object store cannot rename, so there its files appear one by one.

    Args:
        path: The folder to make.
        last: The file that must appear last on a store, as a path below the folder.
        sources: As for `replacing`.

    Raises:
        AlreadyExists: Something is at `path` by then.
    """
    with _staged(path) as partial:
        os.mkdir(partial)
        yield partial
        with explained(f"write {path}"):
            if not is_url(path):
                permissions.inherit(partial, target := os.path.realpath(path), _on_disk(sources))
                try:
                    os.rename(partial, target)
                    return
                except OSError:
                    if not exists(path):
                        raise
            if exists(path):
                raise AlreadyExists(f"Cannot write {path}: it exists already.")
            copy(partial, path, last)


def copy(source: Path, target: Path, last: str | None = None) -> None:
    """Copies a file, or the files below a folder, between any two places. Each file appears whole.

    Args:
        source: A file or a folder.
        target: Its new path. Files that are there and not in `source` stay.
        last: The file to copy last, as a path below `source`.
    """
    source, target = os.fspath(source).rstrip("/"), os.fspath(target).rstrip("/")
    if not exists(source):
        raise Missing(f"Cannot read {source}: it does not exist.")
    for file in sorted(find(source), key=lambda file: file.path == f"{source}/{last}"):
        destination = target + file.path.removeprefix(source)
        with open(file.path, file.size) as old, replacing(destination, [file.path]) as new:
            shutil.copyfileobj(old, new, _BLOCK)


def move(source: Path, target: Path, sources: Iterable[Path] = ()) -> None:
    """Puts a file in the place of `target` on the same disk or store, with the permissions of `replacing`."""
    (system, old), (_, new) = stores.locate(source), stores.locate(target)
    with explained(f"write {target}"):
        if is_url(target):
            system.cp_file(old, new)
            system.rm_file(old)
        else:
            permissions.inherit(old, new := os.path.realpath(new), [old, *_on_disk(sources)])
            os.replace(old, new)


def make_folder(path: Path) -> None:
    """Makes a local folder and its parents. An object store needs none."""
    if not is_url(path):
        with explained(f"make the folder {path}"):
            os.makedirs(path, exist_ok=True)


def remove(path: Path) -> None:
    """Deletes a file, or a folder with all that is in it, if it is there. A link's target stays."""
    with contextlib.suppress(Missing), explained(f"delete {path}"):
        if not is_url(path):
            (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.remove)(path)
        else:
            stores.remove(path)


def _kind(path: Path) -> str | None:
    """Either "file", "directory", or None if nothing is there."""
    with contextlib.suppress(Missing), explained(f"read {path}"), contextlib.suppress(NotADirectoryError):
        if not is_url(path):
            os.stat(path)
            return "directory" if os.path.isdir(path) else "file"
        system, inner = stores.locate(path)
        return system.info(inner)["type"]
    return None


def _on_disk(paths: Iterable[Path]) -> Iterator[str]:
    """The local files that `paths` name, less the hidden ones, which hold no data."""
    for path in paths:
        if not is_url(path):
            yield from (file.path for file in find(path, lambda below: not re.search(r"(^|/)\.", below)))


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[str]:
    """A local path that only this user can reach, and that can be renamed to `path` if that is local."""
    with explained(f"write {path}"):
        if is_url(path):
            stores.locate(path)
            beside = None
        else:
            make_folder(beside := os.path.dirname(os.path.realpath(path)))
        scratch = tempfile.TemporaryDirectory(prefix=".drem-", dir=beside)
    with scratch, needing_space(f"write {path}"):
        yield os.path.join(scratch.name, os.path.basename(os.fspath(path).rstrip("/")))
