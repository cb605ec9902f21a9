"""The one temporary store, for what would not all fit in memory.

Its files have no names, so even a killed process leaves nothing behind. They lie in the folder TMPDIR.
"""

import contextlib
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import pyarrow as pa

from drem_tf.io.failures import needing_space

_BLOCK = 1 << 20


def serialize(table: pa.Table, compression: str | None = None) -> bytes:
    """A table as an Arrow stream."""
    _write_stream(sink := pa.BufferOutputStream(), table, compression)
    return sink.getvalue().to_pybytes()


def deserialize(parts: Iterable[Any]) -> pa.Table:
    """The tables in Arrow streams, end to end."""
    return pa.concat_tables([pa.ipc.open_stream(part).read_all() for part in parts])


class Spill:
    """Tables set aside under keys, and arrays under numbers. Several threads may use it at once.

    Args:
        on_disk: Whether there is a temporary file. Without one, it holds only tables, in memory.
    """

    def __init__(self, on_disk: bool = True) -> None:
        self._file = _temporary_file(self) if on_disk else None
        self._tables: dict[Any, list] = defaultdict(list)
        self._arrays: list[tuple[tuple[int, int], np.dtype, tuple[int, ...]]] = []
        self._lock = threading.Lock()

    def add(self, key: Any, table: pa.Table) -> None:
        """Adds rows to those under `key`, which all have one schema."""
        with self._lock:
            self._tables[key].append(self._write(table) if self._file else table)

    def get(self, key: Any) -> pa.Table:
        """All that was added under the key, in order."""
        parts = self._tables[key]
        if not self._file:
            return pa.concat_tables(parts)
        return deserialize(pa.py_buffer(self._read(*part)) for part in parts)

    def keys(self) -> list:
        """The keys in use, sorted."""
        return sorted(self._tables)

    def store(self, array: np.ndarray) -> int:
        """Sets an array of numbers aside, and returns the number that `load` takes."""
        with self._lock:
            self._arrays.append((self._write(array), array.dtype, array.shape))
            return len(self._arrays) - 1

    def load(self, number: int) -> np.ndarray:
        """The array for which `store` returned `number`."""
        place, dtype, shape = self._arrays[number]
        return self._read(*place).view(dtype).reshape(shape)

    def close(self) -> None:
        """Frees the space at once, without waiting for the garbage collector."""
        self._tables.clear()
        self._arrays.clear()
        if self._file:
            _discard(self._file)

    def _write(self, content: pa.Table | np.ndarray) -> tuple[int, int]:
        """Appends to the file, and returns where the content starts and its size."""
        assert self._file
        with _needing_temporary_space():
            start = self._file.seek(0, 2)
            if isinstance(content, pa.Table):
                _write_stream(self._file, content)
            else:
                self._file.write(content.tobytes())
            self._file.flush()
        return start, self._file.tell() - start

    def _read(self, start: int, size: int) -> np.ndarray:
        assert self._file
        with self._lock:
            self._file.seek(start)
            self._file.readinto(content := np.empty(size, np.uint8))  # type: ignore[attr-defined]
        return content


class MappedArray:
    """Numbers that arrive in any order, in a temporary file that the system pages in and out as it needs.

    Example:
        >>> array = MappedArray()
        >>> array.put(np.array([2, 0]), np.array([7, 5]))
        >>> array.values.tolist()
        [5, 0, 7]
    """

    def __init__(self) -> None:
        self._file = _temporary_file(self)
        self.values: np.ndarray = np.empty(0)

    def put(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Sets `self.values[rows]`, which grows as far as is needed. Every call must give the same dtype."""
        size = int(rows.max(initial=-1)) + 1
        if size > len(self.values):
            # Space is taken by writing: on a full disk, a store into a mapped hole would kill the process.
            with _needing_temporary_space():
                while (short := size * values.itemsize - self._file.tell()) > 0:
                    self._file.write(bytes(min(short, _BLOCK)))
                self._file.flush()
            self.values = np.memmap(self._file, values.dtype, "r+", shape=size)
        self.values[rows] = values


def _write_stream(sink: Any, table: pa.Table, compression: str | None = None) -> None:
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as writer:
        writer.write_table(table)


def _needing_temporary_space() -> contextlib.AbstractContextManager[None]:
    return needing_space(f"write temporary data to {tempfile.gettempdir()} (TMPDIR chooses the folder)")


def _temporary_file(owner: object) -> IO[bytes]:
    """A file that is closed, and so deleted, when its owner is collected."""
    with _needing_temporary_space():
        file = tempfile.TemporaryFile(prefix="drem-")  # noqa: SIM115
    weakref.finalize(owner, _discard, file)
    return file


def _discard(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # What is left in the buffer may not fit, and is not wanted.
        file.close()
