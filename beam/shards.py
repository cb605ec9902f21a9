"""From a flat table to shards of whole requests. What is shuffled is Arrow tables, never single rows."""

import uuid
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import apache_beam as beam
import pyarrow as pa

from beam import runners
from drem_tf.config import Config
from drem_tf.data import columns, grouping, logs
from drem_tf.data.requests import Requests
from drem_tf.io import files, reader
from drem_tf.io.pieces import Piece
from drem_tf.io.spill import Spill, deserialize, serialize

# A shard's number, and its rows: as serialized tables, or as the name of the spill that holds them.
Shard = tuple[int, Iterable[bytes | str]]
Reader = Callable[[Piece, Config], Iterable[pa.Table]]

# Beam's in-process runner would keep several copies of the whole shuffle in memory. There the tables wait on
# disk instead, for as long as their pipeline exists.
_spills: dict[str, Spill] = {}
# The key that shuffles each file's `logs.first_rows_digest`. DaskRunner would get a second output wrong.
_DIGESTS = -1


def plan(data: files.Path, config: Config) -> tuple[list[Piece], Config]:
    """The table's pieces, and the config with which every worker reads them alike."""
    pieces = reader.pieces(files.absolute(data))
    config = columns.infer_formats(pieces, config)
    check(pieces, config)
    return pieces, config


def check(pieces: list[Piece], config: Config) -> None:
    """Refuses before a job starts a table with no rows, or whose first or last piece lacks a column."""
    for piece in dict.fromkeys([pieces[0], pieces[-1]]):
        columns.require(piece, config)
    if all(piece.format != "parquet" for piece in pieces):
        next(logs.checked_files(pieces, config))  # Other files may hold nothing but their headers.


class ReadShards(beam.PTransform):
    """Reads a table into shards, each with all the rows of its requests. `grouped` makes `Requests` of one.

    Args:
        pieces: The table, from `plan`.
        config: How to read it, from `plan`.
        read: Gives the checked rows of a piece.

    Attributes:
        count: The most shards that it gives.
    """

    def __init__(self, pieces: list[Piece], config: Config, read: Reader = columns.read_checked) -> None:
        super().__init__()
        self._pieces, self._config, self._read = pieces, config, read
        self.count = grouping.shard_count(pieces, config)

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        spill = None
        if runners.in_process(start.pipeline):
            spill = uuid.uuid4().hex
            _spills[spill] = Spill(on_disk=True)
            weakref.finalize(start.pipeline, lambda: _spills.pop(spill).close())
        return (
            start
            | "Pieces" >> beam.Create(self._pieces)
            | "Read" >> beam.FlatMap(_parts, self._read, self._config, self.count, spill)
            | "Shuffle" >> beam.GroupByKey()
            | "RefuseCopies" >> beam.Filter(_holds_rows)
        )


def grouped(shard: Shard, config: Config) -> tuple[int, Requests]:
    """A shard's number, and its rows as requests."""
    number, parts = shard
    parts = list(parts)
    table = _spills[parts[0]].get(number) if isinstance(parts[0], str) else deserialize(parts)
    return number, grouping.group(table, config)


def _holds_rows(shard: Shard) -> bool:
    """True for a shard. Given the files' digests instead, it refuses files that are copies of each other."""
    number, entries = shard
    if number != _DIGESTS:
        return True
    paths = defaultdict(list)
    for entry in entries:
        digest, path = str(entry).split(" ", 1)
        paths[digest].append(path)
    for alike in paths.values():
        logs.refuse_copies(alike)
    return False


def _parts(
    piece: Piece, read: Reader, config: Config, shards: int, spill: str | None
) -> Iterator[tuple[int, bytes | str]]:
    """A piece's rows, keyed by the shard that they go to."""
    own = columns.schema(config).names  # Not the rows' numbers, which `read` may add.
    for batch, table in enumerate(read(piece, config)):
        if not (batch or piece.first_row) and (digest := logs.first_rows_digest(table.select(own))):
            yield _DIGESTS, f"{digest} {piece.path}"
        for shard, part in grouping.partition(table, config, shards):
            if spill:
                _spills[spill].add(shard, part)
            yield shard, spill or serialize(part, "lz4")
