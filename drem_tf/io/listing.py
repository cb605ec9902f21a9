"""The two searches behind `files.find`.

Each takes a path or a glob, the `root` folder at which the search starts, the pattern's own `kind` ("file",
"directory", or None for a glob), and a test of which paths are `kept`.
"""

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


def on_disk(pattern: str, root: str, kind: str | None, kept: Callable[[str], bool]) -> Iterable[File]:
    """Follows links, and gives each real file once."""
    found: dict[tuple[int, int | str], File] = {}
    entered = set()
    matches = [pattern] if kind else glob.glob(pattern, recursive=True)
    start = os.path.realpath(root)

    def linked(path: str) -> bool:
        return os.path.realpath(path) != os.path.normpath(f"{start}/{path.removeprefix(root)}")

    # Paths with no link come first, so that they name the files.
    links = deque(sorted(filter(linked, matches)))
    plain = deque(sorted(set(matches) - set(links)))
    while plain or links:
        path = (plain or links).popleft()
        folder = os.path.isdir(path)
        if not kept(os.path.join(path, "") if folder else path):
            continue
        with explained(f"read {path}"):
            status = os.stat(path)
            identity = (status.st_dev, status.st_ino or os.path.realpath(path))
            if not folder:
                found.setdefault(identity, File(path, status.st_size, str(status.st_mtime_ns)))
            elif identity not in entered:
                entered.add(identity)
                for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
                    (links if entry.is_symlink() else plain).append(entry.path)
    return found.values()


def in_store(pattern: str, root: str, kind: str | None, kept: Callable[[str], bool]) -> Iterable[File]:
    """Makes one flat listing, which a store gives a thousand names at a time."""
    system, inner = stores.locate(pattern)
    start = stores.locate(root)[1]
    # With the start of the glob's names, BUCKET/logs-* does not list the whole bucket.
    prefix = "" if kind else re.split(r"[*?\[]", inner.removeprefix(f"{start}/"))[0]
    options = {"prefix": prefix} if prefix and stores.in_object_store(pattern) else {}
    with explained(f"list {pattern}"):
        listed = {inner: system.info(inner)} if kind == "file" else system.find(start, detail=True, **options)
    named = re.compile("" if kind else fsspec.utils.glob_translate(inner))
    for name, info in listed.items():
        path = root.rstrip("/") + name.removeprefix(start)
        above = [name[: slash.start()] for slash in re.finditer("/|$", name)]
        # Some tools leave an empty object to stand for a folder.
        folder = info["type"] != "file" or name.endswith(("/", "_$folder$"))
        if not folder and any(map(named.match, above)) and kept(path):
            stamp = [info.get(key) for key in ("ETag", "etag", "generation", "mtime", "created")]
            yield File(path, info["size"], str(next(filter(None, stamp), "")))
