"""The one reader: a path becomes pieces, and a piece becomes Arrow tables of the file's own columns.

To add a format, write a generator like `columnar.read_orc`, and give it a line in `FORMATS`.
"""

import contextlib
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, NamedTuple
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from drem_tf.errors import InputError
from drem_tf.io import columnar, csv_files, excel, failures, files, folders, json_files, limits, text
from drem_tf.io.pieces import Piece, ReadOptions, normalize, with_depth_checked

BATCH_ROWS = 250_000
_PLANNING_THREADS = 16  # They mostly wait for an object store.
_TEXT_COMPRESSION = 5  # About how many times a codec shrinks a log.


class Format(NamedTuple):
    """A file format.

    Attributes:
        read: Yields an empty table with all of the file's columns, and then rows with at least the needed.
        extensions: The endings of its files' names.
        magic: The bytes that its files start with. Text formats have none.
        row_bytes: How few bytes a row may take, from which the rows are estimated.
        split: Makes pieces of a file, where its footer tells the rows.
    """

    read: Callable[[BinaryIO, Piece, ReadOptions], Iterator[pa.Table]]
    extensions: tuple[str, ...]
    magic: tuple[bytes, ...] = ()
    row_bytes: int = 40
    split: Callable[[BinaryIO, Piece], list[Piece]] | None = None


FORMATS = {
    "parquet": Format(
        columnar.read_parquet, (".parquet", ".pq", ".parq"), (b"PAR1",), split=columnar.split_parquet
    ),
    "orc": Format(columnar.read_orc, (".orc",), (b"ORC",), split=columnar.split_orc),
    "feather": Format(columnar.read_feather, (".feather", ".arrow"), (b"ARROW1", b"\xff\xff\xff\xff"), 16),
    "excel": Format(excel.read_excel, (".xlsx", ".xlsm"), (b"PK\x03\x04",), 16),
    "json": Format(json_files.read_json, (".jsonl", ".ndjson", ".json")),
    "csv": Format(csv_files.read_csv, (".csv", ".tsv", ".txt")),
}
_UNSUPPORTED = {
    b"Obj\x01": "an Avro file",
    b"\xd0\xcf\x11\xe0": "an Excel 97 or password-protected workbook",
    b"FEA1": "a Feather file of version 1",
    b"SEQ\x06": "a Hadoop sequence file",
    b"SQLite f": "a SQLite database",
    b"\x93NUMPY": "a NumPy array",
    b"\x89HDF": "an HDF5 file",
    b"PARE\x15": "an encrypted Parquet file",
    **dict.fromkeys([b"\x80\x04\x95", b"\x80\x05\x95"], "a pickle"),
}
_DAMAGE = (OSError, EOFError, pa.ArrowException, lzma.LZMAError, zlib.error, zipfile.BadZipFile, ParseError)


def pieces(path: files.Path) -> list[Piece]:
    """Plans the reading of a table, from no more than the first bytes and the footer of each file.

    Args:
        path: A file, a folder or a glob, on the local disk or in a store.

    Returns:
        At least one piece, in order of path.
    """
    pattern = os.fspath(path)
    listed = folders.table_files(pattern)
    _refuse_two_forms([file.path for file in listed])
    with ThreadPoolExecutor(_PLANNING_THREADS) as threads:
        by_file = threads.map(lambda file: _pieces_of(file, pattern), listed)
        found = [piece for own in by_file for piece in own]
    if not found:
        raise InputError(f"{pattern} holds no rows.")
    return found


def read(
    piece: Piece,
    columns: Collection[str] | None = None,
    encoding: str | None = None,
    as_json: Collection[str] = (),
    batch_rows: int | None = None,
) -> Iterator[pa.Table]:
    """Reads a piece's rows, in order and as they are stored.

    Args:
        piece: One of `pieces`.
        columns: The names that are needed, or None for all. They match as normalized names, and also bring
            the list or struct in which they are nested. A name that the file lacks is passed over.
        encoding: The encoding of a text file, if it is not UTF-8.
        as_json: The keys of a JSON file whose values are to stay JSON text.
        batch_rows: About how many rows to read at a time, for a caller that may stop early.

    Returns:
        Tables of at most `BATCH_ROWS`, none empty.
    """
    names = None if columns is None else frozenset(map(normalize, columns))
    options = ReadOptions(batch_rows or BATCH_ROWS, names, encoding, frozenset(as_json))
    with _open(piece.path, piece.size) as file:
        unpacked = 0
        for table in FORMATS[piece.format].read(file, piece, options):
            if not piece.codec:  # `text.Lines` checks a compressed file as it goes.
                limits.check_unpacking(piece.size, unpacked := unpacked + table.nbytes)
            table = _with_partition(table, piece)
            table = table.select(options.positions(table.schema))
            yield from (table.slice(at, BATCH_ROWS) for at in range(0, len(table), BATCH_ROWS))


