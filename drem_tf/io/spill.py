"""The one temporary store, for what would not all fit in memory.

Its files have no names, so even a killed process leaves nothing behind. They lie in the folder TMPDIR.
"""

import contextlib
import io
import os
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from drem_tf.io.failures import needing_space

_BLOCK = 1 << 20


def serialize(table: pa.Table, compression: str | None = None) -> bytes:
    """A table as an Arrow stream."""
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def deserialize(parts: Iterable[bytes | str]) -> pa.Table:
    """Packed tables, end to end."""
    return pa.concat_tables([pa.ipc.open_stream(part).read_all() for part in parts])


class Spill:
    """Tables set aside under keys, and arrays under numbers. Several threads may use it at once.

    Args:
        on_disk: Whether they go to a temporary file, or else stay in memory.
    """

    def __init__(self, on_disk: bool = True) -> None:
        self._file = _nameless(self) if on_disk else None
        self._tables: dict[Hashable, list] = defaultdict(list)
        self._arrays: list = []
        self._lock = threading.Lock()

    def add(self, key: Hashable, table: pa.Table) -> None:
        """Adds rows to those under `key`, which all have one schema."""

        def write(file: IO[bytes]) -> None:
            # Not through `serialize`, which would copy every row twice more.
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)

        with self._lock:
            self._tables[key].append(self._append(write) if self._file else table)

    def get(self, key: Hashable) -> pa.Table:
        """All that was added under the key, in order."""
        parts = self._tables[key]
        return deserialize(map(self._read, parts)) if self._file else pa.concat_tables(parts)

    def keys(self) -> list:
        """The keys in use, sorted."""
        return sorted(self._tables)  # type: ignore[type-var]

    def store(self, array: np.ndarray) -> int:
        """Sets an array aside, and returns the number that `load` takes."""
        with self._lock:
            self._arrays.append(self._append(lambda file: np.save(file, array)) if self._file else array)
            return len(self._arrays) - 1

    def load(self, number: int) -> np.ndarray:
        """The array for which `store` returned `number`."""
        stored = self._arrays[number]
        return np.load(io.BytesIO(self._read(stored))) if self._file else stored

    def close(self) -> None:
        """Frees the space at once, without waiting for the garbage collector."""
        self._tables.clear()
        self._arrays.clear()
        if self._file:
            _discard(self._file)

    def _append(self, write: Callable[[IO[bytes]], None]) -> tuple[int, int]:
        assert self._file
        with _temporary_space():
            start = self._file.tell()
            write(_Writes(self._file))  # type: ignore[arg-type]
            self._file.flush()
        return start, self._file.tell() - start

    def _read(self, place: tuple[int, int]) -> bytes:
        assert self._file
        (start, size), blocks = place, []
        while size:  # One call reads at most 2 GB.
            blocks.append(os.pread(self._file.fileno(), size, start))
            start, size = start + len(blocks[-1]), size - len(blocks[-1])
        return b"".join(blocks)


class Column:
    """Numbers that arrive in any order, in a temporary file that the system pages in and out as it needs.

    Example:
        >>> column = Column()
        >>> column.put(np.array([2, 0]), np.array([7, 5]))
        >>> column.values.tolist()
        [5, 0, 7]
    """

    def __init__(self) -> None:
        self._file = _nameless(self)
        self.values: np.ndarray = np.empty(0)

    def put(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Sets `self.values[rows]`, which grows as far as is needed. Every call must give the same dtype."""
        size = int(rows.max(initial=-1)) + 1
        if size > len(self.values):
            # Space is taken by writing: on a full disk, a store into a mapped hole would kill the process.
            with _temporary_space():
                while (short := size * values.itemsize - self._file.tell()) > 0:
                    self._file.write(bytes(min(short, _BLOCK)))
                self._file.flush()
            self.values = np.memmap(self._file, values.dtype, "r+", shape=size)
        self.values[rows] = values


class _Writes:
    """A file as NumPy must see it to report a full disk, which its shortcut for real files does not."""

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self.write = file.write


@contextlib.contextmanager
def _temporary_space() -> Iterator[None]:
    with needing_space(f"write temporary data to {tempfile.gettempdir()} (TMPDIR chooses the folder)"):
        yield


def _nameless(owner: object) -> IO[bytes]:
    with _temporary_space():
        file = tempfile.TemporaryFile(prefix="drem-")  # noqa: SIM115
    weakref.finalize(owner, _discard, file)
    return file


def _discard(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # What is left in the buffer may not fit, and is not wanted.
        file.close()
