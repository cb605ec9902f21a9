"""Where files live. The local disk is the default; a caller with cloud storage hands in its own."""

import contextlib
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Protocol

import pyarrow as pa


class FileSystem(Protocol):
    """Pieces carry one to their worker, so it must be picklable."""

    def list(self, pattern: str) -> list[tuple[str, int]]:
        """The path and size of the file, of every file below the folder, or of those that a glob names."""

    def open(self, path: str) -> BinaryIO:
        """The file's bytes, seekable."""


@dataclass(frozen=True)
class LocalFiles:
    def list(self, pattern: str) -> list[tuple[str, int]]:
        matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        paths = {path for path in matches if os.path.isfile(path)}
        for match in matches:
            for folder, _, names in os.walk(match, followlinks=True):
                paths.update(os.path.join(folder, name) for name in names)
        return [(path, os.path.getsize(path)) for path in paths]

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")


LOCAL = LocalFiles()


@contextlib.contextmanager
def on_disk(path: str, files: FileSystem) -> Iterator[str]:
    """A local path with the file's uncompressed bytes, for a reader that opens files itself."""
    if isinstance(files, LocalFiles) and not codec_of(path):
        yield os.path.abspath(path)
        return
    with tempfile.NamedTemporaryFile(prefix="drem-") as copy:
        with files.open(path) as source:
            # DuckDB can decompress too, but may take a file that was cut short for a whole one.
            shutil.copyfileobj(pa.input_stream(source, codec_of(path)), copy, 1 << 20)
        copy.flush()
        yield copy.name


def codec_of(path: str) -> str | None:
    """The compression that a file's name announces."""
    return {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}.get(os.path.splitext(path)[1].lower())
