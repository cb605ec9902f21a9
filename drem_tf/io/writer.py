"""Tables to a Parquet, CSV or JSON Lines file."""

import contextlib
import csv
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from drem_tf.errors import InputError
from drem_tf.io import reader, text_files
from drem_tf.io.files import codec_of


def check_name(path: str) -> None:
    """Refuses a name from which no format follows."""
    format = reader.format_of(path)
    if format is None or (format == "parquet" and codec_of(path)):
        raise InputError(f"Cannot tell which format to write: {path} must end in .parquet, .csv or .jsonl.")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    if "://" in path:
        raise InputError(f"{path} is not a local path. Only the commands that run on Beam write such paths.")
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, and a file's name is needed.")
    folder = os.path.dirname(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as scratch:
        with open(os.path.join(scratch, "partial"), "wb") as file:
            yield file
        os.replace(file.name, path)


def write(tables: Iterable[pa.Table], file: BinaryIO, name: str) -> None:
    """Writes tables of one schema to an open file, in the format that `name` ends in."""
    with contextlib.ExitStack() as stack:
        if reader.format_of(name) == "parquet":
            writer = None
            for table in tables:
                writer = writer or stack.enter_context(_parquet_writer(file, table.schema))
                writer.write_table(table)
            return
        if codec := codec_of(name):
            file = stack.enter_context(pa.CompressedOutputStream(file, codec))
        _write_text(tables, file, name)


def _parquet_writer(file: BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
    # Predictions hardly repeat, and trying a dictionary on them takes most of the writer's time.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return pq.ParquetWriter(file, schema, use_dictionary=repeating, version="2.6")


def _write_text(tables: Iterable[pa.Table], file: BinaryIO, name: str) -> None:
    """DuckDB writes only whole local files, so each table goes through one."""
    separator = "\t" if ".tsv" in os.path.basename(name).lower() else ","
    with text_files.connect() as database, tempfile.TemporaryDirectory(prefix="drem-") as scratch:
        part = os.path.join(scratch, "part")
        for index, table in enumerate(tables):
            # Names stay out of DuckDB's way, as it would change those that are blank or repeated.
            names = table.column_names
            rows = text_files.relation(database, table.rename_columns([f"c{at}" for at in range(len(names))]))
            if reader.format_of(name) == "csv":
                rows.write_csv(part, sep=separator, header=False)
                if index == 0:
                    header = io.StringIO()
                    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
                    file.write(header.getvalue().encode())
            else:
                keys = [
                    duckdb.ColumnExpression(f"c{at}").alias(key or f"c{at}") for at, key in enumerate(names)
                ]
                rows.select(*keys).create_view("batch")
                database.execute("COPY batch TO ? (FORMAT json)", [part])
            with open(part, "rb") as written:
                shutil.copyfileobj(written, file, 1 << 20)
