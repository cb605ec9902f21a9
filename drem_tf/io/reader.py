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
from drem_tf.io.pieces import Piece, Wanted, plain

BATCH_ROWS = 250_000
_PLANNERS = 16  # Threads, which mostly wait for an object store.


class Format(NamedTuple):
    """A file format.

    Attributes:
        read: Yields an empty table with all of the file's columns, and then rows with at least the wanted.
        extensions: The endings of its files' names.
        magic: The bytes that its files start with. Text formats have none.
        row_bytes: How few bytes a row may take, from which the rows are estimated.
        cut: Makes pieces of a file, where its footer tells the rows.
    """

    read: Callable[[BinaryIO, Piece, Wanted], Iterator[pa.Table]]
    extensions: tuple[str, ...]
    magic: tuple[bytes, ...] = ()
    row_bytes: int = 40
    cut: Callable[[BinaryIO, Piece], list[Piece]] | None = None


FORMATS = {
    "parquet": Format(
        columnar.read_parquet, (".parquet", ".pq", ".parq"), (b"PAR1",), 1, columnar.cut_parquet
    ),
    "orc": Format(columnar.read_orc, (".orc",), (b"ORC",), 1, columnar.cut_orc),
    "feather": Format(columnar.read_feather, (".feather", ".arrow"), (b"ARROW1", b"\xff\xff\xff\xff"), 16),
    "excel": Format(excel.read_excel, (".xlsx", ".xlsm"), (b"PK\x03\x04",), 16),
    "json": Format(json_files.read_json, (".jsonl", ".ndjson", ".json")),
    "csv": Format(csv_files.read_csv, (".csv", ".tsv", ".txt")),
}
_NOT_READ = {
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
    with ThreadPoolExecutor(_PLANNERS) as threads:
        cuts = threads.map(lambda file: _cut(file, pattern), folders.table_files(pattern))
        found = [piece for cut in cuts for piece in cut]
    if not found:
        raise InputError(f"{pattern} holds no rows.")
    return found


def read(
    piece: Piece,
    columns: Collection[str] | None = None,
    encoding: str | None = None,
    as_json: Collection[str] = (),
    rows: int | None = None,
) -> Iterator[pa.Table]:
    """Reads a piece's rows, in order and as they are stored.

    Args:
        piece: One of `pieces`.
        columns: The names that are needed, or None for all. They match as `plain` names, and also bring the
            list or struct in which they are nested. A name that the file lacks is passed over.
        encoding: That of a text file, if it is not UTF-8.
        as_json: The keys of a JSON file whose values are to stay JSON text.
        rows: About how many rows to read at a time, for a caller that may stop early.

    Returns:
        Tables of at most `BATCH_ROWS`, none empty.
    """
    names = None if columns is None else frozenset(map(plain, columns))
    wanted = Wanted(rows or BATCH_ROWS, names, encoding, frozenset(as_json))
    with _opened(piece, wanted) as tables:
        next(tables)
        unpacked = 0
        for table in tables:
            if not piece.codec:
                limits.check_unpacking(piece.size, unpacked := unpacked + table.nbytes)
            table = _with_partition(table, piece)
            table = table.select(wanted.places(table.schema))
            yield from (table.slice(at, BATCH_ROWS) for at in range(0, len(table), BATCH_ROWS))


def schema(piece: Piece, encoding: str | None = None) -> pa.Schema:
    """All of the columns that `read` gives. Only JSON must be read to the end for this, and only once."""
    if "schema" not in piece.known:
        with _opened(piece, Wanted(1, None, encoding)) as tables:
            piece.known["schema"] = next(tables).schema
    with _refusing(piece.path):
        Wanted(1).places(piece.known["schema"])  # It refuses deep nesting.
    return _with_partition(piece.known["schema"].empty_table(), piece).schema


def inexact_keys(piece: Piece, encoding: str | None = None) -> set[str]:
    """The keys of a JSON file whose values only `as_json` keeps as they are, such as 30-digit integers."""
    if piece.format == "json" and "inexact" not in piece.known:
        with _refusing(piece.path), files.open(piece.path, piece.size) as file:
            piece.known["inexact"] = json_files.inexact_keys(file, piece, encoding)
    return piece.known.get("inexact", set())


def is_utf8(piece: Piece) -> bool:
    """Whether the whole of a text file can be read as UTF-8."""
    with _refusing(piece.path), files.open(piece.path, piece.size) as file:
        try:
            return all(text.Lines(file, piece.codec, None).blocks())
        except text.WrongEncoding:
            return False


def format_of(path: str) -> str | None:
    """The format that a file's name announces."""
    name = (os.path.splitext(path)[0] if text.codec_of(path) else path).lower()
    return next((key for key, format in FORMATS.items() if name.endswith(format.extensions)), None)


@contextlib.contextmanager
def _opened(piece: Piece, wanted: Wanted) -> Iterator[Iterator[pa.Table]]:
    with _refusing(piece.path), files.open(piece.path, piece.size) as file:
        tables = FORMATS[piece.format].read(file, piece, wanted)
        with contextlib.closing(tables):  # type: ignore[type-var]
            yield tables


def _with_partition(table: pa.Table, piece: Piece) -> pa.Table:
    for name, value in piece.partition:
        if plain(name) not in map(plain, table.column_names):
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table


def _cut(found: files.File, pattern: str) -> list[Piece]:
    """A file's first bytes tell its format, as Spark's and Hive's files are not named after theirs."""
    path = found.path
    with _refusing(path), files.open(path, found.size) as file:
        if not (start := file.read(8)):
            raise limits.Unreadable("is empty.")
        for magic, what in _NOT_READ.items():
            if start.startswith(magic):
                raise limits.Unreadable(f"is {what}. Save the table as Parquet, CSV or .xlsx.")
        codec = next((name for name, (_, magic) in text.CODECS.items() if start.startswith(magic)), None)
        name = next((key for key, format in FORMATS.items() if start.startswith(format.magic)), None)
        if name == "orc" and format_of(path) == "csv":  # Its header starts with those letters.
            name = None
        if codec and found.size < 64 and folders.is_part(path) and not _first_text(found, codec):
            return []
        name = name or format_of(path)
        name = name or ("json" if _first_text(found, codec).lstrip(b"[ \r\n\t").startswith(b"{") else "csv")
        format = FORMATS[name]
        if codec and format.magic:
            raise limits.Unreadable(f"is compressed as a whole with {codec}. Unpack it first.")
        rows = found.size * (5 if codec else 1) // format.row_bytes
        whole = Piece(path, name, found.size, rows, folders.partition(path, pattern), codec)
        return format.cut(file, whole) if format.cut else [whole]


def _first_text(found: files.File, codec: str | None) -> bytes:
    """The first block of a text file, in an encoding that any bytes fit."""
    with files.open(found.path, found.size) as file, contextlib.suppress(text.WrongEncoding):
        return next(text.Lines(file, codec, "latin-1").blocks(), b"")
    return b"?"


@contextlib.contextmanager
def _refusing(path: str) -> Iterator[None]:
    """A store's own failures are `InputError`s already, and pass through."""
    try:
        yield
    except limits.Unreadable as error:
        raise InputError(f"{path} {error}") from error
    except _DAMAGE as error:
        # Arrow's ORC reader passes them on only as text.
        if store := re.search(r"IOError: (Cannot .*)\. Detail: Python exception", str(error)):
            kind = re.findall(r"(?:exception: |failures\.)([A-Z]\w+)", str(error))[-1]
            raise getattr(failures, kind, failures.StorageError)(store[1]) from error
        if isinstance(error, MemoryError):
            raise InputError(f"Cannot read {path}: there is not enough memory.") from error
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"Cannot read {path}: {os.strerror(error.errno)}.") from error
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"{path} is cut short or malformed. {reason}") from error
