"""JSON Lines, or a JSON list of objects, through DuckDB."""

import contextlib
import glob
import os
import re
import tempfile
from collections import deque
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from drem_tf.io import failures, files, limits, sql
from drem_tf.io.limits import Unreadable
from drem_tf.io.pieces import Piece, ReadOptions, normalize
from drem_tf.io.text import Lines

_BLOCK = 1 << 18  # So many bytes stay in the processor's cache while their brackets are counted.
_READ = "FROM read_json(getvariable('path'), records = true, hive_partitioning = false, {})"
# Every line is sampled, as a key may first appear in the last one.
_INFER = _READ.format("sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0")
_TYPED = _READ.format("columns = getvariable('types')")
_KEYS = "SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects(getvariable('path'))"
# An integer that a float would round.
_LONG_INTEGER = r"(^|[:,\[])-?\d{16,}($|[,}\]])"
_MIXED = r"\bJSON(?=$|[\[,)])"  # The type of values that have no other in common.
_STEPS = np.zeros(256, np.int8)  # How each byte changes the depth.
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def read_json(file: BinaryIO, piece: Piece, options: ReadOptions) -> Iterator[pa.Table]:
    """The schema as an empty table, and then the rows. A missing key is a missing value."""
    with _connected(file, piece, options.encoding) as database:
        # A key that has both 1 and "a" for values is read as text.
        types = {
            name: "JSON" if name in options.as_json else re.sub(_MIXED, "VARCHAR", type)
            for name, type in piece.cache["types"].items()
        }
        nulls = ", ".join(f"NULL::{type} AS {_quoted(name)}" for name, type in types.items())
        schema = database.sql(f"SELECT {nulls}").to_arrow_table().schema
        yield schema.empty_table()
        types = {schema.names[at]: types[schema.names[at]] for at in options.positions(schema)}
        # DuckDB parses ahead until its buffer is full, which is wasted on a caller that stops early.
        database.execute(f"SET streaming_buffer_size = '{4 * options.batch_rows}B'")
        for batch in _rows(database, types).to_arrow_reader(options.batch_rows):
            yield pa.Table.from_batches([batch])


def inexact_keys(file: BinaryIO, piece: Piece, encoding: str | None) -> set[str]:
    """The keys whose values would change if they were all given one type."""
    with _connected(file, piece, encoding) as database:
        types = piece.cache["types"]
        mixed = {name for name, type in types.items() if re.search(_MIXED, type)}
        floats = [name for name, type in types.items() if "DOUBLE" in type and name not in mixed]
        if not floats:
            return mixed
        checks = ", ".join(f"bool_or(regexp_matches({_quoted(name)}, '{_LONG_INTEGER}'))" for name in floats)
        [found] = _rows(database, dict.fromkeys(floats, "JSON")).aggregate(checks).fetchall()
        return mixed | {name for name, long in zip(floats, found, strict=True) if long}


@contextlib.contextmanager
def _connected(file: BinaryIO, piece: Piece, encoding: str | None) -> Iterator[Any]:
    """A DuckDB in which the variable `path` names the file, whose types the piece then knows."""
    import duckdb

    try:
        with _as_utf8(file, piece, encoding) as path, sql.connect() as database:
            database.execute("SET VARIABLE path = ?", [glob.escape(path)])
            if "types" not in piece.cache:
                piece.cache["types"] = _types(database)
            yield database
    except (duckdb.Error, OSError) as error:
        if isinstance(error, duckdb.InterruptException):
            raise KeyboardInterrupt from None
        if isinstance(error, OSError) and "Invalid Input" not in str(error):
            raise
        # What follows DuckDB's first sentence is advice on options that are not the user's to set.
        reason = " ".join(re.split(r"\n\n|Try ", str(error))[0].split())
        reason = re.sub(r'^\w[\w ]* Error: | in file "[^"]*"', "", reason)
        # It numbers a line that it cannot parse one too high.
        reason = re.sub(r"(at byte \d+ in \S+) (\d+)", lambda at: f"{at[1]} {int(at[2]) - 1:,}", reason)
        raise Unreadable(
            f"is cut short, or is not JSON with an object for each row. {reason[:300]}"
        ) from error


def _rows(database: Any, types: dict[str, str]) -> Any:
    return database.execute("SET VARIABLE types = ?", [types]).sql(_TYPED)


def _types(database: Any) -> dict[str, str]:
    """The DuckDB type of each key, from a pass over the whole file."""
    found = database.sql(_INFER)
    types = dict(zip(found.columns, map(_with_strings, found.types), strict=True))
    # DuckDB calls the second of the keys "a" and "A" "A_1", and then finds no values for it.
    if any(normalize(name[:-2]) in map(normalize, types) for name in types if name.endswith("_1")):
        for key in {key for (key,) in database.execute(_KEYS).fetchall()} - types.keys():
            raise Unreadable(f"has the key {key!r} in more than one letter case. Use one spelling.")
    return types


def _with_strings(type: Any) -> str:
    """The type, with strings left as strings. DuckDB would respell those that look like times or UUIDs."""
    if type.id == "list":
        return f"{_with_strings(type.children[0][1])}[]"
    if type.id == "struct":
        fields = (f"{_quoted(name)} {_with_strings(child)}" for name, child in type.children)
        return f"STRUCT({', '.join(fields)})"
    return "VARCHAR" if str(type).startswith(("DATE", "TIME", "UUID")) else str(type)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextlib.contextmanager
def _as_utf8(file: BinaryIO, piece: Piece, encoding: str | None) -> Iterator[str]:
    """The path of a local file with the checked text. That is the piece's own, if DuckDB can read it."""
    is_local_utf8 = not (piece.codec or encoding or files.is_url(piece.path) or file.read(1) == b"\xef")
    file.seek(0)
    if not is_local_utf8:
        with (
            failures.needing_space(f"unpack {piece.path}"),
            tempfile.NamedTemporaryFile(prefix="drem-") as copy,
        ):
            copy.writelines(_checking_depth(Lines(file, piece.codec, encoding).blocks()))
            copy.flush()
            yield copy.name
        return
    if "types" not in piece.cache:
        deque(_checking_depth(iter(lambda: file.read(_BLOCK) + file.readline(limits.MAX_LINE), b"")), 0)
    try:
        yield os.path.abspath(piece.path)
    except Exception:
        file.seek(0)
        deque(Lines(file, None, None).blocks(), 0)  # It refuses the file, if the encoding is to blame.
        raise


def _checking_depth(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The same blocks. DuckDB crashes on values that are nested very deep, so the brackets are counted."""
    depth, in_string = 0, False
    for block in blocks:
        if not depth and _is_flat(block):  # As most logs are, and this test is much quicker.
            yield block
            continue
        unescaped = block.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in block else block
        marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b""), np.uint8)
        if len(marks):
            quoted = np.logical_xor.accumulate(marks == ord('"')) ^ in_string
            depths = depth + np.cumsum(np.where(quoted, 0, _STEPS[marks]))
            limits.check_depth(depths.max())
            depth, in_string = max(depths[-1], 0), quoted[-1]
        yield block


def _is_flat(block: bytes) -> bool:
    """Whether there is no list, and each object ends its line before the next one starts."""
    if b"[" in block or not block.endswith(b"}\n"):
        return False
    content = np.frombuffer(block, np.uint8)
    starts = np.flatnonzero(content == ord("{"))[1:]
    return bool((content[starts[:, None] - np.array([2, 1])] == list(b"}\n")).all())
