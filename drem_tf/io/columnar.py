"""Parquet, ORC and Feather, through Arrow. Only the bytes of the wanted columns are fetched."""

import dataclasses
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from drem_tf.io import limits
from drem_tf.io.pieces import Piece, Wanted, is_list, plain

PIECE_ROWS = 1_000_000
_BATCH_BYTES = 64 << 20
_TRIAL_ROWS = 32
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def cut_parquet(file: BinaryIO, whole: Piece) -> list[Piece]:
    """A Parquet file as pieces of about `PIECE_ROWS`, from its footer alone."""
    parquet = pq.ParquetFile(file)
    groups = [parquet.metadata.row_group(at) for at in range(parquet.num_row_groups)]
    cut: list[Piece] = []
    first_row = 0
    for index, group in enumerate(groups):
        if not cut or cut[-1].rows + group.num_rows > PIECE_ROWS:
            cut.append(dataclasses.replace(whole, rows=0, first_row=first_row))
        last = cut[-1]
        cut[-1] = dataclasses.replace(
            last, rows=last.rows + group.num_rows, row_groups=(*last.row_groups, index)
        )
        first_row += group.num_rows
    lists = [
        at for at in range(parquet.metadata.num_columns) if parquet.schema.column(at).max_repetition_level
    ]
    counts = {parquet.schema.column(at).path: sum(g.column(at).num_values for g in groups) for at in lists}
    unpacked = sum(group.total_byte_size for group in groups)
    limits.check_unpacking(whole.size, max(unpacked, 4 * first_row, *counts.values()))
    lengths = {
        plain(step): count / max(first_row, 1) for path, count in counts.items() for step in path.split(".")
    }
    whole.known.update(schema=parquet.schema_arrow, lengths=lengths)
    return [piece for piece in cut if piece.rows]


def read_parquet(file: BinaryIO, piece: Piece, wanted: Wanted) -> Iterator[pa.Table]:
    """The schema as an empty table, and then the rows."""
    parquet = pq.ParquetFile(file)
    schema = parquet.schema_arrow
    yield schema.empty_table()
    names = None if wanted.columns is None else [schema.names[at] for at in wanted.places(schema)]
    # The footer does not tell how long repeated values are, so a few rows show how many fit in a batch.
    batches = parquet.iter_batches(min(_TRIAL_ROWS, wanted.rows), piece.row_groups, names)
    held = [next(batches)]
    parquet.reader.set_batch_size(min(wanted.rows, 1 + _BATCH_BYTES * len(held[0]) // (1 + held[0].nbytes)))
    for batch in batches:
        yield pa.Table.from_batches([*held, batch])
        held = []
    if held:
        yield pa.Table.from_batches(held)


def cut_orc(file: BinaryIO, whole: Piece) -> list[Piece]:
    """An ORC file as one piece, from its footer alone."""
    from pyarrow import orc

    stripes = orc.ORCFile(file)
    whole.known["schema"] = stripes.schema
    limits.check_unpacking(whole.size, 4 * stripes.nrows)
    # The footer does not count the elements of lists, so a candidate is taken to need 16 bytes.
    has_lists = any(is_list(type) or pa.types.is_struct(type) for type in stripes.schema.types)
    rows = max(stripes.nrows, has_lists * whole.size // 16)
    return [dataclasses.replace(whole, rows=rows)] if stripes.nrows else []


def read_orc(file: BinaryIO, piece: Piece, wanted: Wanted) -> Iterator[pa.Table]:
    """The schema as an empty table, and then the rows."""
    from pyarrow import orc

    stripes = orc.ORCFile(file)
    yield stripes.schema.empty_table()
    names = [stripes.schema.names[at] for at in wanted.places(stripes.schema)]
    for index in range(stripes.nstripes):
        yield pa.Table.from_batches([stripes.read_stripe(index, names)])


def read_feather(file: BinaryIO, piece: Piece, wanted: Wanted) -> Iterator[pa.Table]:
    """The schema as an empty table, and then the rows, of Arrow's own file or stream format."""
    is_stream = file.read(6) != b"ARROW1"
    open_batches = pa.ipc.open_stream if is_stream else pa.ipc.open_file
    file.seek(0)
    schema = open_batches(file).schema
    yield schema.empty_table()
    file.seek(0)
    batches = open_batches(file, options=pa.ipc.IpcReadOptions(included_fields=wanted.places(schema)))
    for batch in batches if is_stream else map(batches.get_batch, range(batches.num_record_batches)):
        yield pa.Table.from_batches([batch])
    if is_stream:  # Arrow stops without a word at the end of the file, or at the first end mark.
        file.seek(file.tell() - len(_END_OF_STREAM))
        if file.read(len(_END_OF_STREAM) + 1) != _END_OF_STREAM:
            raise limits.Unreadable("is an Arrow stream that is cut short, or that has another joined to it.")
