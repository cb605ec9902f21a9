"""Tables to a Parquet, Feather, CSV or JSON Lines file."""

import contextlib
import json
import lzma
import os
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from drem_tf.errors import InputError
from drem_tf.io import cells, reader
from drem_tf.io.text import codec_of

# The metadata of a column of strings that are JSON text already.
JSON_TEXT = {b"drem_tf": b"json"}

_TEXT_ROWS = 1 << 16  # Rows that are turned into text at a time.


def check_name(path: str) -> None:
    """Refuses a name from which no format follows that can be written."""
    format = reader.format_of(path)
    if not (is_text(path) or (format in ("parquet", "feather") and not codec_of(path))):
        raise InputError(
            f"Cannot tell which format to write: {path} must end in .parquet, .feather, .csv or .jsonl."
        )


def is_text(path: str) -> bool:
    """Whether a file of this name is written as text."""
    return reader.format_of(path) in ("csv", "json")


def write(tables: Iterable[pa.Table], file: BinaryIO, name: str) -> None:
    """Writes tables of one schema to an open file, in the format that `name` ends in. Text is UTF-8."""
    format = reader.format_of(name)
    with contextlib.ExitStack() as stack:
        if not is_text(name):
            writer = None
            for table in tables if format == "parquet" else map(_without_dictionaries, tables):
                start = _parquet_writer if format == "parquet" else _feather_writer
                writer = writer or stack.enter_context(start(file, table.schema))
                writer.write_table(table)
            return
        if codec := codec_of(name):
            packed: Any = lzma.open(file, "wb") if codec == "xz" else pa.CompressedOutputStream(file, codec)  # noqa: SIM115
            file = stack.enter_context(packed)
        separator = "\t" if ".tsv" in os.path.basename(name).lower() else ","
        for index, table in enumerate(tables):
            if format == "csv" and index == 0:
                header = _csv_cells(pa.array(table.column_names), separator).to_pylist()
                file.write(f"{separator.join(header)}\n".encode())
            for batch in table.to_batches(_TEXT_ROWS):
                file.write(_bytes(_csv_lines(batch, separator) if format == "csv" else _json_lines(batch)))


def to_json(values: pa.Array) -> pa.Array:
    """Each value as JSON text. JSON has no NaN, so that becomes null."""
    text = _to_text(values)
    type = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if pa.types.is_floating(type):
        return pc.replace_substring(pc.if_else(pc.equal(text, "nan"), None, text), "inf", "Infinity")
    bare = pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_nested
    if any(is_kind(type) for is_kind in bare):
        return text
    if cells.matches(text, r'["\\\x00-\x1f]').any():
        return _encode_json(text)
    return pc.binary_join_element_wise('"', text, '"', "")


def _parquet_writer(file: BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
    # Predictions hardly repeat, and trying a dictionary on them takes most of the writer's time.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return pq.ParquetWriter(file, schema, use_dictionary=repeating, version="2.6")


def _feather_writer(file: BinaryIO, schema: pa.Schema) -> pa.ipc.RecordBatchFileWriter:
    return pa.ipc.new_file(file, schema, options=pa.ipc.IpcWriteOptions(compression="lz4"))


def _without_dictionaries(table: pa.Table) -> pa.Table:
    """A Feather file has one dictionary for a column, and each batch may bring its own."""
    for at, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            table = table.set_column(at, field.name, cells.to_array(table.column(at)).dictionary_decode())
    return table


def _csv_lines(batch: pa.RecordBatch, separator: str) -> pa.Array:
    texts = [_to_text(values) for values in batch.columns]
    lines = pc.binary_join_element_wise(*(_csv_cells(text, separator) for text in texts), separator)
    return pc.binary_join_element_wise(lines, "\n", "")


def _csv_cells(text: pa.Array, separator: str) -> pa.Array:
    """Only a cell that needs quotes gets them. Arrow's own writer would quote all text."""
    text = text.fill_null("")
    content = bytes(_bytes(text))
    if not any(mark in content for mark in f'"\r\n{separator}'.encode()):
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, rf'["\r\n{separator}]'), quoted, text)


def _json_lines(batch: pa.RecordBatch) -> pa.Array:
    parts: list[Any] = []
    for at, (field, values) in enumerate(zip(batch.schema, batch.columns, strict=True)):
        text = values if field.metadata == JSON_TEXT else to_json(values)
        key = json.dumps(field.name or f"c{at}", ensure_ascii=False)
        parts += [f"{',' if at else '{'}{key}:", text.fill_null("null")]
    return pc.binary_join_element_wise(*parts, "}\n", "")


def _to_text(values: pa.Array) -> pa.Array:
    """Values as text that loses nothing. Lists and structs become JSON, and zoned times UTC."""
    if pa.types.is_nested(values.type):
        return _encode_json(values)
    values = cells.decoded(values)
    if pa.types.is_floating(values.type):
        text, numbers = values.cast(pa.string()), values.to_numpy(zero_copy_only=False)
        whole = (numbers == np.round(numbers)).any()  # These get a point, so that they are read as floats.
        return pc.replace_substring_regex(text, r"^-?\d+$", r"\0.0") if whole else text
    if pa.types.is_timestamp(values.type):
        text = values.view(pa.timestamp(values.type.unit)).cast(pa.string())
        text = pc.replace_substring_regex(text, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
        return pc.binary_join_element_wise(text, "+00:00", "") if values.type.tz else text
    if pa.types.is_duration(values.type) or pa.types.is_decimal(values.type):
        return pa.array([value if value is None else str(value) for value in values.to_pylist()], pa.string())
    return cells.binary_as_text(values) if cells.is_binary(values) else values.cast(pa.string())


def _encode_json(values: pa.Array) -> pa.Array:
    def other(value: object) -> str:
        return cells.spell_bytes(value) if isinstance(value, bytes) else str(value)

    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=other).encode
    return pa.array([value if value is None else encode(value) for value in values.to_pylist()], pa.string())


def _bytes(text: pa.Array) -> pa.Buffer | bytes:
    """Strings end to end, without a copy."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int32)[text.offset : text.offset + len(text) + 1]
    return data[bounds[0] : bounds[-1]] if data else b""
