"""A user's whole table as chunks of requests, in one process and in bounded memory."""

import contextlib
import functools
import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from drem_tf.config import Config, ConfigLike
from drem_tf.data import columns, grouping, splits
from drem_tf.data.requests import Requests
from drem_tf.data.table_counts import TableCounts
from drem_tf.errors import InputError, suggest
from drem_tf.io import frames, reader
from drem_tf.io.pieces import Piece
from drem_tf.io.spill import Spill

# A path (file, folder or glob), a pandas DataFrame or an Arrow table.
TableLike = Any
Item = TypeVar("Item")

_SHARDS_IN_MEMORY = 2
_DIGEST_ROWS = 8  # Two files that start with so many equal rows hold the same requests.

_logger = logging.getLogger(__name__)


class RequestStore:
    """Chunks of whole requests, none empty, that can be gone through any number of times.

    They depend on the rows alone, and so does training: not on the files' format, size or order.
    """

    def __init__(self, config: Config, on_disk: bool) -> None:
        self._config = config
        self._tables = Spill(on_disk)
        self._offsets: list[np.ndarray] = []

    def append(self, requests: Requests) -> None:
        """Adds a chunk at the end."""
        if len(requests):
            self._tables.add(len(self._offsets), requests.table)
            self._offsets.append(requests.offsets)

    def __iter__(self) -> Iterator[Requests]:
        stored = enumerate(self._offsets)
        return grouping.rechunk(
            Requests(self._tables.get(at), offsets, self._config) for at, offsets in stored
        )

    def close(self) -> None:
        self._tables.close()


class Logs:
    """Reads, checks and groups a table. Use it in a `with` block, which frees what was spilled to disk.

    Attributes:
        config: The config that names the table's columns.
        table_counts: What the table holds.
    """

    def __init__(self, source: TableLike, config: Config) -> None:
        self.config = config
        tables, shards = checked(source, config)
        self._on_disk = shards > _SHARDS_IN_MEMORY
        self._stack = contextlib.ExitStack()
        self._all = self._new_store()
        self.table_counts = TableCounts()
        try:
            for requests in grouped(tables, config, shards):
                self._all.append(requests)
                self.table_counts = self.table_counts.merge(TableCounts.of(requests))
        except BaseException:
            self._stack.close()
            raise
        _logger.info(f"Read {self.table_counts.rows:,} rows in {self.table_counts.requests:,} requests")

    def __enter__(self) -> "Logs":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def all(self) -> RequestStore:
        """Every request."""
        return self._all

    def split(self, name: str) -> RequestStore:
        """One of `SPLITS`. A table with no pairs, or too small to split, is refused."""
        if name not in splits.SPLITS:
            raise InputError(f"{name!r} is not a split. {suggest(name, splits.SPLITS)}")
        return self._splits[name]

    @functools.cached_property
    def _splits(self) -> dict[str, RequestStore]:
        self.table_counts.require_pairs(self.config)
        summary = functools.reduce(splits.SplitSummary.merge, map(splits.SplitSummary.of, self._all))
        cutoffs = summary.cutoffs(self.config)
        parts = {name: self._new_store() for name in splits.SPLITS}
        for requests in self._all:
            for name, part in splits.split(requests, cutoffs).items():
                parts[name].append(part)
        return parts

    def _new_store(self) -> RequestStore:
        return self._stack.enter_context(contextlib.closing(RequestStore(self.config, self._on_disk)))


def load(source: TableLike, config: ConfigLike) -> Requests:
    """Reads, checks and groups the whole of a table that fits in memory.

    Args:
        source: A path (file, folder or glob), a pandas DataFrame or an Arrow table.
        config: A `Config`, its TOML file, or a dict of its settings.

    Returns:
        The requests, in an order of their own. To score rows in the table's order, use `drem_tf.load`.

    Example:
        >>> table = pa.table({"request": ["a", "a", "b"], "pctr": [0.1, 0.2, 0.3]})
        >>> len(load(table, {"data": {"request": "request"}, "tasks": {"pctr": {}}}))
        2
    """
    config = Config.of(config)
    return grouping.group(pa.concat_tables(checked(source, config)[0]), config)


def grouped(tables: Iterable[pa.Table], config: Config, shards: int) -> Iterator[Requests]:
    """Checked tables, in any order, as one chunk of whole requests a shard."""
    with contextlib.closing(Spill(on_disk=shards > _SHARDS_IN_MEMORY)) as spill:
        for table in tables:
            for shard, part in grouping.partition(table, config, shards):
                spill.add(shard, part)
        for shard in spill.keys():  # noqa: SIM118
            yield grouping.group(spill.get(shard), config)


def checked(source: TableLike, config: Config) -> tuple[Iterator[pa.Table], int]:
    """The source's checked rows, and the number of shards that they need."""
    if isinstance(source, str | os.PathLike):
        pieces = reader.pieces(source)
        tables = checked_files(pieces, columns.infer_formats(pieces, config))
        return prefetch(tables), grouping.shard_count(pieces, config)
    table = frames.to_arrow(source, columns.needed(config))
    if not len(table):
        raise InputError("The table holds no rows.")
    config = columns.infer_formats(table, config)
    starts = range(0, len(table), reader.BATCH_ROWS)
    tables = (columns.conform(table.slice(at, reader.BATCH_ROWS), config, first_row=at) for at in starts)
    return tables, grouping.shards_for(len(table))


def checked_files(pieces: list[Piece], config: Config) -> Iterator[pa.Table]:
    """The checked rows of all the pieces, in order, for a config from `infer_formats`.

    Small files are joined, as each table is then cut into a part for every shard.
    """
    rows = waiting_rows = 0
    waiting = []
    paths_by_digest: dict[str, str] = {}
    for piece in pieces:
        for batch, table in enumerate(columns.read_checked(piece, config)):
            if not batch and not piece.first_row and (digest := first_rows_digest(table)):
                refuse_copies([paths_by_digest.setdefault(digest, piece.path), piece.path])
            waiting.append(table)
            rows, waiting_rows = rows + len(table), waiting_rows + len(table)
            if 2 * waiting_rows >= reader.BATCH_ROWS:
                yield pa.concat_tables(waiting).combine_chunks()
                waiting, waiting_rows = [], 0
    if not rows:
        raise InputError(f"{pieces[0].path} holds no rows.")
    if waiting_rows:
        yield pa.concat_tables(waiting).combine_chunks()


def first_rows_digest(table: pa.Table) -> str | None:
    """A digest of a file's first checked rows, or None if they are too few or too alike to tell it by.

    A copy, a backup or an earlier export may have any name and format, but it has the same first rows.
    """
    rows = list(map(repr, table.slice(0, _DIGEST_ROWS).to_pylist()))
    return hashlib.sha256("".join(rows).encode()).hexdigest() if len(set(rows)) > 1 else None


def refuse_copies(paths: Iterable[str]) -> None:
    """Refuses files that have one `first_rows_digest`, if there are several."""
    first, *others = sorted(set(paths))
    if others:
        raise InputError(
            f"{first} and {others[0]} start with the same rows, which would count twice. Remove one, or give "
            "a glob that names only one."
        )


def prefetch(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, each made in a second thread while the one before it is in use.

    The first is made in this thread, where Ctrl-C can stop it, as it may take a whole pass over the table.
    """
    items = iter(items)
    item = next(items, None)
    with ThreadPoolExecutor(1) as thread:
        while item is not None:
            coming = thread.submit(next, items, None)
            yield item
            item = coming.result()
