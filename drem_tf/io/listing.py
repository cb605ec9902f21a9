"""The search behind `files.find`, on a disk and in a store."""

import glob
import os
import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import fsspec

from drem_tf.io import stores
from drem_tf.io.failures import explained


@dataclass(frozen=True)
class File:
    """A file as it was listed. `stamp` changes when the file is rewritten."""

    path: str
    size: int
    stamp: str


def glob_root(pattern: str) -> str:
    """The deepest folder of a glob whose path has no wildcard."""
    return os.path.dirname(re.split(r"[*?\[]", pattern)[0])


def on_disk(pattern: str, is_glob: bool, keep: Callable[[str], bool]) -> Iterable[File]:
    """Follows links, and gives each real file once. `keep` is asked about each file and each folder."""
    root = glob_root(pattern) if is_glob else pattern
    matches = glob.glob(pattern, recursive=True) if is_glob else [pattern]
    real_root = os.path.realpath(root)

    def has_link(path: str) -> bool:
        return os.path.realpath(path) != os.path.normpath(f"{real_root}/{path.removeprefix(root)}")

    # Paths with no link come first, so that they name the files.
    linked = deque(sorted(filter(has_link, matches)))
    direct = deque(sorted(set(matches) - set(linked)))
    seen = set()
    while direct or linked:
        path = (direct or linked).popleft()
        is_folder = os.path.isdir(path)
        if not keep(os.path.join(path, "") if is_folder else path):
            continue
        with explained(f"read {path}"):
            status = os.stat(path)
            if (identity := (status.st_dev, status.st_ino or os.path.realpath(path))) in seen:
                continue
            seen.add(identity)
            for entry in sorted(os.scandir(path), key=lambda entry: entry.name) if is_folder else ():
                (linked if entry.is_symlink() else direct).append(entry.path)
        if not is_folder:
            yield File(path, status.st_size, str(status.st_mtime_ns))


def in_store(pattern: str, is_glob: bool, keep: Callable[[str], bool], is_file: bool) -> Iterable[File]:
    """Makes one flat listing, which a store gives a thousand names at a time."""
    root = glob_root(pattern) if is_glob else pattern
    (system, inner), start = stores.locate(pattern), stores.locate(root)[1]
    # With the start of the glob's names, BUCKET/logs-* does not list the whole bucket.
    prefix = re.split(r"[*?\[]", inner.removeprefix(f"{start}/"))[0] if is_glob else ""
    options = {"prefix": prefix} if prefix and stores.in_object_store(pattern) else {}
    with explained(f"list {pattern}"):
        listed = {inner: system.info(inner)} if is_file else system.find(start, detail=True, **options)
    matching = re.compile(fsspec.utils.glob_translate(inner) if is_glob else "")
    for name, info in listed.items():
        path = root.rstrip("/") + name.removeprefix(start)
        with_folders = [name[: slash.start()] for slash in re.finditer("/|$", name)]
        # Some tools leave an empty object to stand for a folder.
        is_folder = info["type"] != "file" or name.endswith(("/", "_$folder$"))
        if not is_folder and any(map(matching.match, with_folders)) and keep(path):
            stamps = (info.get(key) for key in ("ETag", "etag", "generation", "mtime", "created"))
            yield File(path, info["size"], str(next(filter(None, stamps), "")))
