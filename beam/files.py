"""Tables on any of Beam's file systems."""

import builtins
import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from drem_tf.errors import InputError
from drem_tf.io import reader
from drem_tf.io.files import LOCAL, FileSystem, on_disk

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class BeamFiles:
    """The `FileSystem` for URLs such as gs://, s3:// and hdfs://."""

    def list(self, pattern: str) -> builtins.list[tuple[str, int]]:
        matches = FileSystems.match([pattern, pattern.rstrip("/") + "/**"])
        sizes = {file.path: file.size_in_bytes for match in matches for file in match.metadata_list}
        # Some stores list a folder as an entry of its own.
        folders = {path.rsplit("/", 1)[0] for path in sizes}
        return [(path, size) for path, size in sizes.items() if path.rstrip("/") not in folders]

    def open(self, path: str) -> BinaryIO:
        return FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)


def absolute(path: Path) -> str:
    """A path that means the same on a worker, whatever its working directory."""
    path = os.fspath(path)
    return path if "://" in path else os.path.abspath(path)


def system(path: str) -> FileSystem:
    if "://" not in path:
        return LOCAL
    try:
        FileSystems.get_filesystem(path)
    except ValueError as error:
        raise InputError(
            f"Beam has no file system for {path}. Those of the clouds come with its extras: "
            "apache-beam[gcp], apache-beam[aws] or apache-beam[azure]."
        ) from error
    return BeamFiles()


def pieces(path: Path) -> list[reader.Piece]:
    path = absolute(path)
    return reader.pieces(path, system(path))


def fingerprint(paths: Iterable[str]) -> str:
    """Changes when a file is added, removed or rewritten, without reading any."""
    state = [
        (path, FileSystems.checksum(path), FileSystems.last_updated(path)) for path in sorted(set(paths))
    ]
    return hashlib.sha256(repr(state).encode()).hexdigest()


def read(path: str) -> bytes:
    with BeamFiles().open(path) as file:
        return file.read()


def write(path: str, content: bytes) -> None:
    with FileSystems.create(path, compression_type=CompressionTypes.UNCOMPRESSED) as file:
        file.write(content)


@contextlib.contextmanager
def downloaded(path: str) -> Iterator[str]:
    """A local file with the bytes of `path`."""
    files = system(path)
    if not FileSystems.exists(path):
        raise InputError(f"{path} does not exist.")
    with on_disk(path, files) as local:
        yield local


@contextlib.contextmanager
def uploaded(path: str) -> Iterator[str]:
    """A local path to write to, whose bytes end up at `path`. A path that cannot work is refused first."""
    if system(path) is LOCAL:
        os.makedirs(os.path.dirname(absolute(path)), exist_ok=True)
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="drem-") as folder:
        yield (local := os.path.join(folder, "file"))
        write(path, read(local))