def schema(piece: Piece, encoding: str | None = None) -> pa.Schema:
    """All of the columns that `read` gives. Only JSON must be read to the end for this, and only once."""
    if "schema" not in piece.cache:
        with _open(piece.path, piece.size) as file:
            tables = FORMATS[piece.format].read(file, piece, ReadOptions(1, None, encoding))
            piece.cache["schema"] = with_depth_checked(next(tables).schema)
    return _with_partition(piece.cache["schema"].empty_table(), piece).schema


def inexact_keys(piece: Piece, encoding: str | None = None) -> set[str]:
    """The keys of a JSON file whose values only `as_json` keeps as they are, such as 30-digit integers."""
    if piece.format == "json" and "inexact" not in piece.cache:
        with _open(piece.path, piece.size) as file:
            piece.cache["inexact"] = json_files.inexact_keys(file, piece, encoding)
    return piece.cache.get("inexact", set())


def is_utf8(piece: Piece) -> bool:
    """Whether the whole of a text file can be read as UTF-8."""
    with _open(piece.path, piece.size) as file, contextlib.suppress(text.WrongEncoding):
        return all(text.Lines(file, piece.codec, None).blocks())
    return False


def format_of(path: str) -> str | None:
    """The format that a file's name announces."""
    name = (os.path.splitext(path)[0] if text.codec_of(path) else path).lower()
    return next((key for key, format in FORMATS.items() if name.endswith(format.extensions)), None)


def _refuse_two_forms(paths: list[str]) -> None:
    """Refuses files whose names differ only in the endings of a format, a compression or a backup."""
    endings = [ending for format in FORMATS.values() for ending in format.extensions]
    endings += [*(ending for ending, _ in text.CODECS.values()), ".zstd", ".snappy", ".bak", ".old", "~"]
    form = re.compile(f"({'|'.join(map(re.escape, endings))})+$", re.IGNORECASE)
    first: dict[str, str] = {}
    for path in paths:
        if (other := first.setdefault(form.sub("", path), path)) != path:
            raise InputError(
                f"{other} and {path} look like one table in two forms, whose rows would count twice. "
                "Remove or rename one, or give a glob that names only one."
            )


def _with_partition(table: pa.Table, piece: Piece) -> pa.Table:
    for name, value in piece.partition:
        if normalize(name) not in map(normalize, table.column_names):
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table


def _pieces_of(found: files.File, pattern: str) -> list[Piece]:
    """A file's first bytes tell its format, as Spark's and Hive's files are not named after theirs."""
    path = found.path
    with _open(path, found.size) as file:
        if not (start := file.read(8)):
            raise limits.Unreadable("is empty.")
        for magic, what in _UNSUPPORTED.items():
            if start.startswith(magic):
                raise limits.Unreadable(f"is {what}. Save the table as Parquet, CSV or .xlsx.")
        codec = next((name for name, (_, magic) in text.CODECS.items() if start.startswith(magic)), None)
        # An empty stream takes fewer than 64 bytes in every codec.
        if codec and found.size < 64 and folders.is_part(path) and not _first_text(found, codec):
            return []
        name = format_of(path)
        matching = [key for key, format in FORMATS.items() if start.startswith(format.magic)]
        # The name decides where formats share their first bytes. A CSV header may start with ORC's.
        if matching and name not in matching and (name, matching) != ("csv", ["orc"]):
            name = matching[0]
        name = name or ("json" if _first_text(found, codec).lstrip(b"[ \r\n\t").startswith(b"{") else "csv")
        format = FORMATS[name]
        if codec and format.magic:
            raise limits.Unreadable(f"is compressed as a whole with {codec}. Unpack it first.")
        rows = found.size * (_TEXT_COMPRESSION if codec else 1) // format.row_bytes
        whole = Piece(path, name, found.size, rows, folders.partition(path, pattern), codec)
        return format.split(file, whole) if format.split else [whole]


def _first_text(found: files.File, codec: str | None) -> bytes:
    """The first block of a text file, in an encoding that any bytes fit."""
    with files.open(found.path, found.size) as file, contextlib.suppress(text.WrongEncoding):
        return next(text.Lines(file, codec, "latin-1").blocks(), b"")
    return b"?"


@contextlib.contextmanager
def _open(path: str, size: int) -> Iterator[BinaryIO]:
    """Opens a file, and turns whatever its library raises into an `InputError` that names it."""
    with files.open(path, size) as file:
        try:
            yield file
        except limits.Unreadable as error:
            raise InputError(f"{path} {error}") from error
        except _DAMAGE as error:
            # Arrow's ORC reader passes a store's failure on only as text.
            if failure := getattr(file, "failure", None):
                raise failure from error
            if isinstance(error, MemoryError):
                raise InputError(f"Cannot read {path}: there is not enough memory.") from error
            if isinstance(error, OSError) and error.errno:
                raise failures.explain(error, f"read {path}") from error
            reason = " ".join(str(error).split())[:300]
            raise InputError(f"{path} is cut short or malformed. {reason}") from error
