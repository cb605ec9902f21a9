"""The one reader: a path becomes pieces, and a piece becomes Arrow batches of the file's own columns."""

import contextlib
import logging
import os
import re
import unicodedata
import urllib.parse
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from drem_tf.errors import InputError
from drem_tf.io import text_files
from drem_tf.io.files import LOCAL, FileSystem, codec_of, on_disk

BATCH_ROWS = 250_000
PIECE_ROWS = 1_000_000
_BATCH_BYTES = 64 << 20

_FORMATS = {
    "parquet": (".parquet", ".pq", ".parq"),
    "json": (".jsonl", ".ndjson", ".json"),
    "csv": (".csv", ".tsv", ".txt"),
}
_FOREIGN = {
    (b"\xff\xfe", b"\xfe\xff"): "is UTF-16 text. Save it as UTF-8",
    (b"PK\x03\x04",): "is a workbook or a zip archive. Save the table as CSV or Parquet",
}

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Piece:
    """Some row groups of a Parquet file, or the whole of a text file."""

    path: str
    format: str
    bytes: int
    rows: int  # For a text file, an estimate on the high side.
    files: FileSystem = LOCAL
    partition: tuple[tuple[str, str | None], ...] = ()  # From folders named column=value.
    row_groups: tuple[int, ...] = ()
    first_row: int = 0


def pieces(path: str | os.PathLike[str], files: FileSystem = LOCAL) -> list[Piece]:
    """The pieces of a file, a folder or a glob, in order of path."""
    pattern = os.fspath(path)
    if "://" in pattern and files == LOCAL:
        raise InputError(
            f"{pattern} is not a local path. Only the commands that run on Beam read such paths."
        )
    with _refusing(pattern):
        listed = sorted(files.list(pattern))
    root = re.split(r"[*?\[]", pattern)[0].rstrip("/")
    found = []
    for file, size in listed:
        if file != pattern and not _is_table(file, root):
            continue
        partition = () if file == pattern else _partition(file.removeprefix(os.path.dirname(root)))
        # Spark writes an empty file for a partition with no rows.
        if size or not os.path.basename(file).startswith("part-"):
            with _refusing(file):
                found += _cut(file, size, files, partition)
    if not found:
        problem = "holds no rows" if listed else "does not exist, or holds no files"
        raise InputError(f"{pattern} {problem}. Give a Parquet, CSV or JSON Lines file, a folder or a glob.")
    return found


def read(piece: Piece, columns: Collection[str] | None = None) -> Iterator[pa.Table]:
    """The piece's rows, in order and as stored: all columns, or those that `plain` matches to `columns`."""
    wanted = None if columns is None else {plain(name) for name in columns}
    # Rows that carry an embedding or a document come in smaller batches.
    rows = (
        BATCH_ROWS
        if wanted
        else min(BATCH_ROWS, 1 + _BATCH_BYTES * max(piece.rows, 1) // max(piece.bytes, 1))
    )
    with _opened(piece, wanted, rows) as (_, batches):
        for batch in batches:
            table = _with_partition(pa.Table.from_batches([batch]), piece)
            if len(table):
                names = enumerate(table.column_names)
                yield table.select([at for at, name in names if wanted is None or plain(name) in wanted])


def schema(piece: Piece) -> pa.Schema:
    """The columns that `read` gives. Only JSON Lines must be read to the end for this."""
    with _opened(piece, None, 100) as (stored, _):
        return _with_partition(stored.empty_table(), piece).schema


def plain(name: str) -> str:
    """A column's name without its letter case and stray spaces."""
    return "_".join(unicodedata.normalize("NFC", name).split()).casefold()


def format_of(path: str) -> str | None:
    """The format that a file's name announces."""
    extension = _extension(path)
    return next((name for name, extensions in _FORMATS.items() if extension in extensions), None)


@contextlib.contextmanager
def _opened(piece: Piece, wanted: set[str] | None, rows: int) -> Iterator[text_files.Opened]:
    with _refusing(piece.path):
        if piece.format == "parquet":
            with piece.files.open(piece.path) as source:
                file = pq.ParquetFile(source)
                names = wanted and [name for name in file.schema_arrow.names if plain(name) in wanted]
                yield file.schema_arrow, file.iter_batches(rows, piece.row_groups, names)
        else:
            open_text = text_files.open_csv if piece.format == "csv" else text_files.open_json
            with on_disk(piece.path, piece.files) as path, text_files.connect() as database:
                yield open_text(database, path, rows)


def _with_partition(table: pa.Table, piece: Piece) -> pa.Table:
    for name, value in piece.partition:
        if plain(name) not in map(plain, table.column_names):
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table


def _extension(path: str) -> str:
    return os.path.splitext(os.path.splitext(path)[0] if codec_of(path) else path)[1].lower()


def _is_table(file: str, root: str) -> bool:
    if any(
        part.startswith((".", "_")) and "=" not in part for part in file.removeprefix(root).split("/")[1:]
    ):
        return False
    if format_of(file) or not _extension(file):
        return True
    _logger.warning("Leaving out %s, which is not named as a Parquet, CSV or JSON Lines file", file)
    return False


def _partition(path: str) -> tuple[tuple[str, str | None], ...]:
    folders = [folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder]
    return tuple(
        (name, None if value == "__HIVE_DEFAULT_PARTITION__" else urllib.parse.unquote(value))
        for name, value in folders
    )


def _cut(
    path: str, size: int, files: FileSystem, partition: tuple[tuple[str, str | None], ...]
) -> list[Piece]:
    if not size:
        raise InputError(f"{path} is empty.")
    with files.open(path) as file:
        start = file.read(4)
        for marks, problem in _FOREIGN.items():
            if start.startswith(marks):
                raise InputError(f"{path} {problem}.")
        format = "parquet" if start == b"PAR1" else format_of(path) or "csv"
        whole = Piece(path, format, size, size // (8 if codec_of(path) else 40), files, partition)
        if format != "parquet":
            return [whole]
        metadata = pq.read_metadata(file)
    cut: list[Piece] = []
    first_row = 0
    for index in range(metadata.num_row_groups):
        rows = metadata.row_group(index).num_rows
        if not cut or cut[-1].rows + rows > PIECE_ROWS:
            cut.append(replace(whole, rows=0, first_row=first_row))
        cut[-1] = replace(cut[-1], rows=cut[-1].rows + rows, row_groups=(*cut[-1].row_groups, index))
        first_row += rows
    return [replace(piece, bytes=size * piece.rows // first_row) for piece in cut if piece.rows]


@contextlib.contextmanager
def _refusing(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (OSError, pa.ArrowException, duckdb.Error, text_files.Malformed) as error:
        # What follows DuckDB's first sentences is advice on options that are not the user's to set.
        reason = " ".join(re.split(r"\n\n|Possible|Try ", str(error))[0].split())[:400]
        if "state machine" in reason:
            reason = "It may mix Windows and Unix line ends."
        raise InputError(f"Cannot read {path}, which is cut short or malformed. {reason}") from error
