"""Parquet, ORC and Feather, through Arrow. Only the bytes of the needed columns are fetched.

These formats end in a footer that says where the rows are. Of two files that were joined, as by `cat`, Arrow
would read one and say nothing. So the length that the footer accounts for is checked against the file's.
"""

import dataclasses
import itertools
import struct
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from drem_tf.io import limits
from drem_tf.io.pieces import Piece, ReadOptions, is_list, normalize, with_depth_checked

PIECE_ROWS = 1_000_000
_BATCH_BYTES = 64 << 20
_TRIAL_ROWS = 32
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_MAX_INDEX_BYTES = 16 << 20  # Of the indexes that a writer may put between the rows and the footer.


def split_parquet(file: BinaryIO, whole: Piece) -> list[Piece]:
    """A Parquet file as pieces of about `PIECE_ROWS`, from its footer alone."""
    parquet = pq.ParquetFile(file)
    metadata = parquet.metadata
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    leaves = [parquet.schema.column(at) for at in range(metadata.num_columns)]
    data_bytes = sum(group.column(at).total_compressed_size for group in groups for at in range(len(leaves)))
    _refuse_joined(file, whole.size - data_bytes - metadata.serialized_size - 12, b"PAR1PAR1\x15")

    in_lists = {
        leaf.path: sum(group.column(at).num_values for group in groups)
        for at, leaf in enumerate(leaves)
        if leaf.max_repetition_level
    }
    unpacked = sum(group.total_byte_size for group in groups)
    limits.check_unpacking(whole.size, max(unpacked, 4 * metadata.num_rows, *in_lists.values()))
    whole.cache["schema"] = with_depth_checked(parquet.schema_arrow)
    whole.cache["values_per_row"] = {
        normalize(name): count / max(metadata.num_rows, 1)
        for path, count in in_lists.items()
        for name in path.split(".")
    }

    pieces = [dataclasses.replace(whole, rows=0)]
    for index, group in enumerate(groups):
        if (last := pieces[-1]).rows + group.num_rows > PIECE_ROWS:
            pieces.append(last := dataclasses.replace(whole, rows=0, first_row=last.first_row + last.rows))
        rows, row_groups = last.rows + group.num_rows, (*last.row_groups, index)
        pieces[-1] = dataclasses.replace(last, rows=rows, row_groups=row_groups)
    return [piece for piece in pieces if piece.rows]


def read_parquet(file: BinaryIO, piece: Piece, options: ReadOptions) -> Iterator[pa.Table]:
    """The schema as an empty table, and then the rows."""
    parquet = pq.ParquetFile(file)
    schema = parquet.schema_arrow
    yield schema.empty_table()
    names = None if options.columns is None else [schema.names[at] for at in options.positions(schema)]
    # The footer does not tell how long the values are, so a few rows show how many fit in a batch.
    batches = parquet.iter_batches(min(_TRIAL_ROWS, options.batch_rows), piece.row_groups, names)
    trial = next(batches)
    parquet.reader.set_batch_size(
        min(options.batch_rows, 1 + _BATCH_BYTES * len(trial) // (1 + trial.nbytes))
    )
    yield pa.Table.from_batches([trial, *itertools.islice(batches, 1)])
    for batch in batches:
        yield pa.Table.from_batches([batch])


def split_orc(file: BinaryIO, whole: Piece) -> list[Piece]:
    """An ORC file as one piece, from its footer alone."""
    from pyarrow import orc

    stored = orc.ORCFile(file)
    tail = stored.stripe_statistics_length + stored.file_footer_length + stored.file_postscript_length
    _refuse_joined(file, whole.size - stored.content_length - tail - 4, b"ORC")
    limits.check_unpacking(whole.size, 4 * stored.nrows)
    whole.cache["schema"] = with_depth_checked(stored.schema)
    # The footer does not count the elements of lists, so a candidate is taken to need 16 bytes.
    has_lists = any(is_list(type) or pa.types.is_struct(type) for type in stored.schema.types)
    rows = max(stored.nrows, whole.size // 16 if has_lists else 0)
    return [dataclasses.replace(whole, rows=rows)] if stored.nrows else []


def read_orc(file: BinaryIO, piece: Piece, options: ReadOptions) -> Iterator[pa.Table]:
    """The schema as an empty table, and then the rows."""
    from pyarrow import orc

    stored = orc.ORCFile(file)
    yield stored.schema.empty_table()
    names = [stored.schema.names[at] for at in options.positions(stored.schema)]
    for index in range(stored.nstripes):
        yield pa.Table.from_batches([stored.read_stripe(index, names)])


def read_feather(file: BinaryIO, piece: Piece, options: ReadOptions) -> Iterator[pa.Table]:
    """The schema as an empty table, and then the rows, of Arrow's own file or stream format."""
    is_stream = file.read(6) != b"ARROW1"
    open_batches = pa.ipc.open_stream if is_stream else pa.ipc.open_file
    file.seek(0)
    schema = open_batches(file).schema
    yield schema.empty_table()
    if not is_stream:
        _refuse_joined(file, _feather_excess(file, piece.size), b"ARROW1ARROW1")
    file.seek(0)
    batches = open_batches(file, options=pa.ipc.IpcReadOptions(included_fields=options.positions(schema)))
    for batch in batches if is_stream else map(batches.get_batch, range(batches.num_record_batches)):
        yield pa.Table.from_batches([batch])
    if is_stream:  # Arrow stops without a word at the end of the file, or at the first end mark.
        file.seek(file.tell() - len(_END_OF_STREAM))
        if file.read(len(_END_OF_STREAM) + 1) != _END_OF_STREAM:
            raise limits.Unreadable("is an Arrow stream that is cut short, or that has another joined to it.")


def _feather_excess(file: BinaryIO, size: int) -> int:
    """The bytes between the last batch and the footer, which is the FlatBuffer of Arrow's File.fbs."""
    file.seek(size - 10)
    length = int.from_bytes(file.read(4), "little")
    file.seek(size - 10 - length)
    footer = file.read(length)

    def number(layout: str, at: int) -> int:
        return struct.unpack_from(layout, footer, at)[0]

    root = number("<I", 0)
    field = root + number("<H", root - number("<i", root) + 10)  # The fourth field is the list of batches.
    blocks = field + number("<I", field)
    ends = (
        sum(struct.unpack_from("<qi4xq", footer, blocks + 4 + 24 * at)) for at in range(number("<I", blocks))
    )
    return size - 10 - length - max(ends, default=0)


def _refuse_joined(file: BinaryIO, excess: int, seam: bytes) -> None:
    """Refuses a file with `seam`, the bytes where two files meet, up to `excess` bytes from its start."""
    if excess > 0:
        file.seek(start := max(1, excess - _MAX_INDEX_BYTES))
        if seam in file.read(excess + len(seam) - start):
            raise limits.Unreadable(limits.JOINED)
