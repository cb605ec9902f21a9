"""Tables set aside under a key, on disk when they would not all fit in memory."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterable

import pyarrow as pa


def pack(table: pa.Table, compression: str | None = None) -> bytes:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def unpack(parts: Iterable[bytes | str]) -> pa.Table:
    """Packed tables, end to end."""
    return pa.concat_tables([pa.ipc.open_stream(part).read_all() for part in parts])


class Spill:
    """One nameless temporary file holds them all, so even a killed process leaves nothing behind."""

    def __init__(self, on_disk: bool) -> None:
        self._file = tempfile.TemporaryFile(prefix="drem-") if on_disk else None  # noqa: SIM115
        self._parts: dict[Hashable, list] = defaultdict(list)
        self._size = 0

    def add(self, key: Hashable, table: pa.Table) -> None:
        if self._file is None:
            self._parts[key].append(table)
            return
        # Not through `pack`, which would copy every row twice more.
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write_table(table)
        self._file.flush()
        start, self._size = self._size, self._file.tell()
        self._parts[key].append((start, self._size - start))

    def get(self, key: Hashable) -> pa.Table:
        """All that was added under the key, in order. Several threads may call this at once."""
        parts = self._parts[key]
        if self._file is None:
            return pa.concat_tables(parts)
        return unpack(os.pread(self._file.fileno(), size, start) for start, size in parts)

    def keys(self) -> list:
        return sorted(self._parts)  # type: ignore[type-var]

    def close(self) -> None:
        self._parts.clear()
        if self._file is not None:
            self._file.close()
